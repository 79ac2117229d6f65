"""Converts one pixel to HSV, in code that Numba compiles for the CPU or for CUDA."""

from typing import Any

from numpy import int32, uint32


def pixel_to_hsv(
    r: Any, g: Any, b: Any, hue_factors: Any, saturation_factors: Any
) -> tuple[Any, Any, Any]:
    # Numba widens every integer result to 64 bits, and checks signed indices for wraparound.
    r, g, b = int32(r), int32(g), int32(b)
    v = max(r, g, b)
    d = int32(v - min(r, g, b))
    sixths = int32(b - r + 2 * d) if v == g else int32(r - g + 4 * d)
    sixths = int32(g - b) if v == r else sixths
    h = int32(int32(sixths * hue_factors[uint32(d)] + 2048) >> 12)
    s = int32(int32(d * saturation_factors[uint32(v)] + 2048) >> 12)
    return int32(h + 180) if h < 0 else h, s, v
