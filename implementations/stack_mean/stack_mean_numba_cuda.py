import math
from typing import Any

import numpy as np

import kernelmatch as km

THREADS = 256
BATCH = 8
ZERO, ONE = np.float32(0), np.float32(1)  # Bare literals would make the arithmetic float64.


def add(total: Any, value: Any) -> Any:
    """A compensated sum that skips NaN: `lost` collects the rounding errors (Knuth's two-sum)."""
    before, lost, valid = total
    if math.isnan(value):
        return total
    after = before + value
    added = after - before
    return after, lost + ((before - (after - added)) + (value - added)), valid + ONE


def mean_of(total: Any) -> Any:
    rounded, lost, valid = total
    return (rounded if math.isinf(rounded) else rounded + lost) / valid  # Infinity makes lost NaN.


@km.implementation("stack_mean", backend="numba-cuda")
def plain(device: km.Device) -> km.Kernel:
    """cuda.jit, with each thread making a compensated sum of one pixel."""
    from numba import cuda

    added_to, finish = cuda.jit(add, device=True), cuda.jit(mean_of, device=True)

    @cuda.jit
    def mean(out: Any, frames: Any) -> None:
        i = cuda.grid(1)
        if i < out.size:
            total = ZERO, ZERO, ZERO
            for frame in range(len(frames)):
                total = added_to(total, frames.flat[frame * out.size + i])
            out.flat[i] = finish(total)

    return lambda out, frames: mean[math.ceil(out.size / THREADS), THREADS](out, frames)


@km.implementation("stack_mean", backend="numba-cuda")
def tuned(device: km.Device) -> km.Kernel:
    """Loads in batches of frames, with unsigned indices that need no test for a negative one."""
    from numba import cuda

    added_to, finish = cuda.jit(add, device=True), cuda.jit(mean_of, device=True)

    @cuda.jit
    def mean(out: Any, frames: Any) -> None:
        i, pixels = np.uint64(cuda.grid(1)), np.uint64(out.size)
        if i >= pixels:
            return
        batch = cuda.local.array(BATCH, np.float32)
        total, source = (ZERO, ZERO, ZERO), i
        for _ in range(len(frames) // BATCH):
            for k in range(BATCH):
                batch[k] = frames.flat[source]
                source += pixels
            for k in range(BATCH):
                total = added_to(total, batch[k])
        for _ in range(len(frames) % BATCH):
            total = added_to(total, frames.flat[source])
            source += pixels
        out.flat[i] = finish(total)

    return lambda out, frames: mean[math.ceil(out.size / THREADS), THREADS](out, frames)
