"""The implementations of log10 in CuPy."""

from math import ceil
from pathlib import Path
from typing import Any

import numpy as np

import kernelmatch as km

from ..common.launch import ANY_BLOCK_SIZE


@km.implementation("log10", backend="cupy")
def plain(device: km.Device) -> km.Kernel:
    """An ElementwiseKernel."""
    import cupy

    log10 = cupy.ElementwiseKernel("float32 x", "float32 out", "out = log10f(x)", "log10_plain")
    return lambda out, image: log10(image, out)


@km.implementation("log10", backend="cupy", tune=ANY_BLOCK_SIZE)
def tuned(device: km.Device, threads: int) -> km.Kernel:
    """A raw kernel with four pixels a thread."""
    source = Path(__file__).with_name("log10_tuned.cu").read_text()
    log10 = km.cupy_module(source).get_function("log10_tuned")

    def kernel(out: Any, image: Any) -> None:
        blocks = ceil(image.size / (4 * threads))
        log10((blocks,), (threads,), (out, image, np.uint64(image.size)))

    return kernel


@km.implementation("log10", backend="cupy")
def library(device: km.Device) -> km.Kernel:
    """cupy.log10 into an existing array."""
    import cupy

    return lambda out, image: cupy.log10(image, out=out)
