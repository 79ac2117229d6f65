"""The implementations of log10 in PyOpenCL."""

from math import ceil
from pathlib import Path
from typing import Any

import numpy as np

import kernelmatch as km

from ..common.launch import ANY_BLOCK_SIZE


@km.implementation("log10", backend="pyopencl")
def plain(device: km.Device) -> km.Kernel:
    """An OpenCL program with one pixel a work-item."""
    import pyopencl as cl

    source = Path(__file__).with_name("log10_plain.cl").read_text()
    log10 = cl.Program(device.context, source).build().log10_plain
    group = min(256, device.max_threads_per_block)

    def kernel(out: Any, image: Any) -> None:
        items = ceil(image.size / group) * group
        log10(device.queue, (items,), (group,), out.data, image.data, np.uint64(image.size))

    return kernel


@km.implementation("log10", backend="pyopencl", tune=ANY_BLOCK_SIZE)
def tuned(device: km.Device, threads: int) -> km.Kernel:
    """Four pixels a work-item, and argument types declared once."""
    import pyopencl as cl

    source = Path(__file__).with_name("log10_tuned.cl").read_text()
    log10 = cl.Program(device.context, source).build().log10_tuned
    log10.set_scalar_arg_dtypes([None, None, np.uint64])
    group = device.block_size(threads, default=ANY_BLOCK_SIZE["threads"][0])

    def kernel(out: Any, image: Any) -> None:
        items = ceil(image.size / (4 * group)) * group
        log10(device.queue, (items,), (group,), out.data, image.data, image.size)

    return kernel
