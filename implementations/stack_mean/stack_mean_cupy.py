"""The implementations of stack_mean in CuPy."""

from math import ceil
from pathlib import Path
from typing import Any

import numpy as np

import kernelmatch as km

from ..common.launch import ANY_BLOCK_SIZE


@km.implementation("stack_mean", backend="cupy")
def plain(device: km.Device) -> km.Kernel:
    """An ElementwiseKernel that makes a compensated sum of each pixel."""
    import cupy

    mean = cupy.ElementwiseKernel(
        "raw float32 frames, int32 count",
        "float32 out",
        """
        float sum = 0, lost = 0;  // `lost` collects the rounding errors (Knuth's two-sum).
        int valid = 0;
        for (ptrdiff_t frame = 0; frame < count; ++frame) {
            float value = frames[frame * _ind.size() + i];
            if (!isnan(value)) {
                float next = sum + value, added = next - sum;
                lost += (sum - (next - added)) + (value - added);
                sum = next;
                ++valid;
            }
        }
        out = (isinf(sum) ? sum : sum + lost) / valid;
        """,
        "stack_mean_plain",
    )
    return lambda out, frames: mean(frames, np.int32(len(frames)), out)


@km.implementation("stack_mean", backend="cupy", tune=ANY_BLOCK_SIZE)
def tuned(device: km.Device, threads: int) -> km.Kernel:
    """A raw kernel with eight frames in flight at a time."""
    source = Path(__file__).with_name("stack_mean_tuned.cu").read_text()
    mean = km.cupy_module(source).get_function("stack_mean_tuned")

    def kernel(out: Any, frames: Any) -> None:
        sizes = np.int32(len(frames)), np.uint64(out.size)
        mean((ceil(out.size / threads),), (threads,), (out, frames, *sizes))

    return kernel


@km.implementation("stack_mean", backend="cupy")
def library(device: km.Device) -> km.Kernel:
    """cupy.nanmean in float64, then a cast; slower than a float32 mean, which loses digits."""
    import cupy

    def kernel(out: Any, frames: Any) -> None:
        # Given out=, CuPy would sum in that array's type, whatever dtype= says.
        out[...] = cupy.nanmean(frames, axis=0, dtype=np.float64)

    return kernel
