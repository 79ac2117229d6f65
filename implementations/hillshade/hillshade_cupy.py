"""The implementations of hillshade in CuPy."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

import kernelmatch as km

from .hillshade_launch import SPACE, Strips, scales_and_sun, strips_for

# `i` is the index of the output cell, so the window's last corner is called k here.
PLAIN_BODY = """
    ptrdiff_t y = i / width, x = i % width;
    if (x == 0 || y == 0 || x == width - 1 || y == height - 1) {
        out = 0;
    } else {
        float a = z[i - width - 1], b = z[i - width], c = z[i - width + 1];
        float d = z[i - 1], e = z[i], f = z[i + 1];
        float g = z[i + width - 1], h = z[i + width], k = z[i + width + 1];
        float gx = scale_x * ((c - a) + 2 * (f - d) + (k - g));
        float gy = scale_y * ((g - a) + 2 * (h - b) + (k - c));
        float light = (up - gx * east + gy * north) / sqrtf(1 + gx * gx + gy * gy);
        out = isfinite(gx + gy + e) ? (unsigned char)roundf(1 + 254 * fmaxf(light, 0.0f)) : 0;
    }
"""


@km.implementation("hillshade", backend="cupy")
def plain(device: km.Device) -> km.Kernel:
    """An ElementwiseKernel that reads its neighbours from a raw array."""
    import cupy

    hillshade = cupy.ElementwiseKernel(
        "raw float32 z, int32 height, int32 width, float32 scale_x, float32 scale_y, "
        "float32 east, float32 north, float32 up",
        "uint8 out",
        PLAIN_BODY,
        "hillshade_plain",
    )

    def kernel(out: Any, elevation: Any, **parameters: float) -> None:
        hillshade(elevation, *map(np.int32, elevation.shape), *scales_and_sun(**parameters), out)

    return kernel


@km.implementation("hillshade", backend="cupy", tune=SPACE)
def tuned(device: km.Device, threads: int, rows: int) -> km.Kernel:
    """A RawKernel with a strip of cells a thread."""
    import cupy

    source = Path(__file__).with_name("hillshade_tuned.cu").read_text()

    @cache
    def compiled(strips: Strips) -> Any:
        return cupy.RawKernel(source, "hillshade_tuned", options=tuple(strips.compiler_options))

    def kernel(out: Any, elevation: Any, **parameters: float) -> None:
        strips = strips_for(elevation.shape, threads, rows)
        arguments = out, elevation, *map(np.int32, elevation.shape), *scales_and_sun(**parameters)
        compiled(strips)(strips.grid(elevation.shape), (threads,), arguments)

    return kernel


@km.implementation("hillshade", backend="cupy")
def fused(device: km.Device) -> km.Kernel:
    """cupy.fuse over nine shifted views, and two small fills for the border."""
    import cupy

    @cupy.fuse(kernel_name="hillshade_fused")
    def hillshade(inner: Any, *operands: Any) -> None:
        a, b, c, d, e, f, g, h, i, scale_x, scale_y, east, north, up = operands
        gx = scale_x * ((c - a) + 2 * (f - d) + (i - g))
        gy = scale_y * ((g - a) + 2 * (h - b) + (i - c))
        light = (up - gx * east + gy * north) / cupy.sqrt(1 + gx * gx + gy * gy)
        shade = cupy.rint(1 + 254 * cupy.maximum(light, 0))
        inner[...] = cupy.where(cupy.isfinite(gx + gy + e), shade, 0).astype(np.uint8)

    def kernel(out: Any, elevation: Any, **parameters: float) -> None:
        height, width = elevation.shape
        if min(height, width) < 3:
            out.fill(0)
            return
        out[:: height - 1].fill(0)
        out[:, :: width - 1].fill(0)
        shifts = slice(None, -2), slice(1, -1), slice(2, None)
        window = [elevation[rows, columns] for rows in shifts for columns in shifts]
        hillshade(out[1:-1, 1:-1], *window, *scales_and_sun(**parameters))

    return kernel
