"""The implementation of stack_median in Numba, on the CPU."""

from typing import Any

import numpy as np

import kernelmatch as km

from ..common.sorting_networks import (
    INFINITY_BITS,
    MAGNITUDE_BITS,
    flip_negative_bits,
    median_network,
)

TILE_PIXELS = 256


@km.implementation("stack_median", backend="numba-cpu")
def parallel(device: km.Device) -> km.Kernel:
    """Tiles in parallel, each put through a median network whose steps are SIMD loops."""
    import numba

    flip = numba.njit(flip_negative_bits)

    # The network is data here, so one compilation serves every number of frames.
    @numba.njit
    def median_of_tile(out: Any, frame_bits: Any, start: int, steps: Any) -> None:
        count, width = len(frame_bits), len(out)
        slots = count + count % 2
        # The last row holds the key of the infinity that fills each pixel's next missing value.
        tile = np.empty((slots + 1, width), np.int32)
        fill = tile[slots]
        for i in range(width):
            # An odd count leaves a spare slot, which takes the first fill.
            tile[count, i] = INFINITY_BITS
            fill[i] = ~INFINITY_BITS if count % 2 else INFINITY_BITS
        for frame in range(count):
            bits = frame_bits[frame, start : start + width]
            for i in range(width):
                missing = (bits[i] & MAGNITUDE_BITS) > INFINITY_BITS
                key, infinity = flip(bits[i]), fill[i]
                tile[frame, i] = infinity if missing else key
                fill[i] = infinity ^ -np.int32(missing)
        for step in range(len(steps)):
            low, high = tile[steps[step, 0]], tile[steps[step, 1]]
            for i in range(width):
                low[i], high[i] = min(low[i], high[i]), max(low[i], high[i])
        for i in range(width):
            lower = np.int32(flip(tile[slots // 2 - 1, i])).view(np.float32)
            upper = np.int32(flip(tile[slots // 2, i])).view(np.float32)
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
