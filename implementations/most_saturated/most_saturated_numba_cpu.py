"""The implementation of most_saturated in Numba, on the CPU."""

from typing import Any

import numpy as np

import kernelmatch as km

CHUNK_PIXELS = 1 << 13


@km.implementation("most_saturated", backend="numba-cpu")
def parallel(device: km.Device) -> km.Kernel:
    """The maximum of each chunk in parallel, then a search of the first chunk with the highest."""
    import numba

    @numba.njit
    def highest(values: Any) -> Any:
        # Tracking no position lets this loop compile to vector instructions.
        top = np.uint8(0)
        for i in range(values.size):
            top = max(top, values[i])
        return top

    @numba.njit(parallel=True)
    def find_maxima(maxima: Any, values: Any) -> None:
        for chunk in numba.prange(maxima.size):
            maxima[chunk] = highest(values[chunk * CHUNK_PIXELS : (chunk + 1) * CHUNK_PIXELS])

    def kernel(out: Any, hue: Any, saturation: Any) -> None:
        values, maxima = saturation.ravel(), np.empty(-(-saturation.size // CHUNK_PIXELS), np.uint8)
        find_maxima(maxima, values)
        start = maxima.argmax() * CHUNK_PIXELS
        i = start + values[start : start + CHUNK_PIXELS].argmax()
        out[:] = hue.flat[i], values[i], *divmod(i, saturation.shape[1])

    return kernel
