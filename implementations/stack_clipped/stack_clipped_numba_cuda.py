"""The implementations of stack_clipped in Numba CUDA.

They follow stack_clipped_plain.c and stack_clipped_tuned.c, whose comments explain each step.
"""

import math
from functools import cache
from typing import Any

import numpy as np
from numpy import float32, int32, uint32, uint64

import kernelmatch as km

from ..common.numba_intrinsics import unrolled_network
from ..common.sorting_networks import (
    NETWORK_BLOCK_SIZES,
    SLOT_STEP,
    register_slots,
    sorting_network,
)
from .stack_clipped_launch import threads_that_fit

THREADS = 128
# Bare literals would make the arithmetic float64.
ZERO, HALF, ONE, TINY, HUGE = np.array([0, 0.5, 1, 1e-30, 1e30], float32)
MAX_FLOAT, INFINITY, MISSING = np.finfo(float32).max, float32(np.inf), float32(np.nan)


def unit_and_scale(smallest: Any, largest: Any) -> tuple[Any, Any]:
    """Return a power of two near the largest value, and its inverse."""
    exponent = float32(min(max(-smallest, largest, TINY), HUGE)).view(uint32) & 0x7F800000
    return uint32(exponent).view(float32), uint32(0x7F000000 - exponent).view(float32)


def bisection_kernel() -> Any:
    from numba import cuda

    units = cuda.jit(unit_and_scale, device=True)

    @cuda.jit(device=True)
    def middle_two(frames: Any, i: Any, pixels: Any, n: Any, smallest: Any, largest: Any) -> Any:
        lower, upper = smallest, largest
        while lower < upper:
            pivot, under, over, below = HALF * lower + HALF * upper, lower, upper, 0
            if pivot < lower or pivot >= upper:
                pivot = lower
            for frame in range(len(frames)):
                value = frames.flat[uint64(frame * pixels + i)]
                if smallest <= value <= pivot:
                    under, below = max(under, value), below + 1
                elif value > pivot:
                    over = min(over, value)
            if 2 * below == n:
                return under, over
            lower, upper = (lower, under) if 2 * below > n else (over, upper)
        return lower, upper

    @cuda.jit
    def clip(out: Any, frames: Any, sigma: Any, iterations: Any) -> None:
        i, pixels = cuda.grid(1), out.size
        if i >= pixels:
            return
        low, high, lower, upper, rounds_left = -MAX_FLOAT, MAX_FLOAT, ZERO, ZERO, iterations
        while True:
            n, smallest, largest = 0, MAX_FLOAT, -MAX_FLOAT
            for frame in range(len(frames)):
                value = frames.flat[uint64(frame * pixels + i)]
                if low <= value <= high:
                    n, smallest, largest = n + 1, min(smallest, value), max(largest, value)
            if n == 0:
                out.flat[i] = MISSING
                return
            if rounds_left:
                lower, upper = middle_two(frames, i, pixels, n, smallest, largest)
            unit, scale = units(smallest, largest)
            origin, total, squares = lower * scale, ZERO, ZERO
            for frame in range(len(frames)):
                value = frames.flat[uint64(frame * pixels + i)]
                if low <= value <= high:
                    deviation = value * scale - origin
                    total, squares = total + deviation, squares + deviation * deviation
            mean = total / float32(n)
            if rounds_left == 0:
                out.flat[i] = (origin + mean) * unit
                return
            median = HALF * (origin + upper * scale)
            reach = sigma * math.sqrt(max(squares / float32(n) - mean * mean, ZERO))
            low = max(min((median - reach) * unit, lower), -MAX_FLOAT)
            high = min(max((median + reach) * unit, upper), MAX_FLOAT)
            if rounds_left == 1 or (low <= smallest and largest <= high):
                rounds_left = 0
            else:
                low, high, rounds_left = max(low, smallest), min(high, largest), rounds_left - 1

    return clip


