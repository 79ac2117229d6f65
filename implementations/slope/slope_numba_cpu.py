"""The implementation of slope in Numba, on the CPU."""

import math
from typing import Any

import numpy as np

import kernelmatch as km

from .slope_launch import ATAN_DEGREES, gradient_scales

# Bare literals would turn the arithmetic into float64.
ZERO, TINY, ONE, TWO, RIGHT_ANGLE = np.array([0, 1e-30, 1, 2, 90], np.float32)
C0, C1, C2, C3, C4, C5, C6 = ATAN_DEGREES


@km.implementation("slope", backend="numba-cpu")
def parallel(device: km.Device) -> km.Kernel:
    """A parallel loop over the rows, with a polynomial arctangent so that it vectorises."""
    import numba

    @numba.njit(inline="always")
    def degrees_from_squared_tangent(squared: Any) -> Any:
        cotangent = ONE / math.sqrt(max(squared, TINY))
        tangent = squared * cotangent  # This is NaN unless `squared` is finite.
        t = cotangent if tangent > ONE else tangent
        u = t * t
        angle = t * (C0 + u * (C1 + u * (C2 + u * (C3 + u * (C4 + u * (C5 + u * C6))))))
        return RIGHT_ANGLE - angle if tangent > ONE else angle

    # Python's error model would test each divisor for zero, which stops vectorisation.
    @numba.njit(parallel=True, error_model="numpy", fastmath={"contract"})
    def slope(out: Any, elevation: Any, scale_x: Any, scale_y: Any) -> None:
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
                row[x + 1] = degrees_from_squared_tangent(gx * gx + gy * gy)
            row[0] = row[-1] = np.nan

    def kernel(out: Any, elevation: Any, **parameters: float) -> None:
        slope(out, elevation, *gradient_scales(**parameters))
        out[0] = out[-1] = np.nan

    return kernel
