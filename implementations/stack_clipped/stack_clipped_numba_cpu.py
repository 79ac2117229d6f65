"""The implementation of stack_clipped in Numba, on the CPU."""

from typing import Any

import numpy as np

import kernelmatch as km

from ..common.sorting_networks import (
    INFINITY_BITS,
    MAGNITUDE_BITS,
    flip_negative_bits,
    sorting_network,
)

TILE_PIXELS = 192
# Float64 sums are trusted while the variance is at least this share of what went into them.
MIN_VARIANCE_RATIO = 1e-8


@km.implementation("stack_clipped", backend="numba-cpu")
def parallel(device: km.Device) -> km.Kernel:
    """Tiles in parallel, summed and sorted by SIMD loops. Only pixels with outliers take more."""
    import numba

    jit = numba.njit(error_model="numpy", fastmath={"contract"})
    flip = jit(flip_negative_bits)

    @jit
    def value_of(key: Any) -> Any:
        return np.float64(np.int32(flip(key)).view(np.float32))

    @jit
    def clip_pixel(
        keys: Any, i: int, total: float, squares: float, sigma: float, iterations: int
    ) -> Any:
        """Return the clipped mean of sorted column `i`, taking clipped values out of its sums."""
        valid = len(keys)
        while valid and keys[valid - 1, i] == INFINITY_BITS:
            valid -= 1
        first, last, rounds_left = 0, valid - 1, iterations
        origin, initial_squares = 0.0, squares
        while valid:
            n = last - first + 1
            lower = value_of(keys[(first + last) >> 1, i])
            upper = value_of(keys[(first + last + 1) >> 1, i])
            if keys[first, i] == keys[last, i]:
                return lower
            if not squares - total * total / n > MIN_VARIANCE_RATIO * initial_squares:
                origin, total, squares = lower, 0.0, 0.0
                for rank in range(first, last + 1):
                    deviation = value_of(keys[rank, i]) - origin
                    total, squares = total + deviation, squares + deviation * deviation
                initial_squares = squares
            mean, median = total / n, (lower + upper) / 2
            if rounds_left == 0:
                return origin + mean
            # The middle two stop the searches: a sigma of 1 or more keeps them.
            reach = sigma * np.sqrt(squares / n - mean * mean)
            low, high = min(median - reach, lower), max(median + reach, upper)
            start, end = 0, valid - 1
            while value_of(keys[start, i]) < low:
                start += 1
            while value_of(keys[end, i]) > high:
                end -= 1
            if start == first and end == last:
                return origin + mean
            rounds_left = 0 if start <= first and last <= end else rounds_left - 1
            for rank in range(first, start):
                deviation = value_of(keys[rank, i]) - origin
                total, squares = total - deviation, squares - deviation * deviation
            for rank in range(end + 1, last + 1):
                deviation = value_of(keys[rank, i]) - origin
                total, squares = total - deviation, squares - deviation * deviation
            if rounds_left == 0 and (start < first or last < end):
                # As in astropy, the last bounds take back values that were clipped. Sum afresh.
                first, last, initial_squares = start, end, np.inf
            else:
                first, last = max(first, start), min(last, end)
        return np.nan

    # The network is data here, so one compilation serves every number of frames.
    @jit
    def clip_tile(
        out: Any, frame_bits: Any, start: int, steps: Any, sigma: float, iterations: int
    ) -> None:
        count, width = len(frame_bits), len(out)
        keys = np.empty((count, width), np.int32)
        total, squares = np.zeros(width), np.zeros(width)
        for frame in range(count):
            bits = frame_bits[frame, start : start + width]
            for i in range(width):
                # An `if` in place of this bit mask would compile to slow masked stores.
                finite = np.int32(-np.int32((bits[i] & MAGNITUDE_BITS) < INFINITY_BITS))
                keys[frame, i] = flip(np.int32(bits[i] & finite | INFINITY_BITS & ~finite))
                value = np.float64(np.int32(bits[i] & finite).view(np.float32))
                total[i] += value
                squares[i] += value * value
        for step in range(len(steps)):
            low, high = keys[steps[step, 0]], keys[steps[step, 1]]
            for i in range(width):
                low[i], high[i] = min(low[i], high[i]), max(low[i], high[i])
        inverse_count = 1 / count
        for i in range(width):
            median = (value_of(keys[(count - 1) // 2, i]) + value_of(keys[count // 2, i])) / 2
            # This is infinite if a value is missing.
            furthest = max(median - value_of(keys[0, i]), value_of(keys[count - 1, i]) - median)
            mean, mean_square = total[i] * inverse_count, squares[i] * inverse_count
            variance = mean_square - mean * mean
            is_unclipped = (variance > MIN_VARIANCE_RATIO * mean_square) & (
                furthest**2 < sigma**2 * variance
            )
            out[i] = mean if is_unclipped else np.nan
        for i in range(width):
            if np.isnan(out[i]):
                out[i] = clip_pixel(keys, i, total[i], squares[i], sigma, iterations)

    @numba.njit(parallel=True)
    def stack_clipped(out: Any, frame_bits: Any, steps: Any, sigma: float, iterations: int) -> None:
        for tile in numba.prange((out.size + TILE_PIXELS - 1) // TILE_PIXELS):
            start = tile * TILE_PIXELS
            clip_tile(out[start : start + TILE_PIXELS], frame_bits, start, steps, sigma, iterations)

    def kernel(out: Any, frames: Any, sigma: float, iterations: int) -> None:
        frame_bits = frames.reshape(len(frames), -1).view(np.int32)
        steps = sorting_network(len(frames))
        stack_clipped(out.ravel(), frame_bits, steps, float(sigma), int(iterations))

    return kernel
