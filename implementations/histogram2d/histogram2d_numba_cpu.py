"""The implementation of histogram2d in Numba, on the CPU."""

from typing import Any

import numpy as np

import kernelmatch as km

from .histogram2d import HUES, SATURATIONS

# Clearing and adding up one more table costs about as much as counting this many pixels.
MIN_PIXELS_PER_THREAD = 1 << 16


@km.implementation("histogram2d", backend="numba-cpu")
def parallel(device: km.Device) -> km.Kernel:
    """Each core counts into its own table, and the tables are added up."""
    import numba

    @numba.njit(parallel=True)
    def histogram2d(out: Any, hue: Any, saturation: Any, tables: Any) -> None:
        parts = len(tables)
        for part in numba.prange(parts):
            start, stop = hue.size * part // parts, hue.size * (part + 1) // parts
            table, hues, saturations = tables[part], hue[start:stop], saturation[start:stop]
            table.fill(0)
            for i in range(hues.size):
                table[hues[i], saturations[i]] += 1
        for row in numba.prange(HUES):
            for column in range(SATURATIONS):
                out[row, column] = 0
            for part in range(parts):
                for column in range(SATURATIONS):
                    out[row, column] += tables[part, row, column]

    # A row for every byte value spares the loop a test for hues of 180 and more.
    tables = np.empty((device.multiprocessors, 256, SATURATIONS), np.uint32)

    def kernel(out: Any, hue: Any, saturation: Any) -> None:
        parts = max(1, hue.size // MIN_PIXELS_PER_THREAD)
        histogram2d(out, hue.ravel(), saturation.ravel(), tables[:parts])

    return kernel
