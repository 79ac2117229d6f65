from functools import cache
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np

import kernelmatch as km

from .stack_median_launch import SPACE
from .stack_median_network import network_macros, register_slots

THREADS = 128


@km.implementation("stack_median", backend="pycuda")
def plain(device: km.Device) -> km.Kernel:
    """A SourceModule in which each thread finds one pixel's median by bisection."""
    from pycuda.compiler import SourceModule

    source = Path(__file__).with_name("stack_median_plain.cu").read_text()
    median = SourceModule(source).get_function("stack_median_plain")

    def kernel(out: Any, frames: Any) -> None:
        sizes = np.int32(frames.shape[0]), np.uint64(out.size)
        median(out, frames, *sizes, block=(THREADS, 1, 1), grid=(ceil(out.size / THREADS), 1))

    return kernel


@km.implementation("stack_median", backend="pycuda", tune=SPACE)
def tuned(device: km.Device, threads: int) -> km.Kernel:
    """A median network in registers for up to 128 frames, and a radix selection beyond."""
    from pycuda.compiler import SourceModule

    network = Path(__file__).with_name("stack_median_tuned.cu").read_text()
    radix = Path(__file__).with_name("stack_median_radix.cu").read_text()

    @cache
    def compiled(slots: int | None) -> Any:
        source = network_macros(slots) + network if slots else radix
        name = "stack_median_tuned" if slots else "stack_median_radix"
        module = SourceModule(source, options=[f"-DTHREADS={threads}"])
        return module.get_function(name).prepare("PPiN")

    def kernel(out: Any, frames: Any) -> None:
        median = compiled(register_slots(frames.shape[0]))
        arguments = out.gpudata, frames.gpudata, frames.shape[0], out.size
        median.prepared_call((ceil(out.size / threads), 1), (threads, 1, 1), *arguments)

    return kernel
