"""The designs of stack_clipped_plain.cu and stack_clipped_tuned.cu, which give the reasons."""

import math
from functools import cache
from typing import Any

import numpy as np
from numpy import float32, int32, uint32, uint64

import kernelmatch as km

from .stack_clipped_network import (
    SLOT_STEP,
    SPACE,
    register_slots,
    sorting_network,
    threads_that_fit,
)

THREADS = 128
# Bare literals would make the arithmetic float64.
ZERO, HALF, ONE, TINY, HUGE = (float32(each) for each in (0, 0.5, 1, 1e-30, 1e30))
LARGEST, INFINITY, MISSING = np.finfo(float32).max, float32(np.inf), float32(np.nan)


def unit_and_scale(least: Any, most: Any) -> tuple[Any, Any]:
    """A power of two near the largest value, and its inverse."""
    exponent = float32(min(max(-least, most, TINY), HUGE)).view(uint32) & 0x7F800000
    return uint32(exponent).view(float32), uint32(0x7F000000 - exponent).view(float32)


def bisection_kernel() -> Any:
    from numba import cuda

    units = cuda.jit(unit_and_scale, device=True)

    @cuda.jit(device=True)
    def middle_two(frames: Any, i: Any, pixels: Any, n: Any, least: Any, most: Any) -> Any:
        lower, upper = least, most
        while lower < upper:
            pivot, under, over, below = HALF * lower + HALF * upper, lower, upper, 0
            if pivot < lower or pivot >= upper:
                pivot = lower
            for frame in range(len(frames)):
                value = frames.flat[uint64(frame * pixels + i)]
                if least <= value <= pivot:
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
        low, high, lower, upper, left = -LARGEST, LARGEST, ZERO, ZERO, iterations
        while True:
            n, least, most = 0, LARGEST, -LARGEST
            for frame in range(len(frames)):
                value = frames.flat[uint64(frame * pixels + i)]
                if low <= value <= high:
                    n, least, most = n + 1, min(least, value), max(most, value)
            if n == 0:
                out.flat[i] = MISSING
                return
            if left:
                lower, upper = middle_two(frames, i, pixels, n, least, most)
            unit, scale = units(least, most)
            origin, total, squares = lower * scale, ZERO, ZERO
            for frame in range(len(frames)):
                value = frames.flat[uint64(frame * pixels + i)]
                if low <= value <= high:
                    deviation = value * scale - origin
                    total, squares = total + deviation, squares + deviation * deviation
            mean = total / float32(n)
            if left == 0:
                out.flat[i] = (origin + mean) * unit
                return
            median = HALF * (origin + upper * scale)
            reach = sigma * math.sqrt(max(squares / float32(n) - mean * mean, ZERO))
            low = max(min((median - reach) * unit, lower), -LARGEST)
            high = min(max((median + reach) * unit, upper), LARGEST)
            if left == 1 or (low <= least and most <= high):
                left = 0
            else:
                low, high, left = max(low, least), min(high, most), left - 1

    return clip


def launch(clip: Any, block: int, out: Any, frames: Any, sigma: float, iterations: int) -> None:
    clip[math.ceil(out.size / block), block](out, frames, float32(sigma), int32(iterations))


@km.implementation("stack_clipped", backend="numba-cuda")
def plain(device: km.Device) -> km.Kernel:
    """cuda.jit, with each thread clipping one pixel and finding medians by bisection."""
    clip = bisection_kernel()
    return lambda out, frames, sigma, iterations: launch(
        clip, THREADS, out, frames, sigma, iterations
    )


