"""The implementations of slope in PyCUDA."""

from math import ceil
from pathlib import Path
from typing import Any

import numpy as np

import kernelmatch as km

from ..common.launch import strip_grid
from .slope_launch import SPACE, compiler_options, gradient_scales


@km.implementation("slope", backend="pycuda")
def plain(device: km.Device) -> km.Kernel:
    """A SourceModule with one cell a thread."""
    from pycuda.compiler import SourceModule

    source = Path(__file__).with_name("slope_plain.cu").read_text()
    slope = SourceModule(source).get_function("slope_plain")

    def kernel(out: Any, elevation: Any, **parameters: float) -> None:
        numbers = *map(np.int32, elevation.shape), *gradient_scales(**parameters)
        slope(out, elevation, *numbers, block=(256, 1, 1), grid=(ceil(out.size / 256), 1))

    return kernel


@km.implementation("slope", backend="pycuda", tune=SPACE)
def tuned(device: km.Device, threads: int, rows: int) -> km.Kernel:
    """A strip of rows a thread, a polynomial arctangent, and a prepared call."""
    from pycuda.compiler import SourceModule

    source = Path(__file__).with_name("slope_tuned.cu").read_text()
    # Flushing subnormals, as CuPy always does, makes rsqrtf one instruction instead of four.
    module = SourceModule(source, options=["-ftz=true", *compiler_options(rows)])
    slope = module.get_function("slope_tuned").prepare("PPiiff")

    def kernel(out: Any, elevation: Any, **parameters: float) -> None:
        arguments = out.gpudata, elevation.gpudata, *elevation.shape, *gradient_scales(**parameters)
        grid = strip_grid(elevation.shape, threads, rows)
        slope.prepared_call(grid, (threads, 1, 1), *arguments)

    return kernel
