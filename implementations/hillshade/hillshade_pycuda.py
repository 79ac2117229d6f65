from math import ceil
from pathlib import Path
from typing import Any

import numpy as np

import kernelmatch as km

from .hillshade_launch import THREADS, factors, strip_grid


@km.implementation("hillshade", backend="pycuda")
def plain(device: km.Device) -> km.Kernel:
    """A SourceModule with one cell a thread."""
    from pycuda.compiler import SourceModule

    source = Path(__file__).with_name("hillshade_plain.cu").read_text()
    hillshade = SourceModule(source).get_function("hillshade_plain")

    def kernel(out: Any, elevation: Any, **parameters: float) -> None:
        numbers = *map(np.int32, elevation.shape), *factors(**parameters)
        hillshade(out, elevation, *numbers, block=(256, 1, 1), grid=(ceil(out.size / 256), 1))

    return kernel


@km.implementation("hillshade", backend="pycuda")
def tuned(device: km.Device) -> km.Kernel:
    """Eight rows a thread and a prepared call."""
    from pycuda.compiler import SourceModule

    source = Path(__file__).with_name("hillshade_tuned.cu").read_text()
    # Flushing subnormals, as CuPy always does, makes rsqrtf one instruction instead of four.
    module = SourceModule(source, options=["-ftz=true"])
    hillshade = module.get_function("hillshade_tuned").prepare("PPiifffff")

    def kernel(out: Any, elevation: Any, **parameters: float) -> None:
        arguments = out.gpudata, elevation.gpudata, *elevation.shape, *factors(**parameters)
        hillshade.prepared_call(strip_grid(elevation.shape), (THREADS, 1, 1), *arguments)

    return kernel
