"""The implementations of hsv in PyCUDA."""

from math import ceil
from pathlib import Path
from typing import Any

import numpy as np

import kernelmatch as km

from .hsv_launch import SPACE

THREADS = 256


@km.implementation("hsv", backend="pycuda")
def plain(device: km.Device) -> km.Kernel:
    """A SourceModule with one pixel a thread."""
    from pycuda.compiler import SourceModule

    source = Path(__file__).with_name("hsv_plain.cu").read_text()
    hsv = SourceModule(source).get_function("hsv_plain")

    def kernel(out: Any, rgb: Any, min_value: int) -> None:
        n = rgb.size // 3
        grid = (ceil(n / THREADS), 1)
        hsv(out, rgb, np.uint64(n), np.int32(min_value), block=(THREADS, 1, 1), grid=grid)

    return kernel


@km.implementation("hsv", backend="pycuda", tune=SPACE)
def tuned(device: km.Device, threads: int) -> km.Kernel:
    """Sixteen pixels a thread, tables in shared memory, aligned stores, and a prepared call."""
    from pycuda.compiler import SourceModule

    source = Path(__file__).with_name("hsv_tuned.cu").read_text()
    module = SourceModule(source, options=[f"-DTHREADS={threads}"])
    hsv = module.get_function("hsv_tuned").prepare("PPNi")

    def kernel(out: Any, rgb: Any, min_value: int) -> None:
        n = rgb.size // 3
        grid = (ceil(n / (16 * threads)), 1)
        hsv.prepared_call(grid, (threads, 1, 1), out.gpudata, rgb.gpudata, n, min_value)

    return kernel
