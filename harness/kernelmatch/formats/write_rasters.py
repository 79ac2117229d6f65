"""GeoTIFF results, through rasterio."""

from __future__ import annotations

import errno
import math
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from kernelmatch.core.arrays import Array
from kernelmatch.core.text import printable
from kernelmatch.core.units import format_bytes
from kernelmatch.formats.gdal import restricted_gdal
from kernelmatch.formats.result_holes import input_holes, with_nodata
from kernelmatch.formats.source import Georeference, import_extra, require_utf8_name
from kernelmatch.formats.truncation import holds_its_tags
from kernelmatch.formats.writable_result import WritableResult

COMPRESSED = {"compress": "deflate", "zlevel": 1, "tiled": True}
NODATA_NEARNESS = 5e-7
"""GDAL takes a float for nodata if it is within this fraction of it."""


def write_raster(result: WritableResult, grid: Georeference, path: Path, masked: bool) -> None:
    """`masked` asks for the inputs' holes. A mask band marks them without changing a value."""
    rasterio = import_extra("rasterio", "geo", f"writing this TIFF of {result.values.dtype}")
    # A TIFF has one mask for all its bands.
    if masked and result.plane_axes and any((h != h[:1]).any() for _, h in input_holes(result)):
        result, masked = with_nodata(result), False
    bands = ((top, _storable(planes)) for top, planes in result.bands())
    first = next(bands)
    count, height, width = first[1].shape
    nodata = _nodata(result, grid, first[1].dtype)
    profile = {
        "driver": "GTiff",
        "count": count,
        "height": result.values.shape[0] if result.is_streamed else height,
        "width": width,
        "dtype": first[1].dtype,
        # GDAL skips a block that holds only nodata (zeros, if there is none), and fills it in on
        # closing. So the file must know its nodata value whenever a block is written.
        "nodata": nodata,
        "crs": grid.crs,
        "transform": grid.transform,
        "gcps": grid.gcps,
        "rpcs": grid.rpcs,
        "photometric": "RGB"
        if result.is_rgb or (result.is_colour and count == 3)
        else "MINISBLACK",
        "bigtiff": "IF_SAFER",
    }
    with (_on_disk if result.is_streamed else _in_memory)(rasterio, profile, path) as raster:
        with _writing(rasterio):
            raster.update_tags(TIFFTAG_SOFTWARE=printable(result.history))
            if grid.area_or_point:
                raster.update_tags(AREA_OR_POINT=grid.area_or_point)
        for top, planes in chain([first], bands):
            with _writing(rasterio):
                if planes.dtype.kind == "f" and nodata is not None and not math.isnan(nodata):
                    if _passes_for(nodata, planes):
                        _refill(raster, top, planes.shape[1], nodata)
                        raster.nodata = nodata = _given_up(result, nodata)
                    else:
                        planes = np.where(np.isnan(planes), planes.dtype.type(nodata), planes)
                raster.write(planes, window=((top, top + planes.shape[1]), (0, width)))
        hole_count = 0
        for top, holes in input_holes(result) if masked else ():
            hole_count += int(np.count_nonzero(holes[0]))
            with _writing(rasterio):
                raster.write_mask(~holes[0], window=((top, top + holes.shape[1]), (0, width)))
    if result.is_streamed:
        _check_written(rasterio, path, hole_count, result.source.split_rows(profile["height"]))


def _storable(planes: Array) -> Array:
    return planes.astype(np.float32) if planes.dtype == np.float16 else planes


def _passes_for(nodata: float, planes: Array) -> bool:
    margin = abs(nodata) * NODATA_NEARNESS if math.isfinite(nodata) else 0
    with np.errstate(over="ignore"):  # The nodata value is often the dtype's last.
        return bool(((planes >= nodata - margin) & (planes <= nodata + margin)).any())


@contextmanager
def _writing(rasterio: Any) -> Iterator[None]:
    """Not around the reading of inputs, which may need their .aux.xml files."""
    with restricted_gdal(), rasterio.Env(GDAL_PAM_ENABLED="NO", GDAL_TIFF_INTERNAL_MASK="YES"):
        try:
            yield
        except rasterio.errors.RasterioError as error:
            raise OSError(str(error.__cause__ or error)) from None


@contextmanager
def _in_memory(rasterio: Any, profile: dict[str, Any], path: Path) -> Iterator[Any]:
    """GDAL only logs a write that fails while it closes a file, so Python does the writing."""
    with rasterio.MemoryFile() as memory:
        with _closing(rasterio, lambda: memory.open(**profile, **COMPRESSED)) as raster:
            yield raster
        path.write_bytes(memory.getbuffer())


@contextmanager
def _on_disk(rasterio: Any, profile: dict[str, Any], path: Path) -> Iterator[Any]:
    """Not compressed, which would take several times as long as the rest of the job."""
    require_utf8_name(path)
    nbytes = profile["height"] * profile["width"] * profile["dtype"].itemsize
    if nbytes > (free := shutil.disk_usage(path.parent).free):
        raise OSError(
            errno.ENOSPC, f"it needs {format_bytes(nbytes)}, of {format_bytes(free)} free"
        )
    with path.open("wb") as stream:
        stream.truncate(nbytes)  # Meets a limit on file sizes now, and with its true cause.
    path.unlink()
    with _closing(rasterio, lambda: rasterio.open(path.absolute(), "w+", **profile)) as raster:
        yield raster


def _check_written(rasterio: Any, path: Path, hole_count: int, pieces: list[slice]) -> None:
    """GDAL only logs a write that fails while it closes a file."""
    opened = _closing(rasterio, lambda: rasterio.open(path.absolute(), driver="GTiff"))
    with opened as raster, _writing(rasterio):
        length = path.stat().st_size
        for block in range(math.ceil(raster.height / raster.block_shapes[0][0])):
            offset, nbytes = (
                int(raster.get_tag_item(f"BLOCK_{item}_0_{block}", "TIFF", 1) or 0)
                for item in ("OFFSET", "SIZE")
            )
            if not offset or not nbytes or offset + nbytes > length:
                raise OSError("some rows were not written")
        if not holds_its_tags(path):
            raise OSError("some tags were not written")
        windows = [((rows.start, rows.stop), (0, raster.width)) for rows in pieces if hole_count]
        masks = (raster.read_masks(1, window=window) for window in windows)
        if sum(mask.size - np.count_nonzero(mask) for mask in masks) != hole_count:
            raise OSError("its mask was not written")


@contextmanager
def _closing(rasterio: Any, opener: Callable[[], Any]) -> Iterator[Any]:
    with _writing(rasterio):
        raster = opener()
    try:
        yield raster
    finally:
        with _writing(rasterio):
            raster.close()


def _nodata(result: WritableResult, grid: Georeference, dtype: np.dtype[Any]) -> float | None:
    declared = grid.nodata
    if dtype.kind != "f":
        return result.nodata
    if declared is None or math.isnan(declared):
        return math.nan
    if abs(declared) <= float(np.finfo(dtype).max):
        return float(dtype.type(declared))
    return _given_up(result, declared)


def _given_up(result: WritableResult, nodata: float) -> float:
    result.notes.append(
        f"{result.source.name}: nodata {nodata:g} cannot mark this result's holes, so NaN does"
    )
    return math.nan


def _refill(raster: Any, height: int, step: int, nodata: float) -> None:
    """Turn the holes in the rows so far back into NaN."""
    for top in range(0, height, step):
        window = (top, min(top + step, height)), (0, raster.width)
        planes: Array = raster.read(window=window)
        planes[planes == nodata] = np.nan
        raster.write(planes, window=window)
