"""Writes results as GeoTIFF, through rasterio.

GDAL only logs a write that fails while it closes a file. So a result that fits in memory is built
there and written by Python, and a larger one is checked after it has been closed.
"""

import errno
import math
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from kernelmatch.core.arrays import Array
from kernelmatch.core.text import printable
from kernelmatch.core.units import format_bytes
from kernelmatch.formats.errors import import_extra, require_utf8_name
from kernelmatch.formats.gdal import restricted_gdal
from kernelmatch.formats.result_holes import input_holes, with_nodata
from kernelmatch.formats.source import Georeference
from kernelmatch.formats.truncation import has_complete_tags
from kernelmatch.formats.writable_result import WritableResult

_COMPRESSION = {"compress": "deflate", "zlevel": 1, "tiled": True}
_NODATA_RTOL = 5e-7  # GDAL takes a float for nodata if it is within this fraction of it.


def write_raster(
    result: WritableResult, georeference: Georeference, path: Path, needs_mask: bool
) -> None:
    """Write a GeoTIFF. With `needs_mask`, a mask marks the inputs' holes and changes no value."""
    import_extra("rasterio", "geo", f"writing this TIFF of {result.values.dtype}")
    if needs_mask and _has_different_holes_per_plane(result):  # A TIFF has only one mask.
        result, needs_mask = with_nodata(result), False
    bands = ((top, _to_tiff_dtype(planes)) for top, planes in result.bands())
    first_band = next(bands)
    profile = _make_profile(result, georeference, first_band[1])
    create = _create_on_disk if result.is_streamed else _create_in_memory
    with create(profile, path) as raster:
        with _gdal_writing():
            raster.update_tags(TIFFTAG_SOFTWARE=printable(result.history))
            if georeference.area_or_point:
                raster.update_tags(AREA_OR_POINT=georeference.area_or_point)
        _write_values(raster, chain([first_band], bands), profile["nodata"], result)
        hole_count = _write_mask(raster, result) if needs_mask else 0
    if result.is_streamed:
        _check_written(path, hole_count, result.source.split_rows(profile["height"]))


def _has_different_holes_per_plane(result: WritableResult) -> bool:
    if not result.plane_axes:
        return False
    return any((holes != holes[:1]).any() for _, holes in input_holes(result))


def _to_tiff_dtype(planes: Array) -> Array:
    return planes.astype(np.float32) if planes.dtype == np.float16 else planes


def _make_profile(
    result: WritableResult, georeference: Georeference, first_band: Array
) -> dict[str, Any]:
    plane_count, band_height, width = first_band.shape
    is_rgb = result.is_rgb or (result.is_colour and plane_count == 3)
    return {
        "driver": "GTiff",
        "count": plane_count,
        "height": result.values.shape[0] if result.is_streamed else band_height,
        "width": width,
        "dtype": first_band.dtype,
        # GDAL skips a block that holds only nodata (zeros, if there is none), and fills it in on
        # closing. So the file must know its nodata value whenever a block is written.
        "nodata": _choose_nodata(result, georeference.nodata, first_band.dtype),
        "crs": georeference.crs,
        "transform": georeference.transform,
        "gcps": georeference.gcps,
        "rpcs": georeference.rpcs,
        "photometric": "RGB" if is_rgb else "MINISBLACK",
        "bigtiff": "IF_SAFER",
    }


def _choose_nodata(
    result: WritableResult, input_nodata: float | None, dtype: np.dtype[Any]
) -> float | None:
    if dtype.kind != "f":
        return result.nodata
    if input_nodata is None or math.isnan(input_nodata):
        return math.nan
    if abs(input_nodata) <= float(np.finfo(dtype).max):
        return float(dtype.type(input_nodata))
    _note_nan_as_nodata(result, input_nodata)
    return math.nan


def _note_nan_as_nodata(result: WritableResult, nodata: float) -> None:
    result.notes.append(
        f"{result.source.name}: nodata {nodata:g} cannot mark this result's holes, so NaN does"
    )


def _write_values(
    raster: Any, bands: Iterable[tuple[int, Array]], nodata: float | None, result: WritableResult
) -> None:
    """Write the bands with `nodata` in place of NaN, unless a valid value turns out to equal it."""
    for top, planes in bands:
        band_height = planes.shape[1]
        with _gdal_writing():
            if planes.dtype.kind == "f" and nodata is not None and not math.isnan(nodata):
                if _collides_with_nodata(planes, nodata):
                    _restore_nan(raster, top, band_height, nodata)
                    _note_nan_as_nodata(result, nodata)
                    raster.nodata = nodata = math.nan
                else:
                    planes = np.where(np.isnan(planes), planes.dtype.type(nodata), planes)
            raster.write(planes, window=_row_window(raster, top, top + band_height))


