"""GeoTIFF and plain TIFF results, and PNG previews."""

from __future__ import annotations

import math
import warnings
from pathlib import Path

import numpy as np
from PIL import Image

from kernelmatch.base.arrays import Array
from kernelmatch.formats.result import Result
from kernelmatch.formats.source import Grid, needed

PILLOW_DTYPES = ("uint8", "uint16", "int32", "float32")
STRETCH_PERCENTILES = (0.5, 99.5)
STRETCH_SAMPLES = 1_000_000


def write_tiff(result: Result, path: Path) -> None:
    grid = result.source.grid if result.on_source_grid else None
    if grid is not None or result.planes.dtype.name not in PILLOW_DTYPES:
        _write_raster(result, grid or Grid(None, None, None, None), path)
        return
    rgb = result.is_rgb and result.values.dtype == np.uint8
    first, *others = map(Image.fromarray, [result.values] if rgb else result.planes)
    first.save(path, "TIFF", save_all=bool(others), append_images=others, software=result.history)


def _write_raster(result: Result, grid: Grid, path: Path) -> None:
    rasterio = needed("rasterio", "geo", f"writing a TIFF of {result.values.dtype}")
    planes = result.planes
    nodata = _nodata(result, grid)
    count, height, width = planes.shape
    with warnings.catch_warnings(), rasterio.Env(GDAL_PAM_ENABLED="NO"):
        warnings.simplefilter("ignore")
        # Built in memory, because GDAL only logs a write that fails while it closes a file.
        with rasterio.MemoryFile() as memory:
            with memory.open(
                driver="GTiff",
                count=count,
                height=height,
                width=width,
                dtype=planes.dtype,
                crs=grid.crs,
                transform=grid.transform,
                gcps=grid.gcps,
                rpcs=grid.rpcs,
                nodata=nodata,
                photometric="RGB" if result.is_rgb else "MINISBLACK",
                compress="deflate",
                zlevel=1,
                tiled=True,
                bigtiff="IF_SAFER",
            ) as raster:
                for band, plane in enumerate(planes, 1):
                    filled = plane.dtype.kind == "f" and nodata is not None
                    holes = np.isnan(plane) if filled else False
                    raster.write(np.where(holes, nodata, plane) if filled else plane, band)
                raster.update_tags(TIFFTAG_SOFTWARE=result.history)
                if grid.area_or_point:
                    raster.update_tags(AREA_OR_POINT=grid.area_or_point)
            path.write_bytes(memory.getbuffer())


def _nodata(result: Result, grid: Grid) -> float | None:
    values, declared = result.values, grid.nodata
    if values.dtype.kind != "f":
        return result.operation.nodata
    if declared is None or math.isnan(declared):
        return math.nan
    if abs(declared) <= float(np.finfo(values.dtype).max):
        stored = values.dtype.type(declared)
        if not (values == stored).any():
            return float(stored)
    result.notes.append(
        f"{result.source.name}: nodata {declared:g} cannot mark this result's holes, so NaN does"
    )
    return math.nan


def write_png(result: Result, path: Path) -> None:
    """At full size, with planes side by side. Missing data is black."""
    if result.is_rgb:
        grey = _levels(result.values, counts=False)
    else:
        counts = not result.on_source_grid and result.values.dtype.kind == "u"
        grey = np.hstack([_levels(plane, counts) for plane in result.planes])
    Image.fromarray(grey).save(path, "PNG", compress_level=1)


def _levels(values: Array, counts: bool) -> Array:
    if values.dtype == np.uint8:
        return values
    shown = np.log1p(values, dtype=np.float32) if counts else values.astype(np.float32)
    finite = shown[np.isfinite(shown)]
    if not finite.size:
        return np.zeros(values.shape, np.uint8)
    sample = finite[:: 1 + finite.size // STRETCH_SAMPLES].astype(float)
    low, high = np.percentile(sample, STRETCH_PERCENTILES)
    if counts or low == high:
        low, high = float(finite.min()), float(finite.max())
    scaled = (shown - low) * (255 / (high - low)) if high > low else shown * 0 + 128
    return np.nan_to_num(scaled).clip(0, 255).round().astype(np.uint8)