def network_sorter(slots: int) -> Any:
    """`sort(array)`, with NaN turned into infinity.

    An array stays in registers only if every index is a constant, and Numba cannot be told to
    unroll a loop as long as the network. So this writes out the steps as it compiles.
    """
    from numba import types
    from numba.cuda.extending import intrinsic

    @intrinsic
    def sort(typing_context: Any, array: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            data = context.make_array(array)(context, builder, arguments[0]).data
            places = [
                builder.gep(data, [context.get_constant(types.intp, k)]) for k in range(slots)
            ]
            binary = types.float32(types.float32, types.float32)
            least, greatest = context.get_function(min, binary), context.get_function(max, binary)
            infinity = context.get_constant(types.float32, math.inf)
            slot = [least(builder, (builder.load(place), infinity)) for place in places]
            for low, high in sorting_network(slots):
                pair = slot[low], slot[high]
                slot[low], slot[high] = least(builder, pair), greatest(builder, pair)
            for value, place in zip(slot, places, strict=True):
                builder.store(value, place)
            return context.get_dummy_value()

        return types.none(array), generate

    return sort


def network_kernel(slots: int, block: int) -> Any:
    from numba import cuda

    units, sort = cuda.jit(unit_and_scale, device=True), network_sorter(slots)

    @cuda.jit(launch_bounds=block)
    def clip(out: Any, frames: Any, sigma: Any, iterations: Any) -> None:
        columns = cuda.shared.array((slots, block), float32)
        i, pixels, own = uint64(cuda.grid(1)), uint64(out.size), uint32(cuda.threadIdx.x)
        if i >= pixels:
            return
        slot, source = cuda.local.array(slots, float32), i
        for k in range(slots):
            present = k <= slots - SLOT_STEP or k < len(frames)
            slot[k] = frames.flat[source] if present else INFINITY
            source += pixels
        sort(slot)
        for k in range(slots):
            columns[k, own] = slot[k]

        # Unsigned indices spare Numba's test for negative ones.
        first_finite, last_finite = 0, len(frames) - 1
        while last_finite >= 0 and columns[uint32(last_finite), own] == INFINITY:
            last_finite -= 1
        while first_finite <= last_finite and columns[uint32(first_finite), own] == -INFINITY:
            first_finite += 1
        if first_finite > last_finite:
            out.flat[i] = MISSING
            return

        first, last, left = uint32(first_finite), uint32(last_finite), iterations
        while True:
            lower = columns[uint32(first + last) >> 1, own]
            upper = columns[uint32(first + last + 1) >> 1, own]
            unit, scale = units(columns[first, own], columns[last, own])
            origin, total, squares = lower * scale, ZERO, ZERO
            rank, stop = first, uint32(last + 1)
            while rank < stop:  # A range would double the instructions.
                deviation = columns[rank, own] * scale - origin
                total, squares = total + deviation, squares + deviation * deviation
                rank = uint32(rank + 1)
            share = ONE / float32(uint32(last - first + 1))
            mean, median = total * share, HALF * (origin + upper * scale)
            reach = sigma * math.sqrt(max(squares * share - mean * mean, ZERO))
            low, high = min((median - reach) * unit, lower), max((median + reach) * unit, upper)
            start, end = uint32(first_finite), uint32(last_finite)
            while columns[start, own] < low:
                start = uint32(start + 1)
            while columns[end, own] > high:
                end = uint32(end - 1)
            if left == 0 or (start == first and end == last):
                out.flat[i] = (origin + mean) * unit
                return
            if left == 1 or (start <= first and last <= end):
                first, last, left = start, end, int32(0)
            else:
                first, last, left = max(first, start), min(last, end), int32(left - 1)

    return clip


@km.implementation("stack_clipped", backend="numba-cuda", tune=SPACE)
def tuned(device: km.Device, threads: int) -> km.Kernel:
    """A sorting network in registers for up to 128 frames, and the plain kernel beyond."""

    @cache
    def compiled(slots: int | None) -> tuple[Any, int]:
        block = threads_that_fit(slots, threads)
        return network_kernel(slots, block) if slots else bisection_kernel(), block

    def kernel(out: Any, frames: Any, sigma: float, iterations: int) -> None:
        launch(*compiled(register_slots(frames.shape[0])), out, frames, sigma, iterations)

    return kernel
