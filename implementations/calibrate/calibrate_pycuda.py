"""The implementations of calibrate in PyCUDA."""

from math import ceil
from pathlib import Path
from typing import Any

import numpy as np

import kernelmatch as km

from ..common.launch import ANY_BLOCK_SIZE

THREADS = 256


@km.implementation("calibrate", backend="pycuda")
def plain(device: km.Device) -> km.Kernel:
    """A SourceModule with one pixel a thread."""
    from pycuda.compiler import SourceModule

    source = Path(__file__).with_name("calibrate_plain.cu").read_text()
    calibrate = SourceModule(source).get_function("calibrate_plain")

    def kernel(out: Any, *inputs: Any, dark_scale: float, flat_mean: float) -> None:
        numbers = np.float32(dark_scale), np.float32(flat_mean), np.uint64(out.size)
        calibrate(out, *inputs, *numbers, block=(THREADS, 1, 1), grid=(ceil(out.size / THREADS), 1))

    return kernel


@km.implementation("calibrate", backend="pycuda", tune=ANY_BLOCK_SIZE)
def tuned(device: km.Device, threads: int) -> km.Kernel:
    """Four pixels a thread, and a prepared call."""
    from pycuda.compiler import SourceModule

    source = Path(__file__).with_name("calibrate_tuned.cu").read_text()
    calibrate = SourceModule(source).get_function("calibrate_tuned").prepare("PPPPPffN")

    def kernel(out: Any, *inputs: Any, dark_scale: float, flat_mean: float) -> None:
        grid = ceil(out.size / (4 * threads)), 1
        pointers = (array.gpudata for array in (out, *inputs))
        calibrate.prepared_call(grid, (threads, 1, 1), *pointers, dark_scale, flat_mean, out.size)

    return kernel
