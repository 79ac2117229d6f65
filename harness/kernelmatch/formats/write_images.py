"""Writes results as TIFF, and as PNG previews."""

import io
from pathlib import Path

import numpy as np
from PIL import Image

from kernelmatch.core.arrays import Array
from kernelmatch.formats.result_holes import has_unmarked_holes
from kernelmatch.formats.source import Georeference
from kernelmatch.formats.writable_result import WritableResult
from kernelmatch.formats.write_rasters import write_raster

_PILLOW_DTYPES = ("bool", "uint8", "uint16", "int32", "float32")
_STRETCH_PERCENTILES = (0.5, 99.5)
_MAX_STRETCH_SAMPLES = 1_000_000


def write_tiff(result: WritableResult, path: Path) -> None:
    """Write with Pillow if it can hold the result, and otherwise with GDAL, which is optional."""
    georeference = result.source.georeference
    if georeference and not result.on_source_grid:
        if georeference.has_location:
            result.note_lost_coordinates("CRS or other georeferencing")
        georeference = None
    suits_pillow = result.values.dtype.name in _PILLOW_DTYPES and not result.is_colour
    needs_mask = has_unmarked_holes(result)
    if georeference or needs_mask or not suits_pillow:
        write_raster(result, georeference or Georeference(), path, needs_mask)
        return
    is_8_bit_rgb = result.is_rgb and result.values.dtype == np.uint8
    first, *others = map(Image.fromarray, [result.array] if is_8_bit_rgb else result.planes)
    # Python writes the file, because Pillow does not notice when its last write is cut short.
    buffer = io.BytesIO()
    first.save(buffer, "TIFF", save_all=bool(others), append_images=others, software=result.history)
    path.write_bytes(buffer.getbuffer())


def write_png(result: WritableResult, path: Path) -> None:
    """Write a full-size preview, with the planes side by side. Missing data is black."""
    if result.is_rgb:
        pixels = _stretch_to_8_bits(result.array)
    elif result.is_colour and len(result.planes) == 3:
        pixels = _stretch_to_8_bits(result.planes).transpose(1, 2, 0)
    else:
        is_histogram = not result.on_source_grid and result.values.dtype.kind == "u"
        pixels = np.hstack([_stretch_to_8_bits(plane, is_histogram) for plane in result.planes])
    Image.fromarray(pixels).save(path, "PNG", compress_level=1)


def _stretch_to_8_bits(values: Array, is_histogram: bool = False) -> Array:
    if values.dtype == np.uint8:
        return values
    levels = np.log1p(values, dtype=np.float32) if is_histogram else values.astype(np.float32)
    finite = levels[np.isfinite(levels)]
    if not finite.size:
        return np.zeros(values.shape, np.uint8)
    subset = finite[:: 1 + finite.size // _MAX_STRETCH_SAMPLES].astype(float)
    low, high = np.percentile(subset, _STRETCH_PERCENTILES)
    if is_histogram or low == high:
        low, high = float(finite.min()), float(finite.max())
    if low == high:  # A uniform image is mid-grey.
        return np.where(np.isfinite(levels), 128, 0).astype(np.uint8)
    scaled: Array = (levels - low) * (255 / (high - low))
    return np.nan_to_num(scaled).clip(0, 255).round().astype(np.uint8)
