"""The implementations of stack_median in PyCUDA."""

from functools import cache
from math import ceil
from typing import Any

import numpy as np

import kernelmatch as km

from ..common.portable_c import as_cuda
from ..common.sorting_networks import NETWORK_BLOCK_SIZES, register_slots
from .stack_median_launch import plain_source, tuned_source

THREADS = 128


@km.implementation("stack_median", backend="pycuda")
def plain(device: km.Device) -> km.Kernel:
    """A SourceModule in which each thread finds one pixel's median by bisection."""
    from pycuda.compiler import SourceModule

    median = SourceModule(as_cuda(plain_source())).get_function("stack_median_plain")

    def kernel(out: Any, frames: Any) -> None:
        sizes = np.int32(frames.shape[0]), np.uint64(out.size)
        median(out, frames, *sizes, block=(THREADS, 1, 1), grid=(ceil(out.size / THREADS), 1))

    return kernel


@km.implementation("stack_median", backend="pycuda", tune=NETWORK_BLOCK_SIZES)
def tuned(device: km.Device, threads: int) -> km.Kernel:
    """A median network in registers for up to 128 frames, and a radix selection beyond."""
    from pycuda.compiler import SourceModule

    @cache
    def compiled(slots: int | None) -> Any:
        source, name = tuned_source(slots, threads)
        return SourceModule(as_cuda(source)).get_function(name).prepare("PPiN")

    def kernel(out: Any, frames: Any) -> None:
        median = compiled(register_slots(frames.shape[0]))
        arguments = out.gpudata, frames.gpudata, frames.shape[0], out.size
        median.prepared_call((ceil(out.size / threads), 1), (threads, 1, 1), *arguments)

    return kernel
