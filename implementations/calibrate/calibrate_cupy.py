"""The implementations of calibrate in CuPy."""

from math import ceil
from pathlib import Path
from typing import Any

import numpy as np

import kernelmatch as km

from ..common.launch import ANY_BLOCK_SIZE


@km.implementation("calibrate", backend="cupy")
def plain(device: km.Device) -> km.Kernel:
    """An ElementwiseKernel."""
    import cupy

    calibrate = cupy.ElementwiseKernel(
        "float32 light, float32 bias, float32 dark, float32 flat, float32 scale, float32 mean",
        "float32 out",
        "out = (light - bias - scale * dark) / (flat / mean)",
        "calibrate_plain",
    )

    def kernel(out: Any, *inputs: Any, dark_scale: float, flat_mean: float) -> None:
        calibrate(*inputs, np.float32(dark_scale), np.float32(flat_mean), out)

    return kernel


@km.implementation("calibrate", backend="cupy", tune=ANY_BLOCK_SIZE)
def tuned(device: km.Device, threads: int) -> km.Kernel:
    """A raw kernel with four pixels a thread."""
    source = Path(__file__).with_name("calibrate_tuned.cu").read_text()
    calibrate = km.cupy_module(source).get_function("calibrate_tuned")

    def kernel(out: Any, *inputs: Any, dark_scale: float, flat_mean: float) -> None:
        numbers = np.float32(dark_scale), np.float32(flat_mean), np.uint64(out.size)
        calibrate((ceil(out.size / (4 * threads)),), (threads,), (out, *inputs, *numbers))

    return kernel


@km.implementation("calibrate", backend="cupy")
def fused(device: km.Device) -> km.Kernel:
    """The NumPy expression, made into one kernel by cupy.fuse."""
    import cupy

    @cupy.fuse(kernel_name="calibrate_fused")
    def calibrate(
        out: Any, raw: Any, bias: Any, dark: Any, flat: Any, scale: Any, mean: Any
    ) -> None:
        out[...] = (raw - bias - scale * dark) / (flat / mean)

    def kernel(*arrays: Any, dark_scale: float, flat_mean: float) -> None:
        calibrate(*arrays, np.float32(dark_scale), np.float32(flat_mean))

    return kernel
