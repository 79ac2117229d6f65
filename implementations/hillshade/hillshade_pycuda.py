"""The implementations of hillshade in PyCUDA."""

from functools import cache
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np

import kernelmatch as km

from .hillshade_launch import SPACE, Strips, scales_and_sun, strips_for


@km.implementation("hillshade", backend="pycuda")
def plain(device: km.Device) -> km.Kernel:
    """A SourceModule with one cell a thread."""
    from pycuda.compiler import SourceModule

    source = Path(__file__).with_name("hillshade_plain.cu").read_text()
    hillshade = SourceModule(source).get_function("hillshade_plain")

    def kernel(out: Any, elevation: Any, **parameters: float) -> None:
        numbers = *map(np.int32, elevation.shape), *scales_and_sun(**parameters)
        hillshade(out, elevation, *numbers, block=(256, 1, 1), grid=(ceil(out.size / 256), 1))

    return kernel


@km.implementation("hillshade", backend="pycuda", tune=SPACE)
def tuned(device: km.Device, threads: int, rows: int) -> km.Kernel:
    """A strip of cells a thread, and a prepared call."""
    from pycuda.compiler import SourceModule

    source = Path(__file__).with_name("hillshade_tuned.cu").read_text()

    @cache
    def compiled(strips: Strips) -> Any:
        # Flushing subnormals, as CuPy always does, makes rsqrtf one instruction instead of four.
        module = SourceModule(source, options=["-ftz=true", *strips.compiler_options])
        return module.get_function("hillshade_tuned").prepare("PPiifffff")

    def kernel(out: Any, elevation: Any, **parameters: float) -> None:
        strips = strips_for(elevation.shape, threads, rows)
        arguments = out.gpudata, elevation.gpudata, *elevation.shape, *scales_and_sun(**parameters)
        compiled(strips).prepared_call(strips.grid(elevation.shape), (threads, 1, 1), *arguments)

    return kernel
