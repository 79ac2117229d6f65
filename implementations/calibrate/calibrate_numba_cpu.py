"""The implementation of calibrate in Numba, on the CPU."""

from typing import Any

import numpy as np

import kernelmatch as km


@km.implementation("calibrate", backend="numba-cpu")
def parallel(device: km.Device) -> km.Kernel:
    """One parallel pass over the pixels."""
    import numba

    # Python's error model would raise at a dead pixel of the flat, and its check stops SIMD.
    @numba.njit(parallel=True, error_model="numpy")
    def calibrate(
        out: Any, raw: Any, bias: Any, dark: Any, flat: Any, scale: Any, mean: Any
    ) -> None:
        for i in numba.prange(out.size):
            out[i] = (raw[i] - bias[i] - scale * dark[i]) * mean / flat[i]

    def kernel(*arrays: Any, dark_scale: float, flat_mean: float) -> None:
        calibrate(*(a.ravel() for a in arrays), np.float32(dark_scale), np.float32(flat_mean))

    return kernel
