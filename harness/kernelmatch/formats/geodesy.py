"""Works out how large a raster's cells are on the ground, which its grid may not say."""

import math
import re
from dataclasses import replace
from typing import Any

import numpy as np

from kernelmatch.core.arrays import Array
from kernelmatch.formats.cell_sizes import CellSizes
from kernelmatch.formats.gdal import restricted_gdal

MAX_DISTANCE_ERROR = 0.02
"""The relative error in a distance that is accepted without correction."""
REPROJECT_ADVICE = "reproject it to a local CRS such as UTM with gdalwarp"

_EARTH_METRES_PER_DEGREE = 111_319.49
_MAX_LIKELY_DEGREES = 0.01  # Without a CRS, cells smaller than this are taken to be in degrees.
_COARSE_SAMPLES, _FINE_SAMPLES = 9, 257
_STEP_METRES = 10  # This is long enough to hide PROJ's rounding, and too short to show curvature.
_FEET = re.compile(r"(?i)f[eo]{2}t|\bft")
_METRES = re.compile(r"(?i)^(m|met(re|er)s?)$")
# In a CRS's text, this captures the radius and the inverse flattening.
_ELLIPSOID = re.compile(r'(?:SPHEROID|ELLIPSOID)\["[^"]*",([\d.]+),([\d.]+)')


def measure_cell_sizes(raster: Any) -> CellSizes:
    """Return the ground size of the cells of an open rasterio dataset."""
    transform, crs = raster.transform, raster.crs
    # In rasterio's transform, `a` and `e` are a cell's width and height, `b` and `d` rotate it,
    # and `c` and `f` locate the raster's corner.
    stated = CellSizes(rows=np.zeros(1), dx=np.array([transform.a]), dy=np.array([-transform.e]))
    if abs(transform.b) > 1e-9 * abs(transform.a) or abs(transform.d) > 1e-9 * abs(transform.e):
        return replace(stated, problem="is a rotated grid; make it north-up first, with gdalwarp")
    west, south, east, north = raster.bounds
    is_on_globe = max(abs(south), abs(north)) <= 90.5 and max(abs(west), abs(east)) <= 360.5
    has_tiny_cells = max(abs(transform.a), abs(transform.e)) < _MAX_LIKELY_DEGREES
    is_in_degrees = crs.is_geographic if crs else is_on_globe and has_tiny_cells
    sizes, notes = stated, []
    if is_in_degrees:
        if not is_on_globe:
            return replace(stated, problem="says degrees but lies off the globe; correct its CRS")
        sizes = _from_degrees(raster)
    elif crs and crs.is_projected:
        sizes = _from_projection(raster, stated)
        if crs.linear_units_factor[1] != 1:
            notes.append(f"cells are in {crs.linear_units}; heights are taken in the same unit")
    if crs:
        # GDAL gives a channel the unit of a vertical CRS, if it has none of its own.
        notes.append(_mixed_units_note(crs, height_unit=raster.units[0] or ""))
    return replace(sizes, note="; ".join(note for note in [sizes.note, *notes] if note))


def _from_degrees(raster: Any) -> CellSizes:
    crs, transform = raster.crs, raster.transform
    degrees_per_unit = math.degrees(crs.units_factor[1]) if crs else 1.0
    metres_per_unit = degrees_per_unit * _metres_per_degree(crs)
    rows = np.arange(2 * raster.height + 1) / 2  # These are the edges and centres of the rows.
    # A row that is centred on a pole would have no width.
    max_latitude = 90 - abs(degrees_per_unit * transform.e) / 4
    latitudes = degrees_per_unit * (transform.f + rows * transform.e)
    latitudes = np.clip(latitudes, -max_latitude, max_latitude)
    dx = transform.a * metres_per_unit * np.cos(np.radians(latitudes))
    dy = np.full_like(dx, -transform.e * metres_per_unit)
    middle = len(rows) // 2
    opening = "cells are in" if crs else "it has no CRS and its cells look like"
    note = (
        f"{opening} degrees; taken as {abs(dx[middle]):.4g} by {abs(dy[middle]):.4g} m at latitude "
        f"{latitudes[middle]:.4g}, with widths that follow the latitude, and heights in metres"
    )
    return CellSizes(rows, dx, dy, note)


def _metres_per_degree(crs: Any) -> float:
    """Return one value for all of the Earth's ellipsoids, but the true one for Mars or the Moon."""
    ellipsoid = _ELLIPSOID.search(crs.to_wkt()) if crs else None
    if not ellipsoid:
        return _EARTH_METRES_PER_DEGREE
    metres = math.radians(float(ellipsoid[1]))
    is_earth = math.isclose(metres, _EARTH_METRES_PER_DEGREE, rel_tol=0.01)
    return _EARTH_METRES_PER_DEGREE if is_earth else metres


