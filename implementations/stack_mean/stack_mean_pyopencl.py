"""The implementations of stack_mean in PyOpenCL."""

from math import ceil
from pathlib import Path
from typing import Any

import numpy as np

import kernelmatch as km

from ..common.launch import ANY_BLOCK_SIZE


def build_kernel(device: km.Device, file_name: str, group: int) -> km.Kernel:
    import pyopencl as cl

    source = Path(__file__).with_name(file_name).read_text()
    (mean,) = cl.Program(device.context, source).build().all_kernels()
    mean.set_scalar_arg_dtypes([None, None, np.int32, np.uint64])

    def kernel(out: Any, frames: Any) -> None:
        items = ceil(out.size / group) * group
        mean(device.queue, (items,), (group,), out.data, frames.data, frames.shape[0], out.size)

    return kernel


@km.implementation("stack_mean", backend="pyopencl")
def plain(device: km.Device) -> km.Kernel:
    """An OpenCL program in which each work-item makes a compensated sum of one pixel."""
    return build_kernel(device, "stack_mean_plain.cl", min(256, device.max_threads_per_block))


@km.implementation("stack_mean", backend="pyopencl", tune=ANY_BLOCK_SIZE)
def tuned(device: km.Device, threads: int) -> km.Kernel:
    """Eight frames in flight at a time."""
    group = device.block_size(threads, default=ANY_BLOCK_SIZE["threads"][0])
    return build_kernel(device, "stack_mean_tuned.cl", group)
