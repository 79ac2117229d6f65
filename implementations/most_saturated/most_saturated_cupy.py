"""The implementations of most_saturated in CuPy."""

from math import ceil
from pathlib import Path
from typing import Any

import numpy as np

import kernelmatch as km

from .most_saturated_launch import SPACE, compiler_options, tile_pixels


@km.implementation("most_saturated", backend="cupy")
def plain(device: km.Device) -> km.Kernel:
    """An ElementwiseKernel with one atomic maximum for each pixel."""
    import cupy

    # A key holds a saturation above an inverted index, so the highest key is the first maximum.
    search = cupy.ElementwiseKernel(
        "uint8 saturation",
        "raw uint64 best",
        "atomicMax(&best[0], (unsigned long long)saturation << 56 | ((1ull << 56) - 1 - i))",
        "most_saturated_search",
    )
    describe = cupy.ElementwiseKernel(
        "uint64 best, raw uint8 hue, int64 width",
        "raw int32 out",
        """
        long long place = ~best & ((1ull << 56) - 1);
        out[0] = hue[place], out[1] = best >> 56, out[2] = place / width, out[3] = place % width;
        """,
        "most_saturated_describe",
    )
    best = cupy.empty(1, np.uint64)

    def kernel(out: Any, hue: Any, saturation: Any) -> None:
        best.fill(0)
        search(saturation, best)
        describe(best, hue, np.int64(hue.shape[1]), out)

    return kernel


@km.implementation("most_saturated", backend="cupy", tune=SPACE)
def tuned(device: km.Device, threads: int, loads: int) -> km.Kernel:
    """One launch of a RawKernel with 16 pixels a load; the last block writes the answer."""
    import cupy

    source = Path(__file__).with_name("most_saturated_tuned.cu").read_text()
    search = cupy.RawKernel(
        source, "most_saturated_tuned", options=tuple(compiler_options(threads, loads))
    )
    scratch = cupy.zeros(2, np.uint64)

    def kernel(out: Any, hue: Any, saturation: Any) -> None:
        arguments = out, scratch, hue, saturation, np.uint64(hue.size), np.uint64(hue.shape[1])
        search((ceil(hue.size / tile_pixels(threads, loads)),), (threads,), arguments)

    return kernel


@km.implementation("most_saturated", backend="cupy")
def library(device: km.Device) -> km.Kernel:
    """cupy.argmax, and one small kernel that looks the pixel up without leaving the device."""
    import cupy

    look_up = cupy.ElementwiseKernel(
        "int64 place, raw uint8 hue, raw uint8 saturation, int64 width",
        "raw int32 out",
        """
        out[0] = hue[place], out[1] = saturation[place];
        out[2] = place / width, out[3] = place % width;
        """,
        "most_saturated_look_up",
    )

    def kernel(out: Any, hue: Any, saturation: Any) -> None:
        look_up(cupy.argmax(saturation), hue, saturation, np.int64(hue.shape[1]), out)

    return kernel
