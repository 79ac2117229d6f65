"""How large a raster's cells are on the ground, which is not always what its grid says."""

from __future__ import annotations

import math
import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from kernelmatch.formats.gdal import confined
from kernelmatch.formats.source import Source

METRES_PER_DEGREE = 111_319.49
LARGEST_LIKELY_DEGREES = 0.01
TOLERATED = 0.02
FEET, METRES = re.compile(r"(?i)f[eo]{2}t|\bft"), re.compile(r"(?i)^(m|met(re|er)s?)$")
ELLIPSOID = re.compile(r'(?:SPHEROID|ELLIPSOID)\["[^"]*",([\d.]+),([\d.]+)')
REPROJECT = "reproject it to a local CRS such as UTM with gdalwarp, or work on smaller parts"


@dataclass(frozen=True)
class Cells:
    dx: float | None = None
    dy: float | None = None
    note: str = ""
    problem: str = ""


def measure_cells(raster: Any) -> Cells:
    transform, crs = raster.transform, raster.crs
    dx, dy = transform.a, -transform.e
    if abs(transform.b) > 1e-9 * abs(dx) or abs(transform.d) > 1e-9 * abs(dy):
        return Cells(problem="is a rotated grid; make it north-up first, with gdalwarp")
    west, south, east, north = raster.bounds
    on_globe = max(abs(south), abs(north)) <= 90.5 and max(abs(west), abs(east)) <= 360.5
    guessed = not crs and on_globe and max(abs(dx), abs(dy)) < LARGEST_LIKELY_DEGREES
    remarks = []
    if guessed or (crs and crs.is_geographic):
        if not on_globe:
            return Cells(problem="says degrees but lies off the globe; correct its CRS")
        degrees = math.degrees(crs.units_factor[1]) if crs else 1.0
        latitude = degrees * (north + south) / 2
        metres = degrees * _metres_per_degree(crs)
        edges = [degrees * (north - dy / 2), degrees * (south + dy / 2)]
        widths = {at: dx * metres * math.cos(math.radians(at)) for at in (*edges, latitude)}
        dx, dy = widths[latitude], dy * metres
        cells = "it has no CRS and its cells look like" if guessed else "cells are in"
        remarks.append(
            f"{cells} degrees; taken as {abs(dx):.4g} by {abs(dy):.4g} m "
            f"at latitude {latitude:.4g}, with heights in metres"
        )
        if (error := max(abs(widths[at] / dx - 1) for at in edges)) > TOLERATED:
            values = " and ".join(f"dx={widths[at]:.4g} at latitude {at:.4g}" for at in edges)
            remarks.append(
                f"it spans so much latitude that east-west slopes are wrong by up to {error:.0%} "
                f"({values}); {REPROJECT}"
            )
    elif crs and crs.is_projected and crs.linear_units_factor[1] != 1:
        remarks.append(f"cells are in {crs.linear_units}; heights are taken in the same unit")
    if crs:
        remarks.append(_mixed_units(crs, raster.units[0] or ""))
    return Cells(dx, dy, "; ".join(filter(None, remarks)))


def _metres_per_degree(crs: Any) -> float:
    """The Earth's ellipsoids differ too little to matter; those of Mars or the Moon do not."""
    found = ELLIPSOID.search(crs.to_wkt()) if crs else None
    metres = math.radians(float(found[1])) if found else METRES_PER_DEGREE
    return METRES_PER_DEGREE if math.isclose(metres, METRES_PER_DEGREE, rel_tol=0.01) else metres


def _mixed_units(crs: Any, heights: str) -> str:
    """GDAL gives a band the unit of a vertical CRS, if it has none of its own."""
    cells = crs.linear_units if crs.is_projected else "metre"
    if FEET.search(heights) and METRES.search(cells):
        return f"its heights are in {heights}, which needs z_factor=0.3048"
    if METRES.search(heights) and FEET.search(cells):
        return f"its heights are in {heights}, which needs z_factor=3.28084"
    return ""


def scale_warning(source: Source) -> str:
    """For a projection that stretches the ground. It asks PROJ, so it is made only on demand."""
    grid, dx, dy = source.grid, source.info.dx, source.info.dy
    if grid is None or dx is None or dy is None or not (grid.crs and grid.crs.is_projected):
        return ""
    height, width = source.size
    places = product((height / 2, 0, height - 1), (width / 2, 0, width - 1))
    measured = [_ground_size(grid.crs, grid.transform, row, column) for row, column in places]
    if not (sizes := [each for each in measured if each]):
        return "its CRS cannot place it on the ground, so its scale is not checked; check the CRS"
    error = float(np.abs(np.divide(sizes, np.abs([dx, dy])) - 1).max())
    if error <= TOLERATED:
        return ""
    x, y = np.copysign(sizes[0], [dx, dy])
    warning = (
        f"its CRS stretches the ground, so slopes are wrong by up to {error:.0%}; "
        f"set dx={x:.5g} dy={y:.5g}, a cell's true size at the centre"
    )
    if (spread := float(np.abs(np.divide(sizes, sizes[0]) - 1).max())) > TOLERATED:
        warning += f"; the edges are then still {spread:.0%} off, unless you {REPROJECT}"
    return warning


def _ground_size(crs: Any, transform: Any, row: float, column: float) -> tuple[float, ...]:
    """A cell's width and height in the CRS's unit; empty where it lies off the globe."""
    from rasterio import warp
    from rasterio._err import CPLE_BaseError

    if not (ellipsoid := ELLIPSOID.search(crs.to_wkt())):
        return ()
    radius, flattening = ellipsoid.groups()
    shape = f"+a={radius} +rf={flattening}" if float(flattening) else f"+R={radius}"
    x, y = transform.c + column * transform.a, transform.f + row * transform.e
    xs, ys = [x, x + transform.a, x], [y, y, y + transform.e]
    with confined(), suppress(CPLE_BaseError):
        points = np.array(warp.transform(crs, f"+proj=geocent {shape}", xs, ys, [0] * 3)).T
        if np.isfinite(points).all():
            metres = np.linalg.norm(points[1:] - points[0], axis=1)
            return tuple(metres / crs.linear_units_factor[1]) if metres.all() else ()
    return ()
