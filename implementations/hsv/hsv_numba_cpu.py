from typing import Any

import kernelmatch as km

from .hsv import HUE_FACTORS, SATURATION_FACTORS
from .hsv_pixel import pixel_to_hsv


@km.implementation("hsv", backend="numba-cpu")
def parallel(device: km.Device) -> km.Kernel:
    """A parallel loop over the pixels."""
    import numba

    convert = numba.njit(pixel_to_hsv)

    @numba.njit(parallel=True)
    def hsv(hue: Any, saturation: Any, value: Any, rgb: Any, min_value: int) -> None:
        for i in numba.prange(hue.size):
            r, g, b = rgb[i, 0], rgb[i, 1], rgb[i, 2]
            h, s, v = convert(r, g, b, HUE_FACTORS, SATURATION_FACTORS)
            hue[i], saturation[i], value[i] = h, 0 if v < min_value else s, v

    return lambda out, rgb, min_value: hsv(*out.reshape(3, -1), rgb.reshape(-1, 3), min_value)
