"""Makes small pictures of arrays for the report, as PNG files in base64."""

import base64
import io
import math
from typing import TYPE_CHECKING

import numpy as np

from kernelmatch.core.arrays import Array

if TYPE_CHECKING:
    from PIL import Image

_MAX_SIDE = 160
_OVERSAMPLING = 4
_PALETTE_SIZE = 48
_MAX_ELEMENTS_AS_TEXT = 16
_MISSING_COLOUR = (86, 180, 233)
_RIGHT_COLOUR = (235, 235, 235)
_WRONG_COLOUR = (213, 94, 0)


def preview_text(*arrays: Array) -> str:
    """Return the values of those arrays that are too small to get a picture."""
    small = (array for array in arrays if array.size <= _MAX_ELEMENTS_AS_TEXT)
    return "; ".join(", ".join(map(str, array.reshape(-1))) for array in small)


def preview_png(array: Array, contrast_from: Array | None = None) -> str:
    """Return a picture, or "" for a few numbers. Pictures of one contrast can be compared."""
    from PIL import Image  # Every worker loads this module, and few make a picture.

    if array.size <= _MAX_ELEMENTS_AS_TEXT:
        return ""
    if _is_colour(array):
        picture = Image.fromarray(np.ascontiguousarray(_subsampled(array)))
        picture.thumbnail((_MAX_SIDE, _MAX_SIDE))
        return _encode(picture.quantize(_PALETTE_SIZE))
    with np.errstate(all="ignore"):
        small = _block_means(array)
        shades = _shades(small, small if contrast_from is None else _block_means(contrast_from))
    greys = np.linspace(0, 255, _PALETTE_SIZE).astype(np.uint8).repeat(3)
    return _encode_with_palette(shades, [*greys.tolist(), *_MISSING_COLOUR])


def difference_png(mask: Array) -> str:
    """Return a picture of the wrong elements. Any one of them marks its whole block."""
    if mask.size <= _MAX_ELEMENTS_AS_TEXT:
        return ""
    if mask.ndim == 3 and mask.shape[-1] == 3:
        mask = np.asarray(mask.any(axis=-1))
    plane = _as_plane(np.asarray(mask.any(axis=tuple(range(mask.ndim - 2)))))
    step = math.ceil(max(plane.shape) / _MAX_SIDE)
    for axis in (0, 1):
        plane = np.logical_or.reduceat(plane, np.arange(0, plane.shape[axis], step), axis)
    return _encode_with_palette(plane.astype(np.uint8), [*_RIGHT_COLOUR, *_WRONG_COLOUR])


def _is_colour(array: Array) -> bool:
    return array.ndim == 3 and array.shape[-1] == 3 and array.dtype == np.uint8


def _as_plane(array: Array) -> Array:
    """Fold a vector into a square, or take the first channel or frame of an array of more axes."""
    if array.ndim == 1:
        width = math.isqrt(array.size - 1) + 1
        return np.pad(array, (0, -array.size % width), mode="edge").reshape(-1, width)
    if array.ndim > 2 and array.shape[-1] <= 4:
        array = array[..., 0]
    while array.ndim > 2:
        array = array[0]
    return array


def _subsampled(image: Array) -> Array:
    step = math.ceil(max(image.shape[:2]) / (_OVERSAMPLING * _MAX_SIDE))
    return image[::step, ::step]


def _block_means(array: Array) -> Array:
    """Return a value for each pixel of the picture, or NaN where most values are not finite."""
    plane = _subsampled(_as_plane(array))
    values = np.asarray(np.abs(plane) if plane.dtype.kind == "c" else plane, np.float64)
    is_finite = np.isfinite(values)
    sums = np.stack([np.where(is_finite, values, 0), is_finite, np.ones_like(values)])
    step = math.ceil(max(values.shape) / _MAX_SIDE)
    for axis in (1, 2):
        sums = np.add.reduceat(sums, np.arange(0, sums.shape[axis], step), axis)
    total, finite_count, count = sums
    return np.where(2 * finite_count >= count, total / finite_count, np.nan)


def _shades(values: Array, contrast_from: Array) -> Array:
    """Return an index into the palette for each value. NaN gets the one after the greys."""
    finite = contrast_from[np.isfinite(contrast_from)]
    low, median, high = np.percentile(finite, [0.5, 50, 99.8]) if finite.size else (0.0, 0.0, 0.0)
    if high <= low:
        low, high = finite.min(initial=low), max(finite.max(initial=high), low + 1)
    brightness = np.clip((values - low) / (high - low), 0, 1)
    if median - low < 0.15 * (high - low):  # Brighten a dark sky, or a histogram with few peaks.
        brightness = np.arcsinh(30 * brightness) / np.arcsinh(30)
    greys = np.round(brightness * (_PALETTE_SIZE - 1))
    return np.where(np.isnan(brightness), _PALETTE_SIZE, greys).astype(np.uint8)


def _encode_with_palette(indices: Array, palette: list[int]) -> str:
    from PIL import Image

    picture = Image.fromarray(indices)
    picture.putpalette(palette)
    return _encode(picture)


def _encode(picture: "Image.Image") -> str:
    file = io.BytesIO()
    picture.save(file, "PNG")
    return base64.b64encode(file.getvalue()).decode()
