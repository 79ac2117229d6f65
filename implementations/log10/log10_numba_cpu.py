from typing import Any

import numpy as np

import kernelmatch as km


@km.implementation("log10", backend="numba-cpu")
def parallel(device: km.Device) -> km.Kernel:
    """A parallel loop over the pixels."""
    import numba

    @numba.njit(parallel=True)
    def log10(out: Any, image: Any) -> None:
        for i in numba.prange(image.size):
            out[i] = np.log10(image[i])

    return lambda out, image: log10(out.ravel(), image.ravel())
