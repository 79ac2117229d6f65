"""The implementations of slope in Numba CUDA."""

import math
from typing import Any

import numpy as np

import kernelmatch as km

from ..common.launch import strip_grid
from .slope_launch import ATAN_DEGREES, SPACE, gradient_scales

# Bare literals would turn the arithmetic into float64.
ZERO, TINY, ONE, TWO, RIGHT_ANGLE = np.array([0, 1e-30, 1, 2, 90], np.float32)
C0, C1, C2, C3, C4, C5, C6 = ATAN_DEGREES
DEGREES_PER_RADIAN, NODATA = np.float32(180 / np.pi), np.float32(np.nan)
THREADS = 256


@km.implementation("slope", backend="numba-cuda")
def plain(device: km.Device) -> km.Kernel:
    """A cuda.jit kernel with one cell a thread."""
    from numba import cuda

    @cuda.jit
    def slope(out: Any, z: Any, scale_x: Any, scale_y: Any) -> None:
        height, width = z.shape
        cell = cuda.grid(1)
        y, x = cell // width, cell % width
        if y >= height:
            return
        if x == 0 or y == 0 or x == width - 1 or y == height - 1:
            out[y, x] = NODATA
            return
        a, b, c = z[y - 1, x - 1], z[y - 1, x], z[y - 1, x + 1]
        d, e, f = z[y, x - 1], z[y, x], z[y, x + 1]
        g, h, i = z[y + 1, x - 1], z[y + 1, x], z[y + 1, x + 1]
        gx = scale_x * ((c - a) + TWO * (f - d) + (i - g))
        gy = scale_y * ((g - a) + TWO * (h - b) + (i - c))
        degrees = math.atan(math.hypot(gx, gy)) * DEGREES_PER_RADIAN
        out[y, x] = degrees if math.isfinite(gx + gy + e) else NODATA

    def kernel(out: Any, elevation: Any, **parameters: float) -> None:
        slope[math.ceil(out.size / THREADS), THREADS](
            out, elevation, *gradient_scales(**parameters)
        )

    return kernel


@km.implementation("slope", backend="numba-cuda", tune=SPACE)
def tuned(device: km.Device, threads: int, rows: int) -> km.Kernel:
    """A strip of rows a thread, all loaded before any is used, and a polynomial arctangent."""
    from numba import cuda
    from numba.cuda import libdevice

    window_rows = rows + 2

    @cuda.jit(device=True)
    def degrees_from_squared_tangent(squared: Any) -> Any:
        cotangent = libdevice.rsqrtf(max(squared, TINY))
        tangent = squared * cotangent  # This is NaN unless `squared` is finite.
        t = cotangent if tangent > ONE else tangent
        u = t * t
        angle = t * (C0 + u * (C1 + u * (C2 + u * (C3 + u * (C4 + u * (C5 + u * C6))))))
        return RIGHT_ANGLE - angle if tangent > ONE else angle

    # Indexing through `flat` skips the test for a negative index on every access.
    @cuda.jit
    def slope(out: Any, elevation: Any, scale_x: Any, scale_y: Any) -> None:
        height, width = elevation.shape
        x = cuda.grid(1)
        strip = cuda.blockIdx.z * cuda.gridDim.y + cuda.blockIdx.y
        row_above = np.int32(strip * rows)
        rows_left = np.int32(height - 2 - row_above)
        if x >= width:
            return
        if row_above == 0:
            out.flat[x] = out.flat[out.size - width + x] = NODATA
        if rows_left < 1:
            return
        source = target = row_above * width + x
        if x == 0 or x == width - 1:
            for _ in range(min(int(rows_left), rows)):
                target += width
                out.flat[target] = NODATA
            return

        # These loops have fixed lengths, so they unroll and the array lives in registers.
        z = cuda.local.array((window_rows, 3), np.float32)
        for r in range(window_rows):
            for column in range(3):
                z[r, column] = elevation.flat[source + column - 1]
            if r <= rows_left:  # A short strip reads its last row again.
                source += width
        for r in range(rows):
            if r < rows_left:
                target += width
                a, b, c = z[r, 0], z[r, 1], z[r, 2]
                d, e, f = z[r + 1, 0], z[r + 1, 1], z[r + 1, 2]
                g, h, i = z[r + 2, 0], z[r + 2, 1], z[r + 2, 2]
                # The centre has no weight, but a hole there must show.
                gx = scale_x * ((c - a) + TWO * (f - d) + (i - g)) + ZERO * e
                gy = scale_y * ((g - a) + TWO * (h - b) + (i - c))
                out.flat[target] = degrees_from_squared_tangent(gx * gx + gy * gy)

    def kernel(out: Any, elevation: Any, **parameters: float) -> None:
        grid = strip_grid(elevation.shape, threads, rows)
        slope[grid, threads](out, elevation, *gradient_scales(**parameters))

    return kernel
