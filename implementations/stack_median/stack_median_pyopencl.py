from functools import cache
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np

import kernelmatch as km

from .stack_median_launch import SPACE
from .stack_median_network import network_macros, register_slots

# PoCL's compile time grows so steeply with the network that 128 frames take many minutes.
MOST_SORTED_ON_A_CPU = 40


def built(device: km.Device, source: str, threads: int) -> km.Kernel:
    import pyopencl as cl

    (median,) = cl.Program(device.context, source).build([f"-DTHREADS={threads}"]).all_kernels()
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
    return built(device, Path(__file__).with_name("stack_median_plain.cl").read_text(), 128)


@km.implementation("stack_median", backend="pyopencl", tune=SPACE)
def tuned(device: km.Device, threads: int) -> km.Kernel:
    """A median network in registers for up to 128 frames, and a radix selection beyond."""
    network = Path(__file__).with_name("stack_median_tuned.cl").read_text()
    radix = Path(__file__).with_name("stack_median_radix.cl").read_text()
    group = device.block_size(threads, default=SPACE["threads"][0])

    @cache
    def compiled(slots: int | None) -> km.Kernel:
        return built(device, network_macros(slots) + network if slots else radix, group)

    def kernel(out: Any, frames: Any) -> None:
        count = frames.shape[0]
        sorts = device.is_gpu or count <= MOST_SORTED_ON_A_CPU
        compiled(register_slots(count) if sorts else None)(out, frames)

    return kernel
