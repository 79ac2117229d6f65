"""Seven functions as a NumPy user writes them, on which the ports are timed."""

from typing import Any

import numpy as np


def ndvi(nir: Any, red: Any) -> Any:
    total = nir + red
    return np.where(total > 0, (nir - red) / total, 0)


def stretch(image: Any, low: float = 0.05, high: float = 0.95, softening: float = 0.1) -> Any:
    scaled = (np.clip(image, low, high) - low) / (high - low)
    return np.arcsinh(scaled / softening)


def haversine(lat1: Any, lon1: Any, lat2: Any, lon2: Any, radius: float = 6371.0) -> Any:
    phi1, phi2 = np.radians(lat1), np.radians(lat2)
    across = np.radians(lon2 - lon1)
    a = np.sin((phi2 - phi1) / 2) ** 2 + np.cos(phi1) * np.cos(phi2) * np.sin(across / 2) ** 2
    return 2 * radius * np.arcsin(np.sqrt(a))


def laplacian(x: Any) -> Any:
    result = np.zeros_like(x)
    result[1:-1, 1:-1] = x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:] - 4 * x[1:-1, 1:-1]
    return result


def mean3x3(x: Any) -> Any:
    height, width = x.shape
    total = np.zeros_like(x[1:-1, 1:-1])
    for down in range(3):
        for across in range(3):
            total += x[down : height - 2 + down, across : width - 2 + across]
    return total / 9


def threshold(x: Any, level: float = 0.5) -> Any:
    y = x.copy()
    y[y < level] = 0
    return y


def rms(a: Any, b: Any) -> Any:
    d = a - b
    return np.sqrt(np.mean(d * d))
