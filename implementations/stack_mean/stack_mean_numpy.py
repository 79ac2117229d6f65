"""The implementations of stack_mean in NumPy."""

import warnings
from typing import Any

import numpy as np

import kernelmatch as km

CHUNK_PIXELS = 1 << 13


@km.implementation("stack_mean", backend="numpy")
def plain(device: km.Device) -> km.Kernel:
    """np.nanmean with a float64 sum; it copies the whole stack."""

    def kernel(out: Any, frames: Any) -> None:
        # NumPy warns of each pixel that is NaN in every frame.
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            out[...] = np.nanmean(frames, axis=0, dtype=np.float64)

    return kernel


@km.implementation("stack_mean", backend="numpy")
def chunked(device: km.Device) -> km.Kernel:
    """An ordinary float64 mean of cache-sized chunks, done again only for pixels that meet NaN."""

    def kernel(out: Any, frames: Any) -> None:
        out, frames = out.ravel(), frames.reshape(len(frames), -1)
        for start in range(0, out.size, CHUNK_PIXELS):
            chunk = frames[:, start : start + CHUNK_PIXELS]
            mean = chunk.mean(axis=0, dtype=np.float64)
            with_nan = np.flatnonzero(np.isnan(mean))
            if with_nan.size:
                values = chunk[:, with_nan]
                valid = np.count_nonzero(~np.isnan(values), axis=0)
                mean[with_nan] = np.nansum(values, axis=0, dtype=np.float64) / valid
            out[start : start + CHUNK_PIXELS] = mean

    return kernel
