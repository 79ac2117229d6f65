"""The implementations of stack_mean in PyCUDA."""

from math import ceil
from pathlib import Path
from typing import Any

import numpy as np

import kernelmatch as km

from ..common.launch import ANY_BLOCK_SIZE

THREADS = 256


@km.implementation("stack_mean", backend="pycuda")
def plain(device: km.Device) -> km.Kernel:
    """A SourceModule in which each thread makes a compensated sum of one pixel."""
    from pycuda.compiler import SourceModule

    source = Path(__file__).with_name("stack_mean_plain.cu").read_text()
    mean = SourceModule(source).get_function("stack_mean_plain")

    def kernel(out: Any, frames: Any) -> None:
        sizes = np.int32(frames.shape[0]), np.uint64(out.size)
        mean(out, frames, *sizes, block=(THREADS, 1, 1), grid=(ceil(out.size / THREADS), 1))

    return kernel


@km.implementation("stack_mean", backend="pycuda", tune=ANY_BLOCK_SIZE)
def tuned(device: km.Device, threads: int) -> km.Kernel:
    """Eight frames in flight at a time, and a prepared call."""
    from pycuda.compiler import SourceModule

    source = Path(__file__).with_name("stack_mean_tuned.cu").read_text()
    mean = SourceModule(source).get_function("stack_mean_tuned").prepare("PPiN")

    def kernel(out: Any, frames: Any) -> None:
        arguments = out.gpudata, frames.gpudata, frames.shape[0], out.size
        mean.prepared_call((ceil(out.size / threads), 1), (threads, 1, 1), *arguments)

    return kernel