def _from_projection(raster: Any, stated: CellSizes) -> CellSizes:
    rows, scales, skew = _sample_scales(raster, _COARSE_SAMPLES)
    if not rows.size:
        note = "its CRS cannot place it on the ground, so its scale is not checked; check the CRS"
        return replace(stated, note=note)
    # A local projection such as UTM is meant to be used as it is, and other programs do so.
    is_true_to_scale = max(_max_deviation(scales), skew) <= MAX_DISTANCE_ERROR
    if is_true_to_scale and raster.crs.to_dict().get("proj") != "merc":
        return stated
    scale_varies = _max_deviation(scales / np.nanmean(scales, axis=(0, 1))) > MAX_DISTANCE_ERROR
    # A skewed grid is refused anyway, and often reaches off the globe, where sampling is slow.
    if scale_varies and skew <= MAX_DISTANCE_ERROR:
        rows, scales, skew = _sample_scales(raster, _FINE_SAMPLES)
    row_scales = (np.nanmin(scales, axis=1) + np.nanmax(scales, axis=1)) / 2
    error = max(_max_deviation(row_scales[:, None] / scales), skew)
    if error > MAX_DISTANCE_ERROR:
        problem = (
            "has a CRS that distorts its cells along each row, so slopes would be wrong by up to "
            f"{error:.0%}; {REPROJECT_ADVICE}, or set dx and dy"
        )
        return replace(stated, problem=problem)
    return CellSizes(rows, stated.dx * row_scales[:, 0], stated.dy * row_scales[:, 1])


def _max_deviation(ratios: Array) -> float:
    return float(np.nanmax(np.abs(ratios - 1)))


def _mixed_units_note(crs: Any, height_unit: str) -> str:
    cell_unit = crs.linear_units if crs.is_projected else "metre"
    if _FEET.search(height_unit) and _METRES.search(cell_unit):
        return f"its heights are in {height_unit}, which needs z_factor=0.3048"
    if _METRES.search(height_unit) and _FEET.search(cell_unit):
        return f"its heights are in {height_unit}, which needs z_factor=3.28084"
    return ""


def _sample_scales(raster: Any, row_count: int) -> tuple[Array, Array, float]:
    """Measure ground distance over map distance, at points that are spread over the raster.

    Return the rows that have a point on the globe; the scales by row, column and axis (x, y), with
    NaN off the globe; and the skew, which is the largest error in a slope that comes from axes
    that are not at right angles.
    """
    ellipsoid = _ELLIPSOID.search(raster.crs.to_wkt())
    if not ellipsoid:
        return np.empty(0), np.empty(0), 0.0
    radius, flattening = ellipsoid.groups()
    body = f"+a={radius} +rf={flattening}" if float(flattening) else f"+R={radius}"
    geocentric_crs = f"+proj=geocent {body}"
    rows = np.linspace(0.5, raster.height - 0.5, min(raster.height, row_count))
    columns = np.linspace(0.5, raster.width - 0.5, _COARSE_SAMPLES)
    with restricted_gdal():
        steps = _ground_steps(raster, geocentric_crs, rows, columns)
        if steps is None:  # One point off the globe fails the whole call, so try each alone.
            steps = np.full((len(rows), len(columns), 2, 3), np.nan)
            for row, column in np.ndindex(steps.shape[:2]):
                at_point = _ground_steps(raster, geocentric_crs, rows[[row]], columns[[column]])
                if at_point is not None:
                    steps[row, column] = at_point[0, 0]
    lengths = np.linalg.norm(steps, axis=-1)
    is_on_globe = (lengths > 0).all(axis=-1)
    lengths[~is_on_globe] = np.nan
    cosines = (steps[..., 0, :] * steps[..., 1, :]).sum(axis=-1) / lengths.prod(axis=-1)
    skew = float(np.abs(cosines[is_on_globe]).max(initial=0)) / 2
    is_row_kept = is_on_globe.any(axis=1)
    return rows[is_row_kept], lengths[is_row_kept] / _STEP_METRES, skew


def _ground_steps(raster: Any, geocentric_crs: str, rows: Array, columns: Array) -> Array | None:
    """Return the 3D vectors of a short step along x and along y, by row, column and axis.

    Return None if PROJ refuses one of the points.
    """
    from rasterio import warp

    crs, transform = raster.crs, raster.transform
    step = _STEP_METRES / crs.linear_units_factor[1]
    xs, ys = np.meshgrid(transform.c + columns * transform.a, transform.f + rows * transform.e)
    xs = (xs[..., None] + step * np.array([-0.5, 0.5, 0, 0])).ravel()
    ys = (ys[..., None] + step * np.array([0, 0, -0.5, 0.5])).ravel()
    try:
        points = np.array(warp.transform(crs, geocentric_crs, xs, ys, np.zeros_like(xs)))
    except Exception:  # rasterio has no public class for the errors that it passes on from GDAL.
        return None
    ends = np.where(np.isfinite(points), points, np.nan).T.reshape(len(rows), -1, 2, 2, 3)
    return np.asarray(ends[..., 1, :] - ends[..., 0, :])
