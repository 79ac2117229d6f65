"""The implementations of histogram2d in NumPy."""

from typing import Any

import numpy as np

import kernelmatch as km

from .histogram2d import HUES, SATURATIONS

# The edges lie halfway between whole numbers. An edge at 180 would count hue 180 in the last bin.
LIMITS = ((-0.5, HUES - 0.5), (-0.5, SATURATIONS - 0.5))
CHUNK_PIXELS = 1 << 18


@km.implementation("histogram2d", backend="numpy")
def plain(device: km.Device) -> km.Kernel:
    """np.histogram2d, which searches the bin edges for every value."""

    def kernel(out: Any, hue: Any, saturation: Any) -> None:
        out[...] = np.histogram2d(hue.ravel(), saturation.ravel(), (HUES, SATURATIONS), LIMITS)[0]

    return kernel


@km.implementation("histogram2d", backend="numpy")
def bincount(device: km.Device) -> km.Kernel:
    """np.bincount of 256 * hue + saturation, in chunks that stay in the cache."""

    def kernel(out: Any, hue: Any, saturation: Any) -> None:
        hue, saturation = hue.ravel(), saturation.ravel()
        counts = np.zeros(out.size, np.intp)
        for start in range(0, hue.size, CHUNK_PIXELS):
            bins = hue[start : start + CHUNK_PIXELS].astype(np.uint16)
            bins *= SATURATIONS
            bins += saturation[start : start + CHUNK_PIXELS]
            counts += np.bincount(bins, minlength=out.size)[: out.size]
        out[...] = counts.reshape(out.shape)

    return kernel