def _collides_with_nodata(planes: Array, nodata: float) -> bool:
    margin = abs(nodata) * _NODATA_RTOL if math.isfinite(nodata) else 0
    with np.errstate(over="ignore"):  # The nodata value is often at the end of the dtype's range.
        return bool(((planes >= nodata - margin) & (planes <= nodata + margin)).any())


def _restore_nan(raster: Any, rows_written: int, band_height: int, nodata: float) -> None:
    """Turn the holes in the rows that have been written back into NaN."""
    for top in range(0, rows_written, band_height):
        window = _row_window(raster, top, min(top + band_height, rows_written))
        planes: Array = raster.read(window=window)
        planes[planes == nodata] = np.nan
        raster.write(planes, window=window)


def _write_mask(raster: Any, result: WritableResult) -> int:
    """Write the inputs' holes as the raster's mask, and return how many there are."""
    hole_count = 0
    for top, planes in input_holes(result):
        holes = planes[0]
        hole_count += int(np.count_nonzero(holes))
        with _gdal_writing():
            raster.write_mask(~holes, window=_row_window(raster, top, top + len(holes)))
    return hole_count


def _row_window(raster: Any, start: int, stop: int) -> tuple[tuple[int, int], tuple[int, int]]:
    return (start, stop), (0, raster.width)


@contextmanager
def _gdal_writing() -> Iterator[None]:
    """Wrap a call that writes. Do not read inputs inside it, since it hides .aux.xml files."""
    import rasterio

    with restricted_gdal(), rasterio.Env(GDAL_PAM_ENABLED="NO", GDAL_TIFF_INTERNAL_MASK="YES"):
        try:
            yield
        except rasterio.errors.RasterioError as error:
            raise OSError(str(error.__cause__ or error)) from None


@contextmanager
def _open_and_close(open_dataset: Callable[[], Any]) -> Iterator[Any]:
    """Open and close a dataset under `_gdal_writing`, which does not cover the block between."""
    with _gdal_writing():
        raster = open_dataset()
    try:
        yield raster
    finally:
        with _gdal_writing():
            raster.close()


@contextmanager
def _create_in_memory(profile: dict[str, Any], path: Path) -> Iterator[Any]:
    import rasterio

    with rasterio.MemoryFile() as memory:
        with _open_and_close(lambda: memory.open(**profile, **_COMPRESSION)) as raster:
            yield raster
        path.write_bytes(memory.getbuffer())


@contextmanager
def _create_on_disk(profile: dict[str, Any], path: Path) -> Iterator[Any]:
    """Create it uncompressed, since compressing would take several times as long as the job."""
    import rasterio

    require_utf8_name(path)
    nbytes = profile["height"] * profile["width"] * profile["dtype"].itemsize
    free_bytes = shutil.disk_usage(path.parent).free
    if nbytes > free_bytes:
        raise OSError(
            errno.ENOSPC, f"it needs {format_bytes(nbytes)}, of {format_bytes(free_bytes)} free"
        )
    with path.open("wb") as stream:
        stream.truncate(nbytes)  # A limit on file sizes then fails early, and with its true cause.
    path.unlink()
    with _open_and_close(lambda: rasterio.open(path.absolute(), "w+", **profile)) as raster:
        yield raster


def _check_written(path: Path, hole_count: int, bands: list[slice]) -> None:
    """Raise OSError unless the closed file has all of its rows, its tags and its mask."""
    import rasterio

    reopened = _open_and_close(lambda: rasterio.open(path.absolute(), driver="GTiff"))
    with reopened as raster, _gdal_writing():
        file_bytes = path.stat().st_size
        for block in range(math.ceil(raster.height / raster.block_shapes[0][0])):
            offset = int(raster.get_tag_item(f"BLOCK_OFFSET_0_{block}", "TIFF", 1) or 0)
            nbytes = int(raster.get_tag_item(f"BLOCK_SIZE_0_{block}", "TIFF", 1) or 0)
            if not offset or not nbytes or offset + nbytes > file_bytes:
                raise OSError("some rows were not written")
        if not has_complete_tags(path):
            raise OSError("some tags were not written")
        if hole_count and _count_masked_cells(raster, bands) != hole_count:
            raise OSError("its mask was not written")


def _count_masked_cells(raster: Any, bands: list[slice]) -> int:
    windows = (_row_window(raster, rows.start, rows.stop) for rows in bands)
    masks = (raster.read_masks(1, window=window) for window in windows)
    return int(sum(mask.size - np.count_nonzero(mask) for mask in masks))
