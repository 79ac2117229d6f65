"""TIFF results, and PNG previews."""

from __future__ import annotations

import io
from pathlib import Path

import numpy as np
from PIL import Image

from kernelmatch.core.arrays import Array
from kernelmatch.formats.result_holes import has_unmarked_holes
from kernelmatch.formats.source import Georeference
from kernelmatch.formats.writable_result import WritableResult
from kernelmatch.formats.write_rasters import write_raster

PILLOW_DTYPES = ("uint8", "uint16", "int32", "float32")
STRETCH_PERCENTILES = (0.5, 99.5)
STRETCH_SAMPLES = 1_000_000


def write_tiff(result: WritableResult, path: Path) -> None:
    grid = result.source.georeference
    if grid and not result.on_source_grid:
        if grid.has_location:
            result.note_lost_coordinates("CRS or other georeferencing")
        grid = None
    plain = result.values.dtype.name in (*PILLOW_DTYPES, "bool") and not result.is_colour
    masked = has_unmarked_holes(result)
    if grid is not None or masked or not plain:
        write_raster(result, grid or Georeference(None, None, None, None), path, masked)
        return
    rgb = result.is_rgb and result.values.dtype == np.uint8
    first, *others = map(Image.fromarray, [result.array] if rgb else result.planes)
    # Given a file, Pillow does not notice when its last write is cut short.
    buffer = io.BytesIO()
    first.save(buffer, "TIFF", save_all=bool(others), append_images=others, software=result.history)
    path.write_bytes(buffer.getbuffer())


def write_png(result: WritableResult, path: Path) -> None:
    """At full size, with planes side by side. Missing data is black."""
    if result.is_rgb:
        grey = _levels(result.array, counts=False)
    elif result.is_colour and len(result.planes) == 3:
        grey = _levels(result.planes, counts=False).transpose(1, 2, 0)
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
