"""The implementations of histogram2d in PyCUDA."""

from math import ceil
from pathlib import Path
from typing import Any

import numpy as np

import kernelmatch as km

from .histogram2d_launch import SPACE, band_layout

THREADS = 256


@km.implementation("histogram2d", backend="pycuda")
def plain(device: km.Device) -> km.Kernel:
    """A SourceModule with one atomic addition to global memory for each pixel."""
    from pycuda.compiler import SourceModule

    source = Path(__file__).with_name("histogram2d_plain.cu").read_text()
    count = SourceModule(source).get_function("histogram2d_plain")

    def kernel(out: Any, hue: Any, saturation: Any) -> None:
        out.fill(np.uint32(0))
        grid = (ceil(hue.size / THREADS), 1)
        count(out, hue, saturation, np.uint64(hue.size), block=(THREADS, 1, 1), grid=grid)

    return kernel


@km.implementation("histogram2d", backend="pycuda", tune=SPACE)
def tuned(device: km.Device, threads: int, bands: int | str, spare_bins: int) -> km.Kernel:
    """One prepared launch with bins in shared memory and 16 pixels a load."""
    from pycuda import driver, gpuarray
    from pycuda.compiler import SourceModule

    layout = band_layout(device, threads, bands, spare_bins)
    block, shared = (layout.threads, 1, 1), layout.shared_bytes
    source = Path(__file__).with_name("histogram2d_tuned.cu").read_text()
    module = SourceModule(source, options=layout.compiler_options)
    count = module.get_function("histogram2d_tuned").prepare("PPPPNI")
    count.set_attribute(driver.function_attribute.MAX_DYNAMIC_SHARED_SIZE_BYTES, shared)
    gate = gpuarray.to_gpu(np.zeros(1, np.uint32))

    def kernel(out: Any, hue: Any, saturation: Any) -> None:
        grid, slice_loads = layout.grid_and_slice(hue.size)
        arrays = out.gpudata, gate.gpudata, hue.gpudata, saturation.gpudata
        count.prepared_call(grid, block, *arrays, hue.size, slice_loads, shared_size=shared)

    return kernel