def launch(clip: Any, block: int, out: Any, frames: Any, sigma: float, iterations: int) -> None:
    clip[math.ceil(out.size / block), block](out, frames, float32(sigma), int32(iterations))


@km.implementation("stack_clipped", backend="numba-cuda")
def plain(device: km.Device) -> km.Kernel:
    """cuda.jit, with each thread clipping one pixel and finding medians by bisection."""
    clip = bisection_kernel()

    def kernel(out: Any, frames: Any, sigma: float, iterations: int) -> None:
        launch(clip, THREADS, out, frames, sigma, iterations)

    return kernel


def network_kernel(slots: int, block: int) -> Any:
    from numba import cuda

    units = cuda.jit(unit_and_scale, device=True)
    sort = unrolled_network(slots, sorting_network(slots), nan_to_infinity=True)

    @cuda.jit(launch_bounds=block)
    def clip(out: Any, frames: Any, sigma: Any, iterations: Any) -> None:
        columns = cuda.shared.array((slots, block), float32)
        i, pixels, column = uint64(cuda.grid(1)), uint64(out.size), uint32(cuda.threadIdx.x)
        if i >= pixels:
            return
        slot, source = cuda.local.array(slots, float32), i
        for k in range(slots):
            present = k <= slots - SLOT_STEP or k < len(frames)
            slot[k] = frames.flat[source] if present else INFINITY
            source += pixels
        sort(slot)
        for k in range(slots):
            columns[k, column] = slot[k]

        # Unsigned indices spare Numba's test for negative ones.
        first_finite, last_finite = 0, len(frames) - 1
        while last_finite >= 0 and columns[uint32(last_finite), column] == INFINITY:
            last_finite -= 1
        while first_finite <= last_finite and columns[uint32(first_finite), column] == -INFINITY:
            first_finite += 1
        if first_finite > last_finite:
            out.flat[i] = MISSING
            return

        first, last, rounds_left = uint32(first_finite), uint32(last_finite), iterations
        while True:
            lower = columns[uint32(first + last) >> 1, column]
            upper = columns[uint32(first + last + 1) >> 1, column]
            unit, scale = units(columns[first, column], columns[last, column])
            origin, total, squares = lower * scale, ZERO, ZERO
            rank, stop = first, uint32(last + 1)
            while rank < stop:  # A range would double the instructions.
                deviation = columns[rank, column] * scale - origin
                total, squares = total + deviation, squares + deviation * deviation
                rank = uint32(rank + 1)
            inverse_count = ONE / float32(uint32(last - first + 1))
            mean, median = total * inverse_count, HALF * (origin + upper * scale)
            reach = sigma * math.sqrt(max(squares * inverse_count - mean * mean, ZERO))
            low, high = min((median - reach) * unit, lower), max((median + reach) * unit, upper)
            start, end = uint32(first_finite), uint32(last_finite)
            while columns[start, column] < low:
                start = uint32(start + 1)
            while columns[end, column] > high:
                end = uint32(end - 1)
            if rounds_left == 0 or (start == first and end == last):
                out.flat[i] = (origin + mean) * unit
                return
            if rounds_left == 1 or (start <= first and last <= end):
                first, last, rounds_left = start, end, int32(0)
            else:
                first, last, rounds_left = max(first, start), min(last, end), int32(rounds_left - 1)

    return clip


@km.implementation("stack_clipped", backend="numba-cuda", tune=NETWORK_BLOCK_SIZES)
def tuned(device: km.Device, threads: int) -> km.Kernel:
    """A sorting network in registers for up to 128 frames, and the plain kernel beyond."""

    @cache
    def compiled(slots: int | None) -> tuple[Any, int]:
        block = threads_that_fit(slots, threads)
        return network_kernel(slots, block) if slots else bisection_kernel(), block

    def kernel(out: Any, frames: Any, sigma: float, iterations: int) -> None:
        launch(*compiled(register_slots(frames.shape[0])), out, frames, sigma, iterations)

    return kernel
