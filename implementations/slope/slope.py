"""Defines slope: how steep each cell of an elevation model is, by Horn's method as in gdaldem."""

import numpy as np

import kernelmatch as km

from ..common.elevation_models import EDGE_CASES, Image, cell_size, gradient, rough_ground


@km.operation(
    inputs=rough_ground,
    atol=0.001,
    edge_cases=EDGE_CASES,
    datasets=["terrain"],
    halo=1,
    file_parameters=cell_size,
)
def slope(elevation: Image, dx: float = 1.0, dy: float = 1.0, z_factor: float = 1.0) -> Image:
    """Steepness in degrees; NaN on the border and where the 3x3 window holds NaN or infinity.

    dx and dy are a cell's width and height, and z_factor turns elevations into their unit.
    """
    gx, gy = gradient(elevation, dx, dy, z_factor)
    degrees = np.full(elevation.shape, np.nan, np.float32)
    degrees[1:-1, 1:-1] = np.degrees(np.arctan(np.sqrt(gx * gx + gy * gy)))
    return degrees
