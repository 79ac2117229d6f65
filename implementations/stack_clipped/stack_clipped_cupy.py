from functools import cache
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np

import kernelmatch as km

from .stack_clipped_network import SPACE, network_macros, register_slots, threads_that_fit


@km.implementation("stack_clipped", backend="cupy")
def plain(device: km.Device) -> km.Kernel:
    """An ElementwiseKernel that clips each pixel, finding medians by bisection."""
    import cupy

    clip = cupy.ElementwiseKernel(
        "raw float32 frames, int32 count, float32 sigma, int32 iterations",
        "float32 out",
        "out = clipped_mean(&frames[i], count, _ind.size(), sigma, iterations)",
        "stack_clipped_elementwise",
        preamble=Path(__file__).with_name("stack_clipped_plain.cu").read_text(),
    )

    def kernel(out: Any, frames: Any, sigma: float, iterations: int) -> None:
        clip(frames, np.int32(len(frames)), np.float32(sigma), np.int32(iterations), out)

    return kernel


@km.implementation("stack_clipped", backend="cupy", tune=SPACE)
def tuned(device: km.Device, threads: int) -> km.Kernel:
    """Raw kernels: a sorting network in registers for up to 128 frames, and bisection beyond."""
    network = Path(__file__).with_name("stack_clipped_tuned.cu").read_text()
    bisection = Path(__file__).with_name("stack_clipped_plain.cu").read_text()

    @cache
    def compiled(slots: int | None) -> tuple[Any, int]:
        block = threads_that_fit(slots, threads)
        source = network_macros(slots, block) + network if slots else bisection
        name = "stack_clipped_tuned" if slots else "stack_clipped_plain"
        return km.cupy_module(source).get_function(name), block

    def kernel(out: Any, frames: Any, sigma: float, iterations: int) -> None:
        clip, block = compiled(register_slots(len(frames)))
        sizes = np.int32(len(frames)), np.uint64(out.size)
        arguments = out, frames, *sizes, np.float32(sigma), np.int32(iterations)
        clip((ceil(out.size / block),), (block,), arguments)

    return kernel
