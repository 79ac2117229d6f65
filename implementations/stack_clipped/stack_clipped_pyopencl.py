"""The implementations of stack_clipped in PyOpenCL."""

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
from .stack_clipped_launch import plain_source, threads_that_fit, tuned_source

GROUP = 128


def build_kernel(device: km.Device, source: str, group: int) -> km.Kernel:
    import pyopencl as cl

    (clip,) = cl.Program(device.context, as_opencl(source)).build().all_kernels()
    clip.set_scalar_arg_dtypes([None, None, np.int32, np.uint64, np.float32, np.int32])
    # A kernel that needs many registers may be allowed smaller groups than the device's limit.
    limit = cl.kernel_work_group_info.WORK_GROUP_SIZE
    group = min(group, clip.get_work_group_info(limit, device.queue.device))

    def kernel(out: Any, frames: Any, sigma: float, iterations: int) -> None:
        arguments = out.data, frames.data, frames.shape[0], out.size, sigma, iterations
        clip(device.queue, (ceil(out.size / group) * group,), (group,), *arguments)

    return kernel


@km.implementation("stack_clipped", backend="pyopencl")
def plain(device: km.Device) -> km.Kernel:
    """An OpenCL program in which each work-item clips one pixel, finding medians by bisection."""
    return build_kernel(device, plain_source(), GROUP)


@km.implementation("stack_clipped", backend="pyopencl", tune=NETWORK_BLOCK_SIZES)
def tuned(device: km.Device, threads: int) -> km.Kernel:
    """A sorting network in registers for up to 128 frames, and the plain kernel beyond."""
    max_slots = MAX_SLOTS_ON_A_GPU if device.is_gpu else MAX_SLOTS_IN_CPU_OPENCL

    @cache
    def compiled(slots: int | None) -> km.Kernel:
        group = threads_that_fit(slots, threads)
        source, _ = tuned_source(slots, group)
        return build_kernel(device, source, group)

    def kernel(out: Any, frames: Any, sigma: float, iterations: int) -> None:
        compiled(register_slots(frames.shape[0], max_slots))(out, frames, sigma, iterations)

    return kernel
