"""The tuning space, scalar arguments and launch shapes of the hillshade kernels."""

from dataclasses import dataclass
from math import cos, radians, sin

import numpy as np

from ..common.launch import define_options, strip_grid

# Each thread computes a strip of `rows` rows. The first values are the defaults.
SPACE = {"threads": [128, 64, 256], "rows": [4, 2, 6, 8]}


def scales_and_sun(
    dx: float, dy: float, z_factor: float, azimuth: float, altitude: float
) -> tuple[np.float32, ...]:
    """Return (scale_x, scale_y, east, north, up).

    The scales turn Horn's weighted sums into gradients. The rest is the unit vector to the sun.
    """
    bearing, height = radians(azimuth), radians(altitude)
    sun = cos(height) * sin(bearing), cos(height) * cos(bearing), sin(height)
    return tuple(np.float32(value) for value in (z_factor / (8 * dx), z_factor / (8 * dy), *sun))


@dataclass(frozen=True)
class Strips:
    """A tuned kernel gives each thread a strip of `rows` by `columns` cells."""

    threads: int
    rows: int
    columns: int

    @property
    def compiler_options(self) -> list[str]:
        return define_options(THREADS=self.threads, ROWS=self.rows, COLUMNS=self.columns)

    def grid(self, shape: tuple[int, int]) -> tuple[int, int, int]:
        return strip_grid(shape, self.columns * self.threads, self.rows)


def strips_for(shape: tuple[int, int], threads: int, rows: int) -> Strips:
    """Return strips of four columns if every row is aligned for one load and one store of them.

    Otherwise a strip has one column, and is longer so that more bytes are in flight.
    """
    return Strips(threads, rows, 4) if shape[1] % 4 == 0 else Strips(threads, rows + 2, 1)
