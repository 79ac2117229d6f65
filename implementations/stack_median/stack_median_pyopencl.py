"""The implementations of stack_median in PyOpenCL."""

from functools import cache
from math import ceil
from typing import Any

import numpy as np

import kernelmatch as km

from ..common.portable_c import as_opencl
from ..common.sorting_networks import (
    MAX_SLOTS_IN_CPU_OPENCL,
    MAX_SLOTS_ON_A_GPU,
    NETWORK_BLOCK_SIZES,
    register_slots,
)
from .stack_median_launch import plain_source, tuned_source

GROUP = 128


def build_kernel(device: km.Device, source: str, threads: int) -> km.Kernel:
    import pyopencl as cl

    (median,) = cl.Program(device.context, as_opencl(source)).build().all_kernels()
    median.set_scalar_arg_dtypes([None, None, np.int32, np.uint64])
    # A kernel that needs many registers may be allowed smaller groups than the device's limit.
    limit = cl.kernel_work_group_info.WORK_GROUP_SIZE
    group = min(threads, median.get_work_group_info(limit, device.queue.device))

    def kernel(out: Any, frames: Any) -> None:
        items = ceil(out.size / group) * group
        median(device.queue, (items,), (group,), out.data, frames.data, frames.shape[0], out.size)

    return kernel


@km.implementation("stack_median", backend="pyopencl")
def plain(device: km.Device) -> km.Kernel:
    """An OpenCL program in which each work-item finds one pixel's median by bisection."""
    return build_kernel(device, plain_source(), GROUP)


@km.implementation("stack_median", backend="pyopencl", tune=NETWORK_BLOCK_SIZES)
def tuned(device: km.Device, threads: int) -> km.Kernel:
    """A median network in registers for up to 128 frames, and a radix selection beyond."""
    group = device.block_size(threads, default=NETWORK_BLOCK_SIZES["threads"][0])
    max_slots = MAX_SLOTS_ON_A_GPU if device.is_gpu else MAX_SLOTS_IN_CPU_OPENCL

    @cache
    def compiled(slots: int | None) -> km.Kernel:
        source, _ = tuned_source(slots, group)
        return build_kernel(device, source, group)

    def kernel(out: Any, frames: Any) -> None:
        compiled(register_slots(frames.shape[0], max_slots))(out, frames)

    return kernel
