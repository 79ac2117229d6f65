"""The implementations of most_saturated in PyCUDA."""

from math import ceil
from pathlib import Path
from typing import Any

import numpy as np

import kernelmatch as km

from .most_saturated_launch import SPACE, compiler_options, tile_pixels

THREADS = 256


@km.implementation("most_saturated", backend="pycuda")
def plain(device: km.Device) -> km.Kernel:
    """A SourceModule with one atomic maximum for each pixel."""
    from pycuda import gpuarray
    from pycuda.compiler import SourceModule

    module = SourceModule(Path(__file__).with_name("most_saturated_plain.cu").read_text())
    search, describe = module.get_function("search"), module.get_function("describe")
    best = gpuarray.zeros(1, np.uint64)

    def kernel(out: Any, hue: Any, saturation: Any) -> None:
        best.fill(np.uint64(0))
        grid = (ceil(hue.size / THREADS), 1)
        search(best, saturation, np.uint64(hue.size), block=(THREADS, 1, 1), grid=grid)
        describe(out, best, hue, np.uint64(hue.shape[1]), block=(1, 1, 1), grid=(1, 1))

    return kernel


@km.implementation("most_saturated", backend="pycuda", tune=SPACE)
def tuned(device: km.Device, threads: int, loads: int) -> km.Kernel:
    """One prepared launch with 16 pixels a load; the last block writes the answer."""
    from pycuda import gpuarray
    from pycuda.compiler import SourceModule

    source = Path(__file__).with_name("most_saturated_tuned.cu").read_text()
    module = SourceModule(source, options=compiler_options(threads, loads))
    search = module.get_function("most_saturated_tuned").prepare("PPPPNN")
    scratch = gpuarray.to_gpu(np.zeros(2, np.uint64))

    def kernel(out: Any, hue: Any, saturation: Any) -> None:
        arrays = out.gpudata, scratch.gpudata, hue.gpudata, saturation.gpudata
        grid, block = (ceil(hue.size / tile_pixels(threads, loads)), 1), (threads, 1, 1)
        search.prepared_call(grid, block, *arrays, hue.size, hue.shape[1])

    return kernel
