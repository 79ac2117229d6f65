"""The implementations of calibrate in Numba CUDA."""

from math import ceil
from typing import Any

import numpy as np

import kernelmatch as km

from ..common.launch import ANY_BLOCK_SIZE

THREADS = 256


def launcher(calibrate: Any, threads: int, pixels_per_thread: int) -> km.Kernel:
    def kernel(out: Any, *inputs: Any, dark_scale: float, flat_mean: float) -> None:
        # Passed as Python floats, these two would turn the arithmetic into float64.
        numbers = np.float32(dark_scale), np.float32(flat_mean)
        calibrate[ceil(out.size / (pixels_per_thread * threads)), threads](out, *inputs, *numbers)

    return kernel


@km.implementation("calibrate", backend="numba-cuda")
def plain(device: km.Device) -> km.Kernel:
    """cuda.jit with one pixel a thread."""
    from numba import cuda

    @cuda.jit
    def calibrate(
        out: Any, raw: Any, bias: Any, dark: Any, flat: Any, scale: Any, mean: Any
    ) -> None:
        i = cuda.grid(1)
        if i < out.size:
            signal = raw.flat[i] - bias.flat[i] - scale * dark.flat[i]
            out.flat[i] = signal / (flat.flat[i] / mean)

    return launcher(calibrate, THREADS, 1)


@km.implementation("calibrate", backend="numba-cuda", tune=ANY_BLOCK_SIZE)
def tuned(device: km.Device, threads: int) -> km.Kernel:
    """Two pixels a thread, for more loads in flight, and one division a pixel in place of two."""
    from numba import cuda

    @cuda.jit
    def calibrate(
        out: Any, raw: Any, bias: Any, dark: Any, flat: Any, scale: Any, mean: Any
    ) -> None:
        def terms(i: Any) -> Any:
            return (raw.flat[i] - bias.flat[i] - scale * dark.flat[i]) * mean, flat.flat[i]

        # Unsigned indices spare the test for a negative one.
        first = np.uint64(cuda.blockIdx.x) * np.uint64(2 * threads) + np.uint64(cuda.threadIdx.x)
        second = first + np.uint64(threads)
        if second < np.uint64(out.size):
            (a, b), (c, d) = terms(first), terms(second)
            out.flat[first], out.flat[second] = a / b, c / d
        elif first < np.uint64(out.size):
            a, b = terms(first)
            out.flat[first] = a / b

    return launcher(calibrate, threads, 2)
