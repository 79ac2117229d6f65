"""The implementations of hsv in CuPy."""

from math import ceil
from pathlib import Path
from typing import Any

import numpy as np

import kernelmatch as km

from .hsv_launch import SPACE


@km.implementation("hsv", backend="cupy")
def plain(device: km.Device) -> km.Kernel:
    """An ElementwiseKernel from the three channels to the three planes."""
    import cupy

    hsv = cupy.ElementwiseKernel(
        "uint8 red, uint8 green, uint8 blue, int32 min_value",
        "uint8 hue, uint8 saturation, uint8 value",
        """
        int r = red, g = green, b = blue;
        int v = max(r, max(g, b)), d = v - min(r, min(g, b));
        int sixths = v == r ? g - b : v == g ? b - r + 2 * d : r - g + 4 * d;
        int h = d ? (sixths * __float2int_rn(30 * 4096.0f / d) + 2048) >> 12 : 0;
        int s = d ? (d * __float2int_rn(255 * 4096.0f / v) + 2048) >> 12 : 0;
        hue = h < 0 ? h + 180 : h;
        saturation = v < min_value ? 0 : s;
        value = v;
        """,
        "hsv_plain",
    )

    def kernel(out: Any, rgb: Any, min_value: int) -> None:
        hsv(rgb[..., 0], rgb[..., 1], rgb[..., 2], np.int32(min_value), out[0], out[1], out[2])

    return kernel


@km.implementation("hsv", backend="cupy", tune=SPACE)
def tuned(device: km.Device, threads: int) -> km.Kernel:
    """A RawKernel with sixteen pixels a thread, tables in shared memory, and aligned stores."""
    import cupy

    source = Path(__file__).with_name("hsv_tuned.cu").read_text()
    hsv = cupy.RawKernel(source, "hsv_tuned", options=(f"-DTHREADS={threads}",))

    def kernel(out: Any, rgb: Any, min_value: int) -> None:
        n = rgb.size // 3
        hsv((ceil(n / (16 * threads)),), (threads,), (out, rgb, np.uint64(n), np.int32(min_value)))

    return kernel
