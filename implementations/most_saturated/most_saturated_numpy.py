"""The implementation of most_saturated in NumPy."""

from typing import Any

import numpy as np

import kernelmatch as km


@km.implementation("most_saturated", backend="numpy")
def plain(device: km.Device) -> km.Kernel:
    """np.argmax."""

    def kernel(out: Any, hue: Any, saturation: Any) -> None:
        row, column = divmod(np.argmax(saturation), saturation.shape[1])
        out[:] = hue[row, column], saturation[row, column], row, column

    return kernel
