"""The implementations of calibrate in NumPy."""

from typing import Any

import numpy as np

import kernelmatch as km

CHUNK_PIXELS = 1 << 15


@km.implementation("calibrate", backend="numpy")
def plain(device: km.Device) -> km.Kernel:
    """The formula as one expression, with a whole-frame temporary for each step."""

    def kernel(
        out: Any, raw: Any, bias: Any, dark: Any, flat: Any, dark_scale: float, flat_mean: float
    ) -> None:
        np.divide(raw - bias - dark_scale * dark, flat / flat_mean, out=out)

    return kernel


@km.implementation("calibrate", backend="numpy")
def chunked(device: km.Device) -> km.Kernel:
    """In-place steps on chunks small enough to stay in the cache."""

    def kernel(out: Any, *inputs: Any, dark_scale: float, flat_mean: float) -> None:
        arrays = [array.ravel() for array in (out, *inputs)]
        for start in range(0, out.size, CHUNK_PIXELS):
            result, raw, bias, dark, flat = (a[start : start + CHUNK_PIXELS] for a in arrays)
            np.multiply(dark, -dark_scale, out=result)
            result += raw
            result -= bias
            result *= flat_mean
            result /= flat

    return kernel
