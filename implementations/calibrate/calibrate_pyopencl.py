"""The implementations of calibrate in PyOpenCL."""

from math import ceil
from pathlib import Path
from typing import Any

import numpy as np

import kernelmatch as km

from ..common.launch import ANY_BLOCK_SIZE


@km.implementation("calibrate", backend="pyopencl")
def plain(device: km.Device) -> km.Kernel:
    """An OpenCL program with one pixel a work-item."""
    import pyopencl as cl

    source = Path(__file__).with_name("calibrate_plain.cl").read_text()
    calibrate = cl.Program(device.context, source).build().calibrate_plain
    group = min(256, device.max_threads_per_block)

    def kernel(out: Any, *inputs: Any, dark_scale: float, flat_mean: float) -> None:
        items = ceil(out.size / group) * group
        numbers = np.float32(dark_scale), np.float32(flat_mean), np.uint64(out.size)
        calibrate(device.queue, (items,), (group,), out.data, *(a.data for a in inputs), *numbers)

    return kernel


@km.implementation("calibrate", backend="pyopencl", tune=ANY_BLOCK_SIZE)
def tuned(device: km.Device, threads: int) -> km.Kernel:
    """Four pixels a work-item, and argument types declared once."""
    import pyopencl as cl

    source = Path(__file__).with_name("calibrate_tuned.cl").read_text()
    calibrate = cl.Program(device.context, source).build().calibrate_tuned
    calibrate.set_scalar_arg_dtypes([*[None] * 5, np.float32, np.float32, np.uint64])
    group = device.block_size(threads, default=ANY_BLOCK_SIZE["threads"][0])

    def kernel(out: Any, *inputs: Any, dark_scale: float, flat_mean: float) -> None:
        items = ceil(out.size / (4 * group)) * group
        buffers = (array.data for array in (out, *inputs))
        calibrate(device.queue, (items,), (group,), *buffers, dark_scale, flat_mean, out.size)

    return kernel
