"""The implementations of stack_median in NumPy."""

import warnings
from typing import Any

import numpy as np

import kernelmatch as km

from ..common.sorting_networks import median_network, order_rows

CHUNK_PIXELS = 1 << 14


@km.implementation("stack_median", backend="numpy")
def plain(device: km.Device) -> km.Kernel:
    """np.nanmedian."""

    def kernel(out: Any, frames: Any) -> None:
        # NumPy warns of each pixel that is NaN in every frame.
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            np.nanmedian(frames, axis=0, out=out)

    return kernel


@km.implementation("stack_median", backend="numpy")
def network(device: km.Device) -> km.Kernel:
    """A median network of np.minimum and np.maximum calls, on chunks that stay in the cache."""

    def kernel(out: Any, frames: Any) -> None:
        count = len(frames)
        out, frames = out.ravel(), frames.reshape(count, -1)
        slots = count + count % 2
        steps = median_network(slots).tolist()
        scratch = np.empty((slots + 1, min(out.size, CHUNK_PIXELS)), np.float32)
        for start in range(0, out.size, CHUNK_PIXELS):
            chunk = frames[:, start : start + CHUNK_PIXELS]
            spare, *rows = scratch[:, : chunk.shape[1]]
            fill = np.full(chunk.shape[1], np.inf, np.float32)
            for slot, row in enumerate(rows):
                row[:] = chunk[slot] if slot < count else np.nan
                missing = np.isnan(row)
                if missing.any():
                    np.copyto(row, fill, where=missing)
                    np.negative(fill, out=fill, where=missing)
            order_rows(rows, spare, steps)
            lower, upper = rows[slots // 2 - 1], rows[slots // 2]
            out[start : start + CHUNK_PIXELS] = np.where(fill < 0, lower, lower / 2 + upper / 2)

    return kernel
