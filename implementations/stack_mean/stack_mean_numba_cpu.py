"""The implementation of stack_mean in Numba, on the CPU."""

from typing import Any

import numpy as np

import kernelmatch as km

TILE_PIXELS = 2048


@km.implementation("stack_mean", backend="numba-cpu")
def parallel(device: km.Device) -> km.Kernel:
    """Tiles in parallel, each summed frame by frame in float64 so that reads run along memory."""
    import numba

    @numba.njit(error_model="numpy")  # 0 / 0 must give NaN, not raise.
    def mean_of_tile(out: Any, frames: Any, start: int) -> None:
        total, valid = np.zeros(out.size), np.zeros(out.size, np.int32)
        for frame in range(len(frames)):
            values = frames[frame, start : start + out.size]
            for i in range(out.size):
                present = not np.isnan(values[i])
                total[i] += values[i] if present else np.float32(0)
                valid[i] += present
        for i in range(out.size):
            out[i] = total[i] / valid[i]

    @numba.njit(parallel=True)
    def stack_mean(out: Any, frames: Any) -> None:
        for tile in numba.prange((out.size + TILE_PIXELS - 1) // TILE_PIXELS):
            start = tile * TILE_PIXELS
            mean_of_tile(out[start : start + TILE_PIXELS], frames, start)

    return lambda out, frames: stack_mean(out.ravel(), frames.reshape(len(frames), -1))
