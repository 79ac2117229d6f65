"""The implementations of log10 in PyCUDA."""

from math import ceil
from pathlib import Path
from typing import Any

import numpy as np

import kernelmatch as km

from ..common.launch import ANY_BLOCK_SIZE

THREADS = 256


@km.implementation("log10", backend="pycuda")
def plain(device: km.Device) -> km.Kernel:
    """A SourceModule with one pixel a thread."""
    from pycuda.compiler import SourceModule

    source = Path(__file__).with_name("log10_plain.cu").read_text()
    log10 = SourceModule(source).get_function("log10_plain")

    def kernel(out: Any, image: Any) -> None:
        blocks = ceil(image.size / THREADS)
        log10(out, image, np.uint64(image.size), block=(THREADS, 1, 1), grid=(blocks, 1))

    return kernel


@km.implementation("log10", backend="pycuda", tune=ANY_BLOCK_SIZE)
def tuned(device: km.Device, threads: int) -> km.Kernel:
    """Four pixels a thread, and a prepared call."""
    from pycuda.compiler import SourceModule

    source = Path(__file__).with_name("log10_tuned.cu").read_text()
    log10 = SourceModule(source).get_function("log10_tuned").prepare("PPN")

    def kernel(out: Any, image: Any) -> None:
        blocks = ceil(image.size / (4 * threads))
        log10.prepared_call((blocks, 1), (threads, 1, 1), out.gpudata, image.gpudata, image.size)

    return kernel
