import math
from typing import Any

import numpy as np

import kernelmatch as km

from .hillshade_launch import ROWS, THREADS, factors, strip_grid

# Bare literals would turn the arithmetic into float64.
ZERO, ONE, TWO = np.array([0, 1, 2], np.float32)
LEVELS, DARKEST = np.float32(254), np.float32(1.5)  # Shade 1, and a half so that casts round.
NODATA = np.uint8(0)
WINDOW_ROWS = ROWS + 2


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
        hillshade[math.ceil(out.size / 256), 256](out, elevation, *factors(**parameters))

    return kernel


@km.implementation("hillshade", backend="numba-cuda")
def tuned(device: km.Device) -> km.Kernel:
    """Eight rows a thread, all loaded before any is used."""
    from numba import cuda
    from numba.cuda import libdevice

    # Indexing through `flat` skips the test for a negative index on every access.
    @cuda.jit
    def hillshade(
        out: Any, elevation: Any, scale_x: Any, scale_y: Any, east: Any, north: Any, up: Any
    ) -> None:
        height, width = elevation.shape
        x = cuda.grid(1)
        strip = cuda.blockIdx.z * cuda.gridDim.y + cuda.blockIdx.y
        above = np.int32(strip * ROWS)  # The row above the strip.
        rows = np.int32(height - 2 - above)  # The inner rows that remain below it.
        if x >= width:
            return
        if above == 0:
            out.flat[x] = out.flat[out.size - width + x] = NODATA
        if rows < 1:
            return
        source = target = above * width + x
        if x == 0 or x == width - 1:
            for _ in range(min(int(rows), ROWS)):
                target += width
                out.flat[target] = NODATA
            return

        # These loops have fixed lengths, so they unroll and the array lives in registers.
        z = cuda.local.array((WINDOW_ROWS, 3), np.float32)
        for r in range(WINDOW_ROWS):
            for column in range(3):
                z[r, column] = elevation.flat[source + column - 1]
            if r <= rows:  # A short strip reads its last row again.
                source += width
        for r in range(ROWS):
            if r < rows:
                target += width
                a, b, c = z[r, 0], z[r, 1], z[r, 2]
                d, e, f = z[r + 1, 0], z[r + 1, 1], z[r + 1, 2]
                g, h, i = z[r + 2, 0], z[r + 2, 1], z[r + 2, 2]
                # The centre has no weight, but a hole there must show.
                gx = scale_x * ((c - a) + TWO * (f - d) + (i - g)) + ZERO * e
                gy = scale_y * ((g - a) + TWO * (h - b) + (i - c))
                light = (up - gx * east + gy * north) * libdevice.rsqrtf(ONE + gx * gx + gy * gy)
                shade = ZERO if math.isnan(light) else DARKEST + LEVELS * max(light, ZERO)
                out.flat[target] = np.uint8(shade)

    def kernel(out: Any, elevation: Any, **parameters: float) -> None:
        hillshade[strip_grid(elevation.shape), THREADS](out, elevation, *factors(**parameters))

    return kernel
