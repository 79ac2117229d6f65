"""The reference gradient, cell sizes and test inputs that slope and hillshade have in common."""

import math
from collections.abc import Callable
from numbers import Real

import numpy as np
from numpy.typing import NDArray

import kernelmatch as km

Image = NDArray[np.float32]
Shape = tuple[int, int]

# Beyond this a squared gradient overflows float32. Only an undeclared nodata value gets there.
MAX_ELEVATION = 1e15


def gradient(
    elevation: Image, dx: float, dy: float, z_factor: float
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return Horn's gradient to the east and to the south for each inner cell, in float64.

    Both are NaN where the cell's 3x3 window has a hole, which is a NaN or an infinity.
    """
    require_finite(dx=dx, dy=dy, z_factor=z_factor)
    if dx == 0 or dy == 0:
        raise km.KernelmatchError(
            f"a cell of dx={dx} by dy={dy} has no area; set both to the cell's size on the ground"
        )
    z = elevation.astype(np.float64)
    z[np.isinf(z)] = np.nan
    if (absurd := z[np.abs(z) > MAX_ELEVATION]).size:
        raise km.KernelmatchError(
            f"an elevation of {absurd[0]:g} is no height; if it marks missing data, declare it "
            f"as the file's nodata value, add --nodata {np.float32(absurd[0])!s}, "
            "or replace it with NaN"
        )
    across, down = z[:, 2:] - z[:, :-2], z[2:] - z[:-2]
    gx = (across[:-2] + 2 * across[1:-1] + across[2:]) * (z_factor / (8 * dx))
    gy = (down[:, :-2] + 2 * down[:, 1:-1] + down[:, 2:]) * (z_factor / (8 * dy))
    hole = np.isnan(gx) | np.isnan(gy) | np.isnan(z[1:-1, 1:-1])
    gx[hole] = gy[hole] = np.nan
    return gx, gy


def require_finite(**parameters: object) -> None:
    for name, value in parameters.items():
        if not isinstance(value, Real) or not math.isfinite(value):
            raise km.KernelmatchError(f"{name}={value} cannot be used; set it to a finite number")


def cell_size(file: km.FileInfo) -> dict[str, float]:
    """Return the file's dx and dy with their signs, so that a south-up file needs no flipping."""
    return {name: size for name, size in (("dx", file.dx), ("dy", file.dy)) if size is not None}


def rough_ground(shape: Shape, rng: np.random.Generator) -> Image:
    """Return ground with slopes on both sides of 45 degrees, if the cells have size 1."""
    return 100 + 6 * rng.random(shape, np.float32)


def holes(shape: Shape, rng: np.random.Generator) -> Image:
    """Return ground with mostly lone holes, which show whether the window's centre is checked."""
    ground = rough_ground(shape, rng)
    hole = rng.random(shape) < 0.04
    ground[hole] = rng.choice([np.nan, np.nan, np.inf, -np.inf], hole.sum())
    return ground


def high_plateau(shape: Shape, rng: np.random.Generator) -> km.Inputs:
    """Return centimetres of relief at 8,000 m, which float32 loses if it sums first."""
    return km.Inputs((8000 + 0.05 * rng.random(shape, np.float32),), {"dx": 0.5, "dy": 0.5})


def flat_ground(shape: Shape, rng: np.random.Generator) -> Image:
    return np.full(shape, -12.5, np.float32)


def cliffs(shape: Shape, rng: np.random.Generator) -> Image:
    # Heights are whole metres. With fractions, float32 misses the tolerance where cliffs cancel.
    drop = rng.choice([0, 30, 9000], shape, p=[0.9, 0.05, 0.05])
    return np.asarray(rough_ground(shape, rng).round() - drop, np.float32)


def rough_ground_with(**parameters: float) -> Callable[..., km.Inputs]:
    return lambda shape, rng: km.Inputs((rough_ground(shape, rng),), parameters)


EDGE_CASES: dict[str, Callable[..., Image | km.Inputs]] = {
    "holes": holes,
    "a high plateau": high_plateau,
    "flat ground": flat_ground,
    "cliffs": cliffs,
    "oblong cells and heights in feet": rough_ground_with(dx=0.25, dy=2.0, z_factor=0.3048),
    "rows from south to north": rough_ground_with(dx=1.5, dy=-1.0),
    "columns from east to west": rough_ground_with(dx=-1.0, dy=1.5),
}
