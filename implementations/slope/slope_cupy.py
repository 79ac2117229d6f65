"""The implementations of slope in CuPy."""

from pathlib import Path
from typing import Any

import numpy as np

import kernelmatch as km

from ..common.launch import strip_grid
from .slope_launch import SPACE, compiler_options, gradient_scales

# `i` is the index of the output cell, so the window's last corner is called k here.
PLAIN_BODY = """
    ptrdiff_t y = i / width, x = i % width;
    if (x == 0 || y == 0 || x == width - 1 || y == height - 1) {
        out = nanf("");
    } else {
        float a = z[i - width - 1], b = z[i - width], c = z[i - width + 1];
        float d = z[i - 1], e = z[i], f = z[i + 1];
        float g = z[i + width - 1], h = z[i + width], k = z[i + width + 1];
        float gx = scale_x * ((c - a) + 2 * (f - d) + (k - g));
        float gy = scale_y * ((g - a) + 2 * (h - b) + (k - c));
        out = isfinite(gx + gy + e) ? atanf(hypotf(gx, gy)) * 57.29578f : nanf("");
    }
"""


@km.implementation("slope", backend="cupy")
def plain(device: km.Device) -> km.Kernel:
    """An ElementwiseKernel that reads its neighbours from a raw array."""
    import cupy

    slope = cupy.ElementwiseKernel(
        "raw float32 z, int32 height, int32 width, float32 scale_x, float32 scale_y",
        "float32 out",
        PLAIN_BODY,
        "slope_plain",
    )

    def kernel(out: Any, elevation: Any, **parameters: float) -> None:
        slope(elevation, *map(np.int32, elevation.shape), *gradient_scales(**parameters), out)

    return kernel


@km.implementation("slope", backend="cupy", tune=SPACE)
def tuned(device: km.Device, threads: int, rows: int) -> km.Kernel:
    """A RawKernel with a strip of rows a thread and a polynomial arctangent."""
    import cupy

    source = Path(__file__).with_name("slope_tuned.cu").read_text()
    slope = cupy.RawKernel(source, "slope_tuned", options=tuple(compiler_options(rows)))

    def kernel(out: Any, elevation: Any, **parameters: float) -> None:
        arguments = out, elevation, *map(np.int32, elevation.shape), *gradient_scales(**parameters)
        slope(strip_grid(elevation.shape, threads, rows), (threads,), arguments)

    return kernel


@km.implementation("slope", backend="cupy")
def fused(device: km.Device) -> km.Kernel:
    """cupy.fuse over nine shifted views, and two small fills for the border."""
    import cupy

    @cupy.fuse(kernel_name="slope_fused")
    def slope(inner: Any, *operands: Any) -> None:
        a, b, c, d, e, f, g, h, i, scale_x, scale_y = operands
        gx = scale_x * ((c - a) + 2 * (f - d) + (i - g))
        gy = scale_y * ((g - a) + 2 * (h - b) + (i - c))
        degrees = cupy.degrees(cupy.arctan(cupy.hypot(gx, gy)))
        inner[...] = degrees + 0 * (gx + gy + e)  # A hole in the window makes this NaN.

    def kernel(out: Any, elevation: Any, **parameters: float) -> None:
        height, width = elevation.shape
        if min(height, width) < 3:
            out.fill(np.nan)
            return
        out[:: height - 1].fill(np.nan)
        out[:, :: width - 1].fill(np.nan)
        shifts = slice(None, -2), slice(1, -1), slice(2, None)
        window = [elevation[rows, columns] for rows in shifts for columns in shifts]
        slope(out[1:-1, 1:-1], *window, *gradient_scales(**parameters))

    return kernel
