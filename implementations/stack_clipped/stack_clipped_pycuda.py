"""The implementations of stack_clipped in PyCUDA."""

from functools import cache
from math import ceil
from typing import Any

import numpy as np

import kernelmatch as km

from ..common.portable_c import as_cuda
from ..common.sorting_networks import NETWORK_BLOCK_SIZES, register_slots
from .stack_clipped_launch import plain_source, threads_that_fit, tuned_source

THREADS = 128


@km.implementation("stack_clipped", backend="pycuda")
def plain(device: km.Device) -> km.Kernel:
    """A SourceModule in which each thread clips one pixel, finding medians by bisection."""
    from pycuda.compiler import SourceModule

    clip = SourceModule(as_cuda(plain_source())).get_function("stack_clipped_plain")

    def kernel(out: Any, frames: Any, sigma: float, iterations: int) -> None:
        sizes = np.int32(frames.shape[0]), np.uint64(out.size)
        arguments = out, frames, *sizes, np.float32(sigma), np.int32(iterations)
        clip(*arguments, block=(THREADS, 1, 1), grid=(ceil(out.size / THREADS), 1))

    return kernel


@km.implementation("stack_clipped", backend="pycuda", tune=NETWORK_BLOCK_SIZES)
def tuned(device: km.Device, threads: int) -> km.Kernel:
    """A sorting network in registers for up to 128 frames, and the plain kernel beyond."""
    from pycuda.compiler import SourceModule

    @cache
    def compiled(slots: int | None) -> tuple[Any, int]:
        block = threads_that_fit(slots, threads)
        source, name = tuned_source(slots, block)
        return SourceModule(as_cuda(source)).get_function(name).prepare("PPiNfi"), block

    def kernel(out: Any, frames: Any, sigma: float, iterations: int) -> None:
        clip, block = compiled(register_slots(frames.shape[0]))
        arguments = out.gpudata, frames.gpudata, frames.shape[0], out.size, sigma, iterations
        clip.prepared_call((ceil(out.size / block), 1), (block, 1, 1), *arguments)

    return kernel
