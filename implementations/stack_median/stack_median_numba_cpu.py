from typing import Any

import numpy as np

import kernelmatch as km

from .stack_median_network import median_network

TILE_PIXELS = 256
MAGNITUDE, INFINITY = 0x7FFFFFFF, 0x7F800000  # As bits of a float32.


@km.implementation("stack_median", backend="numba-cpu")
def parallel(device: km.Device) -> km.Kernel:
    """Tiles in parallel, each put through a median network whose steps are SIMD loops."""
    import numba

    # The network runs on integer keys. With floats, LLVM turns each min and max into a masked
    # store, which is four times slower on AMD's Zen 3.
    @numba.njit
    def reordered(bits: Any) -> Any:
        """From a float's bits to an integer that sorts as the float does, or back again."""
        return np.int32(bits ^ ((bits >> 31) & MAGNITUDE))

    # The network is data here, so one compilation serves every number of frames.
    @numba.njit
    def median_of_tile(out: Any, frame_bits: Any, start: int, steps: Any) -> None:
        count, width = len(frame_bits), len(out)
        slots = count + count % 2
        # The last row holds the key of the infinity that fills each pixel's next missing value.
        tile = np.empty((slots + 1, width), np.int32)
        fill = tile[slots]
        for i in range(width):
            tile[count, i] = INFINITY  # An odd count leaves a spare slot, which takes the first.
            fill[i] = ~INFINITY if count % 2 else INFINITY
        for frame in range(count):
            bits = frame_bits[frame, start : start + width]
            for i in range(width):
                missing = (bits[i] & MAGNITUDE) > INFINITY
                key, infinity = reordered(bits[i]), fill[i]
                tile[frame, i] = infinity if missing else key
                fill[i] = infinity ^ -np.int32(missing)
        for step in range(len(steps)):
            low, high = tile[steps[step, 0]], tile[steps[step, 1]]
            for i in range(width):
                low[i], high[i] = min(low[i], high[i]), max(low[i], high[i])
        for i in range(width):
            lower = np.int32(reordered(tile[slots // 2 - 1, i])).view(np.float32)
            upper = np.int32(reordered(tile[slots // 2, i])).view(np.float32)
            out[i] = lower if fill[i] < 0 else 0.5 * lower + 0.5 * upper

    @numba.njit(parallel=True)
    def stack_median(out: Any, frame_bits: Any, steps: Any) -> None:
        for tile in numba.prange((out.size + TILE_PIXELS - 1) // TILE_PIXELS):
            start = tile * TILE_PIXELS
            median_of_tile(out[start : start + TILE_PIXELS], frame_bits, start, steps)

    def kernel(out: Any, frames: Any) -> None:
        count = len(frames)
        frame_bits = frames.reshape(count, -1).view(np.int32)
        stack_median(out.ravel(), frame_bits, median_network(count + count % 2))

    return kernel
