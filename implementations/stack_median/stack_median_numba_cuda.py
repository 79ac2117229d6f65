"""The implementations of stack_median in Numba CUDA."""

import math
from functools import cache
from typing import Any

import numpy as np

import kernelmatch as km

from ..common.numba_intrinsics import unrolled_network
from ..common.sorting_networks import NETWORK_BLOCK_SIZES, SLOT_STEP, median_network, register_slots

THREADS = 128
BINS = 16
# Bare literals would make the arithmetic float64.
HALF, INFINITY, MISSING = np.float32(0.5), np.float32(np.inf), np.float32(np.nan)
SIGN, LAST_KEY = np.uint32(0x80000000), np.uint32(0xFFFFFFFF)


def key_functions() -> tuple[Any, Any]:
    """Return conversions to and from integer keys that sort as the floats do, with NaN last."""
    from numba import cuda

    @cuda.jit(device=True)
    def key_of(value: Any) -> Any:
        bits = np.float32(value).view(np.uint32)
        return LAST_KEY if math.isnan(value) else np.uint32(~bits if bits >= SIGN else bits | SIGN)

    @cuda.jit(device=True)
    def value_of(key: Any) -> Any:
        return np.uint32(key ^ SIGN if key >= SIGN else ~key).view(np.float32)

    return key_of, value_of


@km.implementation("stack_median", backend="numba-cuda")
def plain(device: km.Device) -> km.Kernel:
    """cuda.jit, with each thread finding one pixel's median by bisection."""
    from numba import cuda

    key_of, value_of = key_functions()

    @cuda.jit
    def median(out: Any, frames: Any) -> None:
        i = cuda.grid(1)
        if i >= out.size:
            return
        valid = 0
        for frame in range(len(frames)):
            valid += not math.isnan(frames.flat[frame * out.size + i])
        lower = upper = 0  # The two middle keys, found one bit at a time.
        for shift in range(31, -1, -1):
            bit = 1 << shift
            below_lower = below_upper = 0
            for frame in range(len(frames)):
                key = key_of(frames.flat[frame * out.size + i])
                below_lower += key < (lower | bit)
                below_upper += key < (upper | bit)
            if below_lower <= (valid - 1) // 2:
                lower |= bit
            if below_upper <= valid // 2:
                upper |= bit
        out.flat[i] = HALF * value_of(lower) + HALF * value_of(upper)

    return lambda out, frames: median[math.ceil(out.size / THREADS), THREADS](out, frames)


def network_kernel(slots: int) -> Any:
    """Return a kernel that follows stack_median_tuned.c, whose comments explain each step."""
    from numba import cuda

    order = unrolled_network(slots, median_network(slots))

    @cuda.jit
    def median(out: Any, frames: Any) -> None:
        i, pixels = np.uint64(cuda.grid(1)), np.uint64(out.size)
        if i >= pixels:
            return
        slot = cuda.local.array(slots, np.float32)
        source = i
        for k in range(slots):
            present = k <= slots - SLOT_STEP or k < len(frames)
            slot[k] = frames.flat[source] if present else MISSING
            source += pixels
        fill = INFINITY
        for k in range(slots):
            if math.isnan(slot[k]):
                slot[k], fill = fill, -fill
        order(slot)
        lower, upper = slot[slots // 2 - 1], slot[slots // 2]
        out.flat[i] = lower if fill == -INFINITY else HALF * lower + HALF * upper

    return median


def radix_kernel(threads: int) -> Any:
    """Return a kernel for any number of frames, which follows stack_median_radix.c."""
    from numba import cuda

    key_of, value_of = key_functions()

    @cuda.jit
    def median(out: Any, frames: Any) -> None:
        # Each thread has a column to itself, so there are no barriers and no bank conflicts.
        bins = cuda.shared.array((BINS, threads), np.int32)
        column, i = np.uint32(cuda.threadIdx.x), cuda.grid(1)
        if i >= out.size:
            return
        # The candidates are the keys whose `known` bits equal `prefix`; `rank` counts among them.
        prefix = known = candidates = valid = rank = 0
        for shift in range(28, -1, -4):
            for digit in range(BINS):
                bins[digit, column] = 0
            valid = 0
            for frame in range(len(frames)):
                key = key_of(frames.flat[np.uint64(frame * out.size + i)])
                valid += key != LAST_KEY
                bins[(key >> shift) & (BINS - 1), column] += (key & known) == prefix
            if not known:
                rank = max(valid - 1, 0) // 2
            digit = 0
            while rank >= bins[digit, column]:
                rank -= bins[digit, column]
                digit += 1
            candidates = bins[digit, column]
            prefix |= digit << shift
            known |= (BINS - 1) << shift
            if candidates == 1:
                break
        # The remaining candidates are equal. The upper middle is one of them, or the next key up.
        lower = following = LAST_KEY
        for frame in range(len(frames)):
            key = key_of(frames.flat[np.uint64(frame * out.size + i)])
            lower = key if (key & known) == prefix else lower
            following = key if (key & known) > prefix and key < following else following
        upper = lower if valid % 2 or rank + 1 < candidates else following
        out.flat[i] = HALF * value_of(lower) + HALF * value_of(upper)

    return median


@km.implementation("stack_median", backend="numba-cuda", tune=NETWORK_BLOCK_SIZES)
def tuned(device: km.Device, threads: int) -> km.Kernel:
    """A median network in registers for up to 128 frames, and a radix selection beyond."""

    @cache
    def compiled(slots: int | None) -> Any:
        return network_kernel(slots) if slots else radix_kernel(threads)

    def kernel(out: Any, frames: Any) -> None:
        median = compiled(register_slots(frames.shape[0]))
        median[math.ceil(out.size / threads), threads](out, frames)

    return kernel
