"""The implementations of stack_mean in Numba CUDA."""

import math
from typing import Any

import numpy as np

import kernelmatch as km

from ..common.launch import ANY_BLOCK_SIZE

THREADS = 256
# Bare literals would make the arithmetic float64.
ZERO, ONE, EIGHT = np.float32(0), np.float32(1), np.float32(8)


def compensated_add(total: Any, value: Any, weight: Any) -> Any:
    """Return `total` plus `value`, unless that is NaN. `weight` is how many frames it stands for.

    A total is (sum, lost, valid), where `lost` collects the rounding errors (Knuth's two-sum).
    """
    before, lost, valid = total
    if math.isnan(value):
        return total
    after = before + value
    added = after - before
    return after, lost + ((before - (after - added)) + (value - added)), valid + weight


def mean_of(total: Any) -> Any:
    rounded, lost, valid = total
    return (rounded if math.isinf(rounded) else rounded + lost) / valid  # Infinity makes lost NaN.


@km.implementation("stack_mean", backend="numba-cuda")
def plain(device: km.Device) -> km.Kernel:
    """cuda.jit, with each thread making a compensated sum of one pixel."""
    from numba import cuda

    add, finish = cuda.jit(compensated_add, device=True), cuda.jit(mean_of, device=True)

    @cuda.jit
    def mean(out: Any, frames: Any) -> None:
        i = cuda.grid(1)
        if i < out.size:
            total = ZERO, ZERO, ZERO
            for frame in range(len(frames)):
                total = add(total, frames.flat[frame * out.size + i], ONE)
            out.flat[i] = finish(total)

    return lambda out, frames: mean[math.ceil(out.size / THREADS), THREADS](out, frames)


@km.implementation("stack_mean", backend="numba-cuda", tune=ANY_BLOCK_SIZE)
def tuned(device: km.Device, threads: int) -> km.Kernel:
    """Eight frames in flight at a time, and unsigned indices, which Numba need not wrap around."""
    from numba import cuda

    add, finish = cuda.jit(compensated_add, device=True), cuda.jit(mean_of, device=True)

    @cuda.jit
    def mean(out: Any, frames: Any) -> None:
        i, pixels = np.uint64(cuda.grid(1)), np.uint64(out.size)
        if i >= pixels:
            return
        v = cuda.local.array(8, np.float32)
        total, source = (ZERO, ZERO, ZERO), i
        for _ in range(len(frames) // 8):
            for k in range(8):
                v[k] = frames.flat[source]
                source += pixels
            # Summed in pairs, a batch is rounded only three times, and any NaN shows in the result.
            batch = ((v[0] + v[1]) + (v[2] + v[3])) + ((v[4] + v[5]) + (v[6] + v[7]))
            if math.isnan(batch):
                for k in range(8):
                    total = add(total, v[k], ONE)
            else:
                total = add(total, batch, EIGHT)
        for _ in range(len(frames) % 8):
            total = add(total, frames.flat[source], ONE)
            source += pixels
        out.flat[i] = finish(total)

    return lambda out, frames: mean[math.ceil(out.size / threads), threads](out, frames)
