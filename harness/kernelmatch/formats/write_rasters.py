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

from kernelmatch.base.arrays import Array
from kernelmatch.base.text import printable
from kernelmatch.base.units import format_bytes
from kernelmatch.formats.gdal import confined
from kernelmatch.formats.result import Result
from kernelmatch.formats.source import Grid, needed, require_utf8_name

COMPRESSED = {"compress": "deflate", "zlevel": 1, "tiled": True}


def write_raster(result: Result, grid: Grid, path: Path) -> None:
    rasterio = needed("rasterio", "geo", f"writing this TIFF of {result.values.dtype}")
    bands = result.bands()
    first = next(bands)
    count, height, width = first[1].shape
    profile = {
        "driver": "GTiff",
        "count": count,
        "height": result.values.shape[0] if result.streams else height,
        "width": width,
        "dtype": first[1].dtype,
        "crs": grid.crs,
        "transform": grid.transform,
        "gcps": grid.gcps,
        "rpcs": grid.rpcs,
        "photometric": "RGB" if result.is_rgb or (result.colour and count == 3) else "MINISBLACK",
        "bigtiff": "IF_SAFER",
    }
    with (_on_disk if result.streams else _in_memory)(rasterio, profile, path) as raster:
        with _writing(rasterio):
            raster.update_tags(TIFFTAG_SOFTWARE=printable(result.history))
            if grid.area_or_point:
                raster.update_tags(AREA_OR_POINT=grid.area_or_point)
        nodata = _nodata(result, grid)
        for top, planes in chain([first], bands):
            with _writing(rasterio):
                if planes.dtype.kind == "f" and nodata is not None and not math.isnan(nodata):
                    if (planes == nodata).any():
                        _refill(raster, top, planes.shape[1], nodata)
                        nodata = _given_up(result, nodata)
                    else:
                        planes = np.where(np.isnan(planes), planes.dtype.type(nodata), planes)
                raster.write(planes, window=((top, top + planes.shape[1]), (0, width)))
        with _writing(rasterio):
            raster.nodata = nodata


@contextmanager
def _writing(rasterio: Any) -> Iterator[None]:
    """Not around the reading of inputs, which may need their .aux.xml files."""
    with confined(), rasterio.Env(GDAL_PAM_ENABLED="NO"):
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
    with _closing(rasterio, lambda: rasterio.open(path.absolute(), "w+", **profile)) as raster:
        yield raster
    # GDAL only logs a write that fails while it closes a file.
    with _closing(rasterio, lambda: rasterio.open(path.absolute(), driver="GTiff")) as raster:
        blocks = math.ceil(raster.height / raster.block_shapes[0][0])
        if not all(raster.get_tag_item(f"BLOCK_OFFSET_0_{n}", "TIFF", 1) for n in range(blocks)):
            raise OSError(errno.EIO, "some rows were not written")
    if path.stat().st_size < nbytes:
        raise OSError(errno.EIO, "its last rows were not written")


@contextmanager
def _closing(rasterio: Any, opener: Callable[[], Any]) -> Iterator[Any]:
    with _writing(rasterio):
        raster = opener()
    try:
        yield raster
    finally:
        with _writing(rasterio):
            raster.close()


def _nodata(result: Result, grid: Grid) -> float | None:
    dtype, declared = result.values.dtype, grid.nodata
    if dtype.kind != "f":
        return result.operation.nodata
    if declared is None or math.isnan(declared):
        return math.nan
    if abs(declared) <= float(np.finfo(dtype).max):
        return float(dtype.type(declared))
    return _given_up(result, declared)


def _given_up(result: Result, nodata: float) -> float:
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
