"""What the host works out for the hillshade kernels."""

from math import ceil, cos, radians, sin

import numpy as np

THREADS = 128
ROWS = 8  # As in hillshade_tuned.cu and hillshade_tuned.cl.
MOST_BLOCKS_IN_Y = 65535


def factors(
    dx: float, dy: float, z_factor: float, azimuth: float, altitude: float
) -> tuple[np.float32, ...]:
    """What turns Horn's sums into gradients (x, y), then the way to the sun (east, north, up)."""
    bearing, height = radians(azimuth), radians(altitude)
    sun = cos(height) * sin(bearing), cos(height) * cos(bearing), sin(height)
    return tuple(np.float32(each) for each in (z_factor / (8 * dx), z_factor / (8 * dy), *sun))


def strip_grid(shape: tuple[int, int], threads: int = THREADS) -> tuple[int, int, int]:
    """Blocks for the tuned kernels: columns along x, and strips along y, overflowing into z."""
    height, width = shape
    strips = max(1, ceil((height - 2) / ROWS))
    layers = ceil(strips / MOST_BLOCKS_IN_Y)
    return ceil(width / threads), ceil(strips / layers), layers
