from functools import cache
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np

import kernelmatch as km

from .stack_clipped_network import SPACE, network_macros, register_slots, threads_that_fit

GROUP = 128
# PoCL's compile time grows so steeply with the network that 128 frames take many minutes.
MOST_SORTED_ON_A_CPU = 40


def built(device: km.Device, source: str, group: int) -> km.Kernel:
    import pyopencl as cl

    (clip,) = cl.Program(device.context, source).build().all_kernels()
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
    return built(device, Path(__file__).with_name("stack_clipped_plain.cl").read_text(), GROUP)


@km.implementation("stack_clipped", backend="pyopencl", tune=SPACE)
def tuned(device: km.Device, threads: int) -> km.Kernel:
    """A sorting network in registers for up to 128 frames, and the plain kernel beyond."""
    network = Path(__file__).with_name("stack_clipped_tuned.cl").read_text()
    bisection = Path(__file__).with_name("stack_clipped_plain.cl").read_text()

    @cache
    def compiled(slots: int | None) -> km.Kernel:
        items = threads_that_fit(slots, threads)
        return built(device, network_macros(slots, items) + network if slots else bisection, items)

    def kernel(out: Any, frames: Any, sigma: float, iterations: int) -> None:
        count = frames.shape[0]
        sorts = device.is_gpu or count <= MOST_SORTED_ON_A_CPU
        compiled(register_slots(count) if sorts else None)(out, frames, sigma, iterations)

    return kernel
