"""The implementations of hillshade in NumPy."""

from typing import Any

import numpy as np

import kernelmatch as km

from .hillshade_launch import scales_and_sun

BAND_CELLS = 1 << 16


@km.implementation("hillshade", backend="numpy")
def plain(device: km.Device) -> km.Kernel:
    """The formula over nine shifted views."""

    def kernel(out: Any, z: Any, **parameters: float) -> None:
        scale_x, scale_y, east, north, up = scales_and_sun(**parameters)
        a, b, c = z[:-2, :-2], z[:-2, 1:-1], z[:-2, 2:]
        d, e, f = z[1:-1, :-2], z[1:-1, 1:-1], z[1:-1, 2:]
        g, h, i = z[2:, :-2], z[2:, 1:-1], z[2:, 2:]
        gx = scale_x * ((c - a) + 2 * (f - d) + (i - g))
        gy = scale_y * ((g - a) + 2 * (h - b) + (i - c))
        light = (up - gx * east + gy * north) / np.sqrt(1 + gx * gx + gy * gy)
        shade = np.round(1 + 254 * np.maximum(light, 0))
        out[1:-1, 1:-1] = np.where(np.isfinite(gx + gy + e), shade, 0)
        out[0] = out[-1] = out[:, 0] = out[:, -1] = 0

    return kernel


@km.implementation("hillshade", backend="numpy")
def banded(device: km.Device) -> km.Kernel:
    """Bands of rows that stay in the cache, with each difference taken once."""

    def kernel(out: Any, elevation: Any, **parameters: float) -> None:
        scale_x, scale_y, east, north, up = scales_and_sun(**parameters)
        height, width = elevation.shape
        rows = max(1, BAND_CELLS // width)
        for above in range(0, height - 2, rows):
            band = slice(above, above + rows + 2)
            z = elevation[band]
            across, down = z[:, 2:] - z[:, :-2], z[2:] - z[:-2]
            gx = scale_x * (across[:-2] + 2 * across[1:-1] + across[2:])
            gy = scale_y * (down[:, :-2] + 2 * down[:, 1:-1] + down[:, 2:])
            light = (up - gx * east + gy * north) / np.sqrt(1 + gx * gx + gy * gy)
            shade = 1.5 + 254 * light.clip(0, 1)  # The cast to bytes rounds down.
            shade[~np.isfinite(light + z[1:-1, 1:-1])] = 0
            out[band][1:-1, 1:-1] = shade
        out[0] = out[-1] = out[:, 0] = out[:, -1] = 0

    return kernel
