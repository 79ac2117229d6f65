"""What the host works out for the hillshade kernels."""

from dataclasses import dataclass
from math import ceil, cos, radians, sin

import numpy as np

SPACE = {"threads": [128, 64, 256], "rows": [4, 2, 6, 8]}
"""The threads in a block, and the rows in a thread's strip. The first of each is the default."""
MOST_BLOCKS_IN_Y = 65535


def factors(
    dx: float, dy: float, z_factor: float, azimuth: float, altitude: float
) -> tuple[np.float32, ...]:
    """What turns Horn's sums into gradients (x, y), then the way to the sun (east, north, up)."""
    bearing, height = radians(azimuth), radians(altitude)
    sun = cos(height) * sin(bearing), cos(height) * cos(bearing), sin(height)
    return tuple(np.float32(each) for each in (z_factor / (8 * dx), z_factor / (8 * dy), *sun))


@dataclass(frozen=True)
class Strips:
    """How a tuned kernel divides the image: each thread has `rows` by `columns` cells."""

    threads: int
    rows: int
    columns: int

    @property
    def options(self) -> tuple[str, ...]:
        """For a CUDA or OpenCL compiler."""
        return f"-DTHREADS={self.threads}", f"-DROWS={self.rows}", f"-DCOLUMNS={self.columns}"

    def grid(self, shape: tuple[int, int]) -> tuple[int, int, int]:
        """Blocks: columns along x, and strips along y, overflowing into z."""
        height, width = shape
        strips = max(1, ceil((height - 2) / self.rows))
        layers = ceil(strips / MOST_BLOCKS_IN_Y)
        return ceil(width / (self.columns * self.threads)), ceil(strips / layers), layers


def strips_for(shape: tuple[int, int], threads: int, rows: int) -> Strips:
    """Four columns take one load and one store, but only where every row is aligned for them.

    A single column gets a longer strip, for more bytes in flight.
    """
    return Strips(threads, rows, 4) if shape[1] % 4 == 0 else Strips(threads, rows + 2, 1)
