from typing import Any

import numpy as np

import kernelmatch as km

from .stack_clipped_network import sorting_network

TILE_PIXELS = 192
MAGNITUDE, INFINITY = 0x7FFFFFFF, 0x7F800000  # As bits of a float32.
# Float64 sums are trusted while the variance is at least this share of what went into them.
TRUSTED = 1e-8


@km.implementation("stack_clipped", backend="numba-cpu")
def parallel(device: km.Device) -> km.Kernel:
    """Tiles in parallel, summed and sorted by SIMD loops. Only pixels with outliers take more."""
    import numba

    jit = numba.njit(error_model="numpy", fastmath={"contract"})

    # The network runs on integer keys. With floats, LLVM turns each min and max into a masked
    # store, which is four times slower on AMD's Zen 3.
    @jit
    def reordered(bits: Any) -> Any:
        """From a float's bits to an integer that sorts as the float does, or back again."""
        return np.int32(bits ^ ((bits >> 31) & MAGNITUDE))

    @jit
    def value_of(key: Any) -> Any:
        return np.float64(np.int32(reordered(key)).view(np.float32))

    @jit
    def clip_pixel(
        keys: Any, i: int, total: float, squares: float, sigma: float, iterations: int
    ) -> Any:
        """Moves the two ends of a sorted column, and takes what they pass out of the sums."""
        valid = len(keys)
        while valid and keys[valid - 1, i] == INFINITY:
            valid -= 1
        first, last, origin, largest, left = 0, valid - 1, 0.0, squares, iterations
        while valid:
            n = last - first + 1
            lower = value_of(keys[(first + last) >> 1, i])
            upper = value_of(keys[(first + last + 1) >> 1, i])
            if keys[first, i] == keys[last, i]:
                return lower
            if not squares - total * total / n > TRUSTED * largest:
                origin, total, squares = lower, 0.0, 0.0
                for rank in range(first, last + 1):
                    deviation = value_of(keys[rank, i]) - origin
                    total, squares = total + deviation, squares + deviation * deviation
                largest = squares
            mean, median = total / n, (lower + upper) / 2
            if left == 0:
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
            left = 0 if start <= first and last <= end else left - 1
            for rank in range(first, start):
                deviation = value_of(keys[rank, i]) - origin
                total, squares = total - deviation, squares - deviation * deviation
            for rank in range(end + 1, last + 1):
                deviation = value_of(keys[rank, i]) - origin
                total, squares = total - deviation, squares - deviation * deviation
            if left == 0 and (start < first or last < end):
                # As in astropy, the last bounds take back values that were clipped. Sum afresh.
                first, last, largest = start, end, np.inf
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
            for i in range(width):  # Bit masks, since an `if` here also gives masked stores.
                finite = np.int32(-np.int32((bits[i] & MAGNITUDE) < INFINITY))
                keys[frame, i] = reordered(np.int32(bits[i] & finite | INFINITY & ~finite))
                value = np.float64(np.int32(bits[i] & finite).view(np.float32))
                total[i] += value
                squares[i] += value * value
        for step in range(len(steps)):
            low, high = keys[steps[step, 0]], keys[steps[step, 1]]
            for i in range(width):
                low[i], high[i] = min(low[i], high[i]), max(low[i], high[i])
        share = 1 / count
        for i in range(width):
            median = (value_of(keys[(count - 1) // 2, i]) + value_of(keys[count // 2, i])) / 2
            # Infinite where a value is missing.
            furthest = max(median - value_of(keys[0, i]), value_of(keys[count - 1, i]) - median)
            mean, mean_square = total[i] * share, squares[i] * share
            variance = mean_square - mean * mean
            is_sure = (variance > TRUSTED * mean_square) & (furthest**2 < sigma**2 * variance)
            out[i] = mean if is_sure else np.nan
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
