"""The implementation of peak_hue in NumPy."""

from typing import Any

import numpy as np

import kernelmatch as km


@km.implementation("peak_hue", backend="numpy")
def plain(device: km.Device) -> km.Kernel:
    """np.argmax in the last column that is not empty."""

    def kernel(out: Any, histogram: Any) -> None:
        saturation = np.flatnonzero(histogram.max(axis=0)).max(initial=0)
        hue = histogram[:, saturation].argmax()
        out[:] = hue, saturation, min(histogram[hue, saturation], 2**31 - 1)

    return kernel
