"""Defines hsv: OpenCV's 8-bit colour conversion, bit for bit, with a plane for each channel."""

import numpy as np
from numpy.typing import NDArray

import kernelmatch as km

Bytes = NDArray[np.uint8]


def reciprocal_table(scale: int) -> NDArray[np.int32]:
    """Return `scale / i` for each byte value i, with 12 bits of fraction, and 0 for i = 0."""
    return np.append(0, np.rint(scale * 4096 / np.arange(1, 256))).astype(np.int32)


# Dividing exactly, or in floating point, would give another result for 2 to 3% of all colours.
HUE_FACTORS, SATURATION_FACTORS = reciprocal_table(30), reciprocal_table(255)


def any_colour(shape: tuple[int, int], rng: np.random.Generator) -> Bytes:
    return rng.integers(0, 256, (*shape, 3), np.uint8)


def equal_channels(shape: tuple[int, int], rng: np.random.Generator) -> Bytes:
    return rng.choice(np.array([0, 1, 127, 128, 254, 255], np.uint8), (*shape, 3))


def reds(shape: tuple[int, int], rng: np.random.Generator) -> Bytes:
    """Return hues on both sides of 0, where rounding decides between 179 and 0. 180 is wrong."""
    return rng.integers((128, 0, 0), (256, 8, 8), (*shape, 3)).astype(np.uint8)


def dark_with_a_threshold(shape: tuple[int, int], rng: np.random.Generator) -> km.Inputs:
    return km.Inputs((rng.integers(0, 32, (*shape, 3), np.uint8),), {"min_value": 24})


def highest_threshold(shape: tuple[int, int], rng: np.random.Generator) -> km.Inputs:
    return km.Inputs((equal_channels(shape, rng),), {"min_value": 255})


@km.operation(
    inputs=any_colour,
    edge_cases={
        "black, white, greys and equal channels": equal_channels,
        "reds around hue 0": reds,
        "dark pixels and min_value=24": dark_with_a_threshold,
        "min_value=255": highest_threshold,
    },
    datasets=["photo"],
    reference_size=(2095, 3143),
    by_rows=True,
)
def hsv(rgb: Bytes, min_value: int = 0) -> Bytes:
    """Planes of hue (0 to 179), saturation and value; no saturation where value < min_value."""
    if min_value not in range(256):
        raise km.KernelmatchError(
            f"min_value={min_value} is not an 8-bit value; give a whole number from 0 to 255"
        )
    red, green, blue = (rgb[..., channel].astype(np.int32) for channel in range(3))
    value = np.maximum(np.maximum(red, green), blue)
    spread = value - np.minimum(np.minimum(red, green), blue)
    sixths = np.select(
        [value == red, value == green],
        [green - blue, blue - red + 2 * spread],
        red - green + 4 * spread,
    )
    hue = (sixths * HUE_FACTORS[spread] + 2048) >> 12
    saturation = (spread * SATURATION_FACTORS[value] + 2048) >> 12
    hue[hue < 0] += 180
    saturation[value < min_value] = 0
    return np.array([hue, saturation, value], np.uint8)
