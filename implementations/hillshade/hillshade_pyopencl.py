"""The implementations of hillshade in PyOpenCL."""

from functools import cache
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np

import kernelmatch as km

from .hillshade_launch import SPACE, Strips, scales_and_sun, strips_for


@km.implementation("hillshade", backend="pyopencl")
def plain(device: km.Device) -> km.Kernel:
    """An OpenCL program with one cell a work-item."""
    import pyopencl as cl

    source = Path(__file__).with_name("hillshade_plain.cl").read_text()
    hillshade = cl.Program(device.context, source).build().hillshade_plain
    group = min(256, device.max_threads_per_block)

    def kernel(out: Any, elevation: Any, **parameters: float) -> None:
        numbers = *map(np.int32, elevation.shape), *scales_and_sun(**parameters)
        items = ceil(out.size / group) * group
        hillshade(device.queue, (items,), (group,), out.data, elevation.data, *numbers)

    return kernel


@km.implementation("hillshade", backend="pyopencl", tune=SPACE)
def tuned(device: km.Device, threads: int, rows: int) -> km.Kernel:
    """A strip of cells a work-item, and argument types declared once."""
    import pyopencl as cl

    source = Path(__file__).with_name("hillshade_tuned.cl").read_text()
    group = device.block_size(threads, default=SPACE["threads"][0])

    @cache
    def compiled(strips: Strips) -> Any:
        # Flushing subnormals spares rsqrt the instructions that rescale them.
        options = ["-cl-denorms-are-zero", *strips.compiler_options]
        hillshade = cl.Program(device.context, source).build(options).hillshade_tuned
        hillshade.set_scalar_arg_dtypes([None, None, np.int32, np.int32, *[np.float32] * 5])
        return hillshade

    def kernel(out: Any, elevation: Any, **parameters: float) -> None:
        strips = strips_for(elevation.shape, group, rows)
        arguments = out.data, elevation.data, *elevation.shape, *scales_and_sun(**parameters)
        across, down, layers = strips.grid(elevation.shape)
        compiled(strips)(device.queue, (across * group, down, layers), (group, 1, 1), *arguments)

    return kernel
