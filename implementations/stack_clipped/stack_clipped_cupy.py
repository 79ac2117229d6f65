"""The implementations of stack_clipped in CuPy."""

from functools import cache
from math import ceil
from typing import Any

import numpy as np

import kernelmatch as km

from ..common.portable_c import as_cuda
from ..common.sorting_networks import NETWORK_BLOCK_SIZES, register_slots
from .stack_clipped_launch import plain_source, threads_that_fit, tuned_source


@km.implementation("stack_clipped", backend="cupy")
def plain(device: km.Device) -> km.Kernel:
    """An ElementwiseKernel that clips each pixel, finding medians by bisection."""
    import cupy

    clip = cupy.ElementwiseKernel(
        "raw float32 frames, int32 count, float32 sigma, int32 iterations",
        "float32 out",
        "out = clipped_mean(&frames[i], count, _ind.size(), sigma, iterations)",
        "stack_clipped_elementwise",
        preamble=as_cuda(plain_source()),
    )

    def kernel(out: Any, frames: Any, sigma: float, iterations: int) -> None:
        clip(frames, np.int32(len(frames)), np.float32(sigma), np.int32(iterations), out)

    return kernel


@km.implementation("stack_clipped", backend="cupy", tune=NETWORK_BLOCK_SIZES)
def tuned(device: km.Device, threads: int) -> km.Kernel:
    """Raw kernels: a sorting network in registers for up to 128 frames, and bisection beyond."""

    @cache
    def compiled(slots: int | None) -> tuple[Any, int]:
        block = threads_that_fit(slots, threads)
        source, name = tuned_source(slots, block)
        return km.cupy_module(as_cuda(source)).get_function(name), block

    def kernel(out: Any, frames: Any, sigma: float, iterations: int) -> None:
        clip, block = compiled(register_slots(len(frames)))
        sizes = np.int32(len(frames)), np.uint64(out.size)
        arguments = out, frames, *sizes, np.float32(sigma), np.int32(iterations)
        clip((ceil(out.size / block),), (block,), arguments)

    return kernel
