"""How large a raster's cells are on the ground, which is not always what its grid says."""

from __future__ import annotations

import math
import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from kernelmatch.core.arrays import Array
from kernelmatch.formats.cell_sizes import CellSizes
from kernelmatch.formats.gdal import restricted_gdal

METRES_PER_DEGREE = 111_319.49
LARGEST_LIKELY_DEGREES = 0.01
MAX_DISTANCE_ERROR = 0.02
"""The relative error in a distance that is accepted where it cannot be, or is not, corrected."""
FEW_SAMPLES, MANY_SAMPLES = 9, 257
STEP_METRES = 10
"""Long enough to hide PROJ's rounding, and short enough to hide the globe's curvature."""
FEET, METRES = re.compile(r"(?i)f[eo]{2}t|\bft"), re.compile(r"(?i)^(m|met(re|er)s?)$")
ELLIPSOID = re.compile(r'(?:SPHEROID|ELLIPSOID)\["[^"]*",([\d.]+),([\d.]+)')
REPROJECT_ADVICE = "reproject it to a local CRS such as UTM with gdalwarp"


def measure_cell_sizes(raster: Any) -> CellSizes:
    grid, crs = raster.transform, raster.crs
    stated = CellSizes(np.zeros(1), np.array([grid.a]), np.array([-grid.e]))
    if abs(grid.b) > 1e-9 * abs(grid.a) or abs(grid.d) > 1e-9 * abs(grid.e):
        return replace(stated, problem="is a rotated grid; make it north-up first, with gdalwarp")
    west, south, east, north = raster.bounds
    on_globe = max(abs(south), abs(north)) <= 90.5 and max(abs(west), abs(east)) <= 360.5
    guessed = not crs and on_globe and max(abs(grid.a), abs(grid.e)) < LARGEST_LIKELY_DEGREES
    cells, remarks = stated, []
    if guessed or (crs and crs.is_geographic):
        if not on_globe:
            return replace(stated, problem="says degrees but lies off the globe; correct its CRS")
        cells = _from_degrees(raster)
    elif crs and crs.is_projected:
        cells = _from_projection(raster, stated)
        if crs.linear_units_factor[1] != 1:
            remarks.append(f"cells are in {crs.linear_units}; heights are taken in the same unit")
    if crs:
        remarks.append(_mixed_units(crs, raster.units[0] or ""))
    return replace(cells, note="; ".join(filter(None, [cells.note, *remarks])))


def _from_degrees(raster: Any) -> CellSizes:
    crs, grid, height = raster.crs, raster.transform, raster.height
    degrees = math.degrees(crs.units_factor[1]) if crs else 1.0
    metres = degrees * _metres_per_degree(crs)
    rows = np.arange(2 * height + 1) / 2
    limit = 90 - abs(degrees * grid.e) / 4  # A row that is centred on a pole would have no width.
    latitudes = np.clip(degrees * (grid.f + rows * grid.e), -limit, limit)
    dx = grid.a * metres * np.cos(np.radians(latitudes))
    dy = np.full_like(dx, -grid.e * metres)
    cells = "cells are in" if crs else "it has no CRS and its cells look like"
    note = (
        f"{cells} degrees; taken as {abs(dx[height]):.4g} by {abs(dy[height]):.4g} m at latitude "
        f"{latitudes[height]:.4g}, with widths that follow the latitude, and heights in metres"
    )
    return CellSizes(rows, dx, dy, note)


def _from_projection(raster: Any, stated: CellSizes) -> CellSizes:
    rows, scales, skew = _sample_scales(raster, FEW_SAMPLES)
    if not rows.size:
        note = "its CRS cannot place it on the ground, so its scale is not checked; check the CRS"
        return replace(stated, note=note)
    # A local projection such as UTM is meant to be used as it is, and other programs do so.
    is_true = max(np.nanmax(np.abs(scales - 1)), skew) <= MAX_DISTANCE_ERROR
    if is_true and raster.crs.to_dict().get("proj") != "merc":
        return stated
    # A skewed grid is refused anyway, and often reaches off the globe, where sampling is slow.
    if skew <= MAX_DISTANCE_ERROR < np.nanmax(np.abs(scales / np.nanmean(scales, axis=(0, 1)) - 1)):
        rows, scales, skew = _sample_scales(raster, MANY_SAMPLES)
    middle = (np.nanmin(scales, axis=1) + np.nanmax(scales, axis=1)) / 2
    if (error := max(np.nanmax(np.abs(middle[:, None] / scales - 1)), skew)) > MAX_DISTANCE_ERROR:
        problem = (
            f"has a CRS that distorts its cells along each row, so slopes would be wrong by up to "
            f"{error:.0%}; {REPROJECT_ADVICE}, or set dx and dy"
        )
        return replace(stated, problem=problem)
    return CellSizes(rows, stated.dx * middle[:, 0], stated.dy * middle[:, 1])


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


def _sample_scales(raster: Any, row_count: int) -> tuple[Array, Array, float]:
    """Ground distance over map distance, at points spread over the raster.

    Returns the rows that have a point on the globe; the scales, by row, column and axis (x, y),
    with NaN off the globe; and the largest error in a slope from axes that are not at right angles.
    """
    from rasterio import warp
    from rasterio._err import CPLE_BaseError

    crs, grid = raster.crs, raster.transform
    if not (ellipsoid := ELLIPSOID.search(crs.to_wkt())):
        return np.empty(0), np.empty(0), 0.0
    radius, flattening = ellipsoid.groups()
    shape = f"+a={radius} +rf={flattening}" if float(flattening) else f"+R={radius}"
    step = STEP_METRES / crs.linear_units_factor[1]

    def steps_on_ground(rows: Array, columns: Array) -> Array:
        """Geocentric vectors across each point, by row, column and axis."""
        xs, ys = np.meshgrid(grid.c + columns * grid.a, grid.f + rows * grid.e)
        xs = (xs[..., None] + step * np.array([-0.5, 0.5, 0, 0])).ravel()
        ys = (ys[..., None] + step * np.array([0, 0, -0.5, 0.5])).ravel()
        points = np.array(warp.transform(crs, f"+proj=geocent {shape}", xs, ys, np.zeros_like(xs)))
        ends = np.where(np.isfinite(points), points, np.nan).T.reshape(len(rows), -1, 2, 2, 3)
        return np.asarray(ends[..., 1, :] - ends[..., 0, :])

    rows = np.linspace(0.5, raster.height - 0.5, min(raster.height, row_count))
    columns = np.linspace(0.5, raster.width - 0.5, FEW_SAMPLES)
    with restricted_gdal():
        try:
            steps = steps_on_ground(rows, columns)
        except CPLE_BaseError:  # One point off the globe fails the whole call.
            steps = np.full((len(rows), len(columns), 2, 3), np.nan)
            for row, column in np.ndindex(steps.shape[:2]):
                with suppress(CPLE_BaseError):
                    steps[row, column] = steps_on_ground(rows[[row]], columns[[column]])[0, 0]
    lengths = np.linalg.norm(steps, axis=-1)
    on_globe = (lengths > 0).all(axis=-1)
    lengths[~on_globe] = np.nan
    cosines = (steps[..., 0, :] * steps[..., 1, :]).sum(axis=-1) / lengths.prod(axis=-1)
    skew = float(np.abs(cosines[on_globe]).max(initial=0)) / 2
    kept = on_globe.any(axis=1)
    return rows[kept], lengths[kept] / STEP_METRES, skew
