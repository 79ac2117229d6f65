"""The implementations of slope in PyOpenCL."""

from math import ceil
from pathlib import Path
from typing import Any

import numpy as np

import kernelmatch as km

from ..common.launch import strip_grid
from .slope_launch import SPACE, compiler_options, gradient_scales


@km.implementation("slope", backend="pyopencl")
def plain(device: km.Device) -> km.Kernel:
    """An OpenCL program with one cell a work-item."""
    import pyopencl as cl

    source = Path(__file__).with_name("slope_plain.cl").read_text()
    slope = cl.Program(device.context, source).build().slope_plain
    group = min(256, device.max_threads_per_block)

    def kernel(out: Any, elevation: Any, **parameters: float) -> None:
        numbers = *map(np.int32, elevation.shape), *gradient_scales(**parameters)
        items = ceil(out.size / group) * group
        slope(device.queue, (items,), (group,), out.data, elevation.data, *numbers)

    return kernel


@km.implementation("slope", backend="pyopencl", tune=SPACE)
def tuned(device: km.Device, threads: int, rows: int) -> km.Kernel:
    """A strip of rows a work-item, a polynomial arctangent, and argument types declared once."""
    import pyopencl as cl

    source = Path(__file__).with_name("slope_tuned.cl").read_text()
    # Flushing subnormals spares rsqrt the instructions that rescale them.
    options = ["-cl-denorms-are-zero", *compiler_options(rows)]
    slope = cl.Program(device.context, source).build(options).slope_tuned
    slope.set_scalar_arg_dtypes([None, None, np.int32, np.int32, *[np.float32] * 2])
    group = device.block_size(threads, default=SPACE["threads"][0])

    def kernel(out: Any, elevation: Any, **parameters: float) -> None:
        arguments = out.data, elevation.data, *elevation.shape, *gradient_scales(**parameters)
        across, strips, layers = strip_grid(elevation.shape, group, rows)
        slope(device.queue, (across * group, strips, layers), (group, 1, 1), *arguments)

    return kernel
