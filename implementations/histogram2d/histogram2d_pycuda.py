from math import ceil
from pathlib import Path
from typing import Any

import numpy as np

import kernelmatch as km

from .histogram2d_bands import fewest_bands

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


@km.implementation("histogram2d", backend="pycuda")
def tuned(device: km.Device) -> km.Kernel:
    """Bins in shared memory, 16 pixels a load, and a prepared call."""
    from pycuda import driver
    from pycuda.compiler import SourceModule

    bands = fewest_bands(device)
    source = Path(__file__).with_name("histogram2d_tuned.cu").read_text()
    module = SourceModule(source, options=list(bands.options))
    count = module.get_function("histogram2d_tuned").prepare("PPPN")
    count.set_attribute(driver.function_attribute.MAX_DYNAMIC_SHARED_SIZE_BYTES, bands.shared_bytes)

    def kernel(out: Any, hue: Any, saturation: Any) -> None:
        driver.memset_d32_async(out.ptr, 0, out.size)
        grid, block = (bands.count, bands.slices(hue.size)), (bands.threads, 1, 1)
        arguments = out.gpudata, hue.gpudata, saturation.gpudata, hue.size
        count.prepared_call(grid, block, *arguments, shared_size=bands.shared_bytes)

    return kernel
