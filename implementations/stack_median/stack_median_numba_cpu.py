from typing import Any

import numpy as np

import kernelmatch as km

from .stack_median_network import median_network

TILE_PIXELS = 256
HALF = np.float32(0.5)


@km.implementation("stack_median", backend="numba-cpu")
def parallel(device: km.Device) -> km.Kernel:
    """Tiles in parallel, each put through a median network whose steps are SIMD loops."""
    import numba

    # The network is data here, so one compilation serves every number of frames.
    @numba.njit
    def median_of_tile(out: Any, frames: Any, start: int, steps: Any) -> None:
        count, width = len(frames), len(out)
        slots = count + count % 2
        # The extra row holds the infinity that stands in for each pixel's next missing value.
        tile = np.empty((slots + 1, width), np.float32)
        fill = tile[slots]
        for i in range(width):
            tile[count, i] = np.inf  # An odd count leaves one slot spare, which takes a fill.
            fill[i] = -np.inf if count % 2 else np.inf
        for frame in range(count):
            values = frames[frame, start : start + width]
            for i in range(width):
                value, infinity = values[i], fill[i]
                tile[frame, i] = infinity if value != value else value
                fill[i] = -infinity if value != value else infinity
        for step in range(len(steps)):
            low, high = tile[steps[step, 0]], tile[steps[step, 1]]
            for i in range(width):
                a, b = low[i], high[i]
                low[i] = a if a < b else b
                high[i] = a if a > b else b
        for i in range(width):
            lower, upper = tile[slots // 2 - 1, i], tile[slots // 2, i]
            out[i] = lower if fill[i] < 0 else HALF * lower + HALF * upper

    @numba.njit(parallel=True)
    def stack_median(out: Any, frames: Any, steps: Any) -> None:
        for tile in numba.prange((out.size + TILE_PIXELS - 1) // TILE_PIXELS):
            start = tile * TILE_PIXELS
            median_of_tile(out[start : start + TILE_PIXELS], frames, start, steps)

    def kernel(out: Any, frames: Any) -> None:
        count = len(frames)
        stack_median(out.ravel(), frames.reshape(count, -1), median_network(count + count % 2))

    return kernel
