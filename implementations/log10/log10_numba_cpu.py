"""The implementations of log10 in Numba, on the CPU."""

import math
from typing import Any

import numpy as np

import kernelmatch as km

BITS_OF_ROOT_HALF = 0x3F3504F3  # This is sqrt(1/2) as a float32.
LOG10_OF_2, LOG10_OF_E = math.log10(2), math.log10(math.e)


@km.implementation("log10", backend="numba-cpu")
def parallel(device: km.Device) -> km.Kernel:
    """A parallel loop over the pixels."""
    import numba

    @numba.njit(parallel=True)
    def log10(out: Any, image: Any) -> None:
        for i in numba.prange(image.size):
            out[i] = np.log10(image[i])

    return lambda out, image: log10(out.ravel(), image.ravel())


@km.implementation("log10", backend="numba-cpu")
def vectorised(device: km.Device) -> km.Kernel:
    """A series written out, which the compiler turns into SIMD as it cannot a call to log10."""
    import numba

    f32, i32 = np.float32, np.int32

    @numba.njit(parallel=True, error_model="numpy", fastmath={"contract"})
    def log10(out: Any, image: Any) -> None:
        for i in numba.prange(image.size):
            x = image[i]
            subnormal = x < f32(2.0**-126)
            bits = f32(x * f32(2.0**23) if subnormal else x).view(np.int32)
            # x = m * 2**exponent, with m from sqrt(1/2) to sqrt(2).
            exponent = i32(i32(bits - BITS_OF_ROOT_HALF) >> 23)
            m = i32(bits - i32(exponent << 23)).view(np.float32)
            twos = f32(exponent) - (f32(23) if subnormal else f32(0))
            # ln(m) = 2 (s + s**3 / 3 + s**5 / 5 + ...), and s is at most 0.172.
            s = (m - f32(1)) / (m + f32(1))
            z = s * s
            tail = z * (f32(1 / 3) + z * (f32(1 / 5) + z * (f32(1 / 7) + z * f32(1 / 9))))
            result = twos * f32(LOG10_OF_2) + (s + s * tail) * f32(2 * LOG10_OF_E)
            special = f32(-np.inf) if x == 0 else (x if x > 0 else f32(np.nan))
            out[i] = result if (x > 0) & (x < f32(np.inf)) else special

    return lambda out, image: log10(out.ravel(), image.ravel())
