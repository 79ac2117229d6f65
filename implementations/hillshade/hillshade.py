"""Defines hillshade: an elevation model lit by a distant sun, by Horn's method as in gdaldem."""

import math

import numpy as np
from numpy.typing import NDArray

import kernelmatch as km

from ..common.elevation_models import (
    EDGE_CASES,
    Image,
    cell_size,
    gradient,
    holes,
    require_finite,
    rough_ground,
    rough_ground_with,
)

NODATA = 0


@km.operation(
    inputs=rough_ground,
    atol=1,
    edge_cases={
        **EDGE_CASES,
        "holes in a width that four divides": lambda _, rng: holes((23, 1028), rng),
        "a low sun in the south-east": rough_ground_with(azimuth=110.0, altitude=8.0),
        "the sun overhead": rough_ground_with(azimuth=0.0, altitude=90.0),
    },
    datasets=["terrain"],
    halo=1,
    file_parameters=cell_size,
    nodata=NODATA,
)
def hillshade(
    elevation: Image,
    dx: float = 1.0,
    dy: float = 1.0,
    z_factor: float = 1.0,
    azimuth: float = 315.0,
    altitude: float = 45.0,
) -> NDArray[np.uint8]:
    """Shade from 1 to 255; 0 on the border and where the 3x3 window holds NaN or infinity.

    dx and dy are a cell's width and height, negative where columns run westward or rows northward,
    and z_factor turns elevations into their unit. The sun stands `azimuth` degrees clockwise from
    north and `altitude` degrees above the horizon.
    """
    require_finite(azimuth=azimuth, altitude=altitude)
    gx, gy = gradient(elevation, dx, dy, z_factor)
    bearing, height = math.radians(azimuth), math.radians(altitude)
    rise_to_sun = gx * math.sin(bearing) - gy * math.cos(bearing)
    light = (math.sin(height) - math.cos(height) * rise_to_sun) / np.sqrt(1 + gx * gx + gy * gy)
    shade = np.full(elevation.shape, NODATA, np.float64)
    shade[1:-1, 1:-1] = np.where(np.isnan(light), NODATA, 1 + 254 * np.maximum(light, 0))
    return np.floor(shade + 0.5).astype(np.uint8)
