"""The implementations of hillshade in Numba CUDA."""

import math
from functools import cache
from typing import Any

import numpy as np

import kernelmatch as km

from ..common.numba_intrinsics import flushing_rsqrt, vector_loader, vector_storer
from .hillshade_launch import SPACE, Strips, scales_and_sun, strips_for

# Bare literals would turn the arithmetic into float64.
ZERO, ONE, TWO = np.array([0, 1, 2], np.float32)
# The darkest shade is 1. The extra half makes a cast to an integer round to the nearest.
LEVELS, DARKEST = np.float32(254), np.float32(1.5)
NODATA, HOLE = np.uint8(0), np.float32(np.nan)
THREADS = 256


@km.implementation("hillshade", backend="numba-cuda")
def plain(device: km.Device) -> km.Kernel:
    """A cuda.jit kernel with one cell a thread."""
    from numba import cuda

    @cuda.jit
    def hillshade(
        out: Any, z: Any, scale_x: Any, scale_y: Any, east: Any, north: Any, up: Any
    ) -> None:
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
        light = (up - gx * east + gy * north) / math.sqrt(ONE + gx * gx + gy * gy)
        shade = np.uint8(DARKEST + LEVELS * max(light, ZERO))
        out[y, x] = shade if math.isfinite(gx + gy + e) else NODATA

    def kernel(out: Any, elevation: Any, **parameters: float) -> None:
        blocks = math.ceil(out.size / THREADS)
        hillshade[blocks, THREADS](out, elevation, *scales_and_sun(**parameters))

    return kernel


@km.implementation("hillshade", backend="numba-cuda", tune=SPACE)
def tuned(device: km.Device, threads: int, rows: int) -> km.Kernel:
    """A strip of cells a thread, with wide loads and stores written as intrinsics."""
    compiled = cache(strip_kernel)

    def kernel(out: Any, elevation: Any, **parameters: float) -> None:
        strips = strips_for(elevation.shape, threads, rows)
        launch = compiled(strips)[strips.grid(elevation.shape), threads]
        launch(out, elevation, *scales_and_sun(**parameters))

    return kernel


def strip_kernel(strips: Strips) -> Any:
    """Return a kernel that follows hillshade_tuned.cu, whose comments explain each step."""
    from numba import cuda

    rows, columns = strips.rows, strips.columns
    window = rows + 2, columns + 2
    load_heights = vector_loader("float32", columns)
    store_shades = vector_storer(f"uint{8 * columns}", 1)  # The shades are packed in one integer.
    rsqrt = flushing_rsqrt()

    # Indexing through `flat` skips the test for a negative index on every access.
    @cuda.jit(launch_bounds=(strips.threads, 1))
    def hillshade(
        out: Any, elevation: Any, scale_x: Any, scale_y: Any, east: Any, north: Any, up: Any
    ) -> None:
        height, width = elevation.shape
        x = columns * cuda.grid(1)
        strip = cuda.blockIdx.z * cuda.gridDim.y + cuda.blockIdx.y
        row_above = np.int32(strip * rows)
        rows_left = np.int32(height - 2 - row_above)
        if x >= width:
            return
        if row_above == 0:
            for column in range(columns):
                out.flat[x + column] = out.flat[out.size - width + x + column] = NODATA
        if rows_left < 1:
            return
        source = target = row_above * width + x

        # These loops have fixed lengths, so they unroll and the array lives in registers.
        z = cuda.local.array(window, np.float32)
        for r in range(rows + 2):
            heights = load_heights(elevation, source)
            for column in range(columns):
                z[r, column + 1] = heights[column]
            z[r, 0] = elevation.flat[source - 1] if x > 0 else HOLE
            z[r, columns + 1] = elevation.flat[source + columns] if x + columns < width else HOLE
            if r <= rows_left:  # A short strip reads its last row again.
                source += width
        for r in range(rows):
            shades = np.uint32(0)
            for k in range(columns):
                a, b, c = z[r, k], z[r, k + 1], z[r, k + 2]
                d, e, f = z[r + 1, k], z[r + 1, k + 1], z[r + 1, k + 2]
                g, h, i = z[r + 2, k], z[r + 2, k + 1], z[r + 2, k + 2]
                # The centre has no weight, but a hole there must show.
                gx = scale_x * ((c - a) + TWO * (f - d) + (i - g)) + ZERO * e
                gy = scale_y * ((g - a) + TWO * (h - b) + (i - c))
                light = (up - gx * east + gy * north) * rsqrt(ONE + gx * gx + gy * gy)
                shade = ZERO if math.isnan(light) else DARKEST + LEVELS * max(light, ZERO)
                shades = np.uint32(shades + (np.uint32(shade) << 8 * k))
            target += width
            if r < rows_left:
                store_shades(out, target, (shades,))

    return hillshade
