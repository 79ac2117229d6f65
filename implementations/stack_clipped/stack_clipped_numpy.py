"""The implementations of stack_clipped in NumPy."""

import warnings
from typing import Any

import numpy as np

import kernelmatch as km

from ..common.sorting_networks import order_rows, sorting_network

CHUNK_PIXELS, CHUNK_VALUES = 1 << 13, 1 << 17
# In a longer stack most pixels have something to clip, so the network would settle few.
MAX_NETWORK_FRAMES = 128


def clipped_mean(pixels: Any, sigma: float, iterations: int) -> Any:
    """Return the clipped mean of each column. Sorting is several times faster than nanmedian."""
    low, high = np.empty((2, pixels.shape[1]))
    values = np.where(np.isfinite(pixels), pixels, np.nan)
    changing, unclipped = np.arange(pixels.shape[1]), values
    for _ in range(iterations):
        unclipped = np.sort(unclipped, axis=0)  # NaN goes last.
        valid = ~np.isnan(unclipped)
        count = valid.sum(axis=0)
        middle = np.take_along_axis(unclipped, np.stack([(count - 1) // 2, count // 2]), axis=0)
        median = middle.mean(axis=0, dtype=np.float64)
        reach = sigma * unclipped.std(axis=0, dtype=np.float64, where=valid)
        # Rounding must not clip the middle two, which a sigma of 1 or more always keeps.
        low[changing] = np.minimum(median - reach, middle[0])
        high[changing] = np.maximum(median + reach, middle[1])
        outside = (unclipped < low[changing]) | (unclipped > high[changing])
        unclipped[outside] = np.nan
        changed = outside.any(axis=0)
        changing, unclipped = changing[changed], unclipped[:, changed]
        if not changing.size:
            break
    # As in astropy, the last bounds may take back values that were clipped.
    return values.mean(axis=0, dtype=np.float64, where=(low <= values) & (values <= high))


@km.implementation("stack_clipped", backend="numpy")
def plain(device: km.Device) -> km.Kernel:
    """np.sort, std and mean along the stack; later rounds take only the pixels that changed."""

    def kernel(out: Any, frames: Any, sigma: float, iterations: int) -> None:
        # NumPy warns of each pixel that is NaN in every frame.
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            out.ravel()[:] = clipped_mean(frames.reshape(len(frames), -1), sigma, iterations)

    return kernel


def mean_if_unclipped(chunk: Any, steps: list[list[int]], sigma: float) -> Any:
    """Return each column's mean, or NaN if it has an outlier, a gap, or squares beyond float32."""
    count = len(chunk)
    spare, *rows = np.concatenate([chunk[:1], chunk])
    order_rows(rows, spare, steps)
    median = (rows[(count - 1) // 2] + rows[count // 2]) / 2
    deviations = chunk - median
    mean = deviations.mean(axis=0)
    variance = np.einsum("ij,ij->j", deviations, deviations) / count - mean * mean
    furthest = np.maximum(median - rows[0], rows[-1] - median)
    is_unclipped = (furthest <= sigma * np.sqrt(variance)) & (furthest < 1e15)
    is_unclipped &= (furthest > 1e-15) | (furthest == 0)
    return np.where(is_unclipped, median + mean, np.nan)


@km.implementation("stack_clipped", backend="numpy")
def tuned(device: km.Device) -> km.Kernel:
    """In cache-sized chunks: a sorting network settles most pixels, and the plain code the rest."""

    def kernel(out: Any, frames: Any, sigma: float, iterations: int) -> None:
        count = len(frames)
        out, frames = out.ravel(), frames.reshape(count, -1)
        out[:] = np.nan
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            if count <= MAX_NETWORK_FRAMES:
                steps = sorting_network(count).tolist()
                for start in range(0, out.size, CHUNK_PIXELS):
                    chunk = slice(start, start + CHUNK_PIXELS)
                    out[chunk] = mean_if_unclipped(frames[:, chunk], steps, sigma)
            rest, step = np.flatnonzero(np.isnan(out)), max(1, CHUNK_VALUES // count)
            for start in range(0, rest.size, step):
                pixels = rest[start : start + step]
                out[pixels] = clipped_mean(frames[:, pixels], sigma, iterations)

    return kernel


@km.implementation("stack_clipped", backend="numpy", name="astropy")
def with_astropy(device: km.Device) -> km.Kernel:
    """astropy.stats.sigma_clip and its masked mean, summed in float64 to keep the digits."""
    from astropy.stats import sigma_clip
    from astropy.utils.exceptions import AstropyUserWarning

    def kernel(out: Any, frames: Any, sigma: float, iterations: int) -> None:
        # Astropy warns if any value is NaN.
        with warnings.catch_warnings(action="ignore", category=AstropyUserWarning):
            kept = sigma_clip(frames, sigma, maxiters=iterations, axis=0)
        out[...] = kept.mean(axis=0, dtype=np.float64).filled(np.nan)

    return kernel
