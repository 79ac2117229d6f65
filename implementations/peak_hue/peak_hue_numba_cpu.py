"""The implementation of peak_hue in Numba, on the CPU."""

from typing import Any

import kernelmatch as km


@km.implementation("peak_hue", backend="numba-cpu")
def serial(device: km.Device) -> km.Kernel:
    """From the highest saturation down to the first in use. Starting threads would take longer."""
    import numba

    @numba.njit
    def peak_hue(out: Any, histogram: Any) -> None:
        for saturation in range(histogram.shape[1] - 1, -1, -1):
            peak, count = 0, histogram[0, saturation]
            for hue in range(1, len(histogram)):
                if histogram[hue, saturation] > count:
                    peak, count = hue, histogram[hue, saturation]
            if count or saturation == 0:
                out[0], out[1], out[2] = peak, saturation, min(count, 2**31 - 1)
                return

    return lambda out, histogram: peak_hue(out, histogram)
