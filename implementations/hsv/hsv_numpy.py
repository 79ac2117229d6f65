"""The implementations of hsv in NumPy."""

from typing import Any

import numpy as np

import kernelmatch as km

from .hsv import HUE_FACTORS, SATURATION_FACTORS

CHUNK_PIXELS = 1 << 16


@km.implementation("hsv", backend="numpy")
def plain(device: km.Device) -> km.Kernel:
    """The formula on whole int32 planes."""

    def kernel(out: Any, rgb: Any, min_value: int) -> None:
        r, g, b = np.moveaxis(rgb.astype(np.int32), 2, 0)
        v = np.maximum(np.maximum(r, g), b)
        d = v - np.minimum(np.minimum(r, g), b)
        sixths = np.where(v == r, g - b, np.where(v == g, b - r + 2 * d, r - g + 4 * d))
        h = (sixths * HUE_FACTORS[d] + 2048) >> 12
        out[0] = np.where(h < 0, h + 180, h)
        out[1] = np.where(v < min_value, 0, (d * SATURATION_FACTORS[v] + 2048) >> 12)
        out[2] = v

    return kernel


@km.implementation("hsv", backend="numpy")
def tuned(device: km.Device) -> km.Kernel:
    """Two lookup tables, narrow integers, and chunks that stay in the cache."""
    # Hue depends only on red - green and green - blue, and saturation on value and spread.
    red_minus_green, green_minus_blue = np.ogrid[-255:256, -255:257]
    hues = hue_of(red_minus_green + green_minus_blue, green_minus_blue, 0).astype(np.uint8).ravel()
    saturations = ((np.arange(256) * SATURATION_FACTORS[:, None] + 2048) >> 12).astype(np.uint8)

    def kernel(out: Any, rgb: Any, min_value: int) -> None:
        planes, pixels = out.reshape(3, -1), rgb.reshape(-1, 3)
        for start in range(0, len(pixels), CHUNK_PIXELS):
            h, s, v = planes[:, start : start + CHUNK_PIXELS]
            r, g, b = pixels[start : start + CHUNK_PIXELS].T.copy()
            np.maximum(np.maximum(r, g), b, out=v)
            index = np.multiply(v, 256, dtype=np.uint16)
            index += v - np.minimum(np.minimum(r, g), b)
            # The indices are all in range; mode="raise" would copy through a buffer.
            saturations.take(index, out=s, mode="clip")
            if min_value:
                s *= v >= min_value
            index = (np.subtract(r, g, dtype=np.int32) + 255) * 512
            index += np.subtract(g, b, dtype=np.int16) + 255
            hues.take(index, out=h, mode="clip")

    return kernel


def hue_of(r: Any, g: Any, b: Any) -> Any:
    """Return the hue. It depends only on the channels' differences, so they may be negative."""
    v = np.maximum(np.maximum(r, g), b)
    d = v - np.minimum(np.minimum(r, g), b)
    sixths = np.where(v == r, g - b, np.where(v == g, b - r + 2 * d, r - g + 4 * d))
    return ((sixths * HUE_FACTORS.take(d, mode="clip") + 2048) >> 12) % 180
