"""The implementations of stack_median in CuPy."""

from functools import cache
from math import ceil
from typing import Any

import numpy as np

import kernelmatch as km

from ..common.portable_c import as_cuda
from ..common.sorting_networks import NETWORK_BLOCK_SIZES, register_slots
from .stack_median_launch import keys_source, tuned_source


@km.implementation("stack_median", backend="cupy")
def plain(device: km.Device) -> km.Kernel:
    """An ElementwiseKernel that finds each pixel's median by bisection."""
    import cupy

    median = cupy.ElementwiseKernel(
        "raw float32 frames, int32 count",
        "float32 out",
        """
        int valid = 0;
        for (ptrdiff_t frame = 0; frame < count; ++frame)
            valid += !isnan(frames[frame * _ind.size() + i]);
        unsigned lower = 0, upper = 0;  // The two middle keys, found one bit at a time.
        for (unsigned bit = 0x80000000u; bit; bit >>= 1) {
            int below_lower = 0, below_upper = 0;
            for (ptrdiff_t frame = 0; frame < count; ++frame) {
                unsigned key = key_of(frames[frame * _ind.size() + i]);
                below_lower += key < (lower | bit);
                below_upper += key < (upper | bit);
            }
            if (below_lower <= (valid - 1) / 2) lower |= bit;
            if (below_upper <= valid / 2) upper |= bit;
        }
        out = 0.5f * value_of(lower) + 0.5f * value_of(upper);
        """,
        "stack_median_plain",
        preamble=as_cuda(keys_source()),
    )
    return lambda out, frames: median(frames, np.int32(len(frames)), out)


@km.implementation("stack_median", backend="cupy", tune=NETWORK_BLOCK_SIZES)
def tuned(device: km.Device, threads: int) -> km.Kernel:
    """Raw kernels: a median network in registers for up to 128 frames, radix selection beyond."""

    @cache
    def compiled(slots: int | None) -> Any:
        source, name = tuned_source(slots, threads)
        return km.cupy_module(as_cuda(source)).get_function(name)

    def kernel(out: Any, frames: Any) -> None:
        median = compiled(register_slots(len(frames)))
        sizes = np.int32(len(frames)), np.uint64(out.size)
        median((ceil(out.size / threads),), (threads,), (out, frames, *sizes))

    return kernel


@km.implementation("stack_median", backend="cupy")
def library(device: km.Device) -> km.Kernel:
    """cupy.nanmedian, plus one pass over the stack to mend its answers where +inf meets NaN."""
    import cupy

    # nanmedian sorts NaN as the largest finite float, which then hides a median of +inf. That is
    # the median where +inf is at least half of the valid values.
    infinite_median = cupy.ReductionKernel(
        "float32 value",
        "bool infinite",
        "isnan(value) ? 0 : isinf(value) && value > 0 ? 1 : -1",
        "a + b",
        "infinite = a >= 0",
        "0",
        "stack_median_infinite",
        reduce_type="int",
    )

    def kernel(out: Any, frames: Any) -> None:
        median = cupy.nanmedian(frames, axis=0)
        # Adding keeps NaN where no value is valid, and gives it where the lower middle is -inf.
        out[...] = cupy.where(infinite_median(frames, axis=0), median + np.inf, median)

    return kernel
