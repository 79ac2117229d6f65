"""The implementation of hsv in Numba, on the CPU."""

from typing import Any

import kernelmatch as km

from .hsv import HUE_FACTORS, SATURATION_FACTORS
from .hsv_pixel import pixel_to_hsv


@km.implementation("hsv", backend="numba-cpu")
def parallel(device: km.Device) -> km.Kernel:
    """A parallel loop over the rows."""
    import numba

    convert = numba.njit(pixel_to_hsv)

    # Flat rows make the stride between pixels a constant for the compiler.
    @numba.njit
    def convert_row(hue: Any, saturation: Any, value: Any, rgb: Any, min_value: int) -> None:
        for i in range(hue.size):
            r, g, b = rgb[3 * i], rgb[3 * i + 1], rgb[3 * i + 2]
            h, s, v = convert(r, g, b, HUE_FACTORS, SATURATION_FACTORS)
            hue[i], saturation[i], value[i] = h, 0 if v < min_value else s, v

    @numba.njit(parallel=True)
    def hsv(out: Any, rows: Any, min_value: int) -> None:
        for y in numba.prange(len(rows)):
            convert_row(out[0, y], out[1, y], out[2, y], rows[y], min_value)

    return lambda out, rgb, min_value: hsv(out, rgb.reshape(len(rgb), -1), min_value)
