"""The implementation of hillshade in Numba, on the CPU."""

import math
from typing import Any

import numpy as np

import kernelmatch as km

from .hillshade_launch import scales_and_sun

# Bare literals would turn the arithmetic into float64.
ZERO, ONE, TWO = np.array([0, 1, 2], np.float32)
# The darkest shade is 1. The extra half makes a cast to an integer round to the nearest.
LEVELS, DARKEST = np.float32(254), np.float32(1.5)


@km.implementation("hillshade", backend="numba-cpu")
def parallel(device: km.Device) -> km.Kernel:
    """A parallel loop over the rows."""
    import numba

    # Python's error model would test each divisor for zero, which stops vectorisation.
    @numba.njit(parallel=True, error_model="numpy", fastmath={"contract"})
    def hillshade(
        out: Any, elevation: Any, scale_x: Any, scale_y: Any, east: Any, north: Any, up: Any
    ) -> None:
        height, width = elevation.shape
        for y in numba.prange(1, height - 1):
            upper, middle, lower, row = elevation[y - 1], elevation[y], elevation[y + 1], out[y]
            for x in range(width - 2):
                a, b, c = upper[x], upper[x + 1], upper[x + 2]
                d, e, f = middle[x], middle[x + 1], middle[x + 2]
                g, h, i = lower[x], lower[x + 1], lower[x + 2]
                # The centre has no weight, but a hole there must show.
                gx = scale_x * ((c - a) + TWO * (f - d) + (i - g)) + ZERO * e
                gy = scale_y * ((g - a) + TWO * (h - b) + (i - c))
                light = (up - gx * east + gy * north) / math.sqrt(ONE + gx * gx + gy * gy)
                shade = ZERO if math.isnan(light) else DARKEST + LEVELS * max(light, ZERO)
                row[x + 1] = np.int32(shade)
            row[0] = row[-1] = 0

    def kernel(out: Any, elevation: Any, **parameters: float) -> None:
        hillshade(out, elevation, *scales_and_sun(**parameters))
        out[0] = out[-1] = 0

    return kernel
