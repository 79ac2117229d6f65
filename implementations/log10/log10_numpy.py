"""The implementation of log10 in NumPy."""

import numpy as np

import kernelmatch as km


@km.implementation("log10", backend="numpy")
def plain(device: km.Device) -> km.Kernel:
    """np.log10 into an existing array."""
    return lambda out, image: np.log10(image, out=out)
