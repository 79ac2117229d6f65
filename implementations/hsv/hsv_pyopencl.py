"""The implementations of hsv in PyOpenCL."""

from math import ceil
from pathlib import Path
from typing import Any

import numpy as np

import kernelmatch as km

from .hsv_launch import SPACE


@km.implementation("hsv", backend="pyopencl")
def plain(device: km.Device) -> km.Kernel:
    """An OpenCL program with one pixel a work-item."""
    import pyopencl as cl

    source = Path(__file__).with_name("hsv_plain.cl").read_text()
    hsv = cl.Program(device.context, source).build().hsv_plain
    group = min(256, device.max_threads_per_block)

    def kernel(out: Any, rgb: Any, min_value: int) -> None:
        n = rgb.size // 3
        items = ceil(n / group) * group
        hsv(device.queue, (items,), (group,), out.data, rgb.data, np.uint64(n), np.int32(min_value))

    return kernel


@km.implementation("hsv", backend="pyopencl", tune=SPACE)
def tuned(device: km.Device, threads: int) -> km.Kernel:
    """Sixteen pixels a work-item, tables in local memory, and aligned stores."""
    import pyopencl as cl

    group = device.block_size(threads, default=SPACE["threads"][0])
    source = Path(__file__).with_name("hsv_tuned.cl").read_text()
    hsv = cl.Program(device.context, source).build([f"-DTHREADS={group}"]).hsv_tuned
    hsv.set_scalar_arg_dtypes([None, None, np.uint64, np.int32])

    def kernel(out: Any, rgb: Any, min_value: int) -> None:
        n = rgb.size // 3
        items = ceil(n / (16 * group)) * group
        hsv(device.queue, (items,), (group,), out.data, rgb.data, n, min_value)

    return kernel
