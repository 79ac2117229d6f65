"""Small pictures of arrays, for the report."""

import base64
import io
import math
from typing import TYPE_CHECKING

import numpy as np

from kernelmatch.core.arrays import Array

if TYPE_CHECKING:
    from PIL import Image

_SIDE = 160
_OVERSAMPLING = 4
_LEVELS = 48
_FEW_NUMBERS = 16
_MISSING_COLOUR = (86, 180, 233)
_WRONG_COLOUR = (213, 94, 0)


def preview_text(*arrays: Array) -> str:
    """Results of a few numbers read better than they look."""
    few = (each for each in arrays if each.size <= _FEW_NUMBERS)
    return "; ".join(", ".join(map(str, each.reshape(-1))) for each in few)


def preview_png(array: Array, like: Array | None = None) -> str:
    """Base64, or empty for a few numbers. `like` sets the stretch, so pictures can be compared."""
    from PIL import Image  # Every worker loads this module, and few make a picture.

    if array.size <= _FEW_NUMBERS:
        return ""
    if _is_colour(array):
        picture = Image.fromarray(np.ascontiguousarray(_thinned(array)))
        picture.thumbnail((_SIDE, _SIDE))
        return _encoded(picture.quantize(_LEVELS))
    with np.errstate(all="ignore"):
        small = _reduced(array)
        shades = _stretched(small, small if like is None else _reduced(like))
    greys = np.linspace(0, 255, _LEVELS).astype(np.uint8).repeat(3)
    return _paletted(shades, [*greys.tolist(), *_MISSING_COLOUR])


def difference_png(mask: Array) -> str:
    """A block is marked if any element in it is wrong, so that a single one shows."""
    if mask.size <= _FEW_NUMBERS:
        return ""
    if mask.ndim == 3 and mask.shape[-1] == 3:
        mask = np.asarray(mask.any(axis=-1))
    plane = _as_plane(np.asarray(mask.any(axis=tuple(range(mask.ndim - 2)))))
    step = math.ceil(max(plane.shape) / _SIDE)
    for axis in (0, 1):
        plane = np.logical_or.reduceat(plane, np.arange(0, plane.shape[axis], step), axis)
    return _paletted(plane.astype(np.uint8), [235, 235, 235, *_WRONG_COLOUR])


def _is_colour(array: Array) -> bool:
    return array.ndim == 3 and array.shape[-1] == 3 and array.dtype == np.uint8


def _as_plane(array: Array) -> Array:
    if array.ndim == 1:
        width = math.isqrt(array.size - 1) + 1
        return np.pad(array, (0, -array.size % width), mode="edge").reshape(-1, width)
    if array.ndim > 2 and array.shape[-1] <= 4:
        array = array[..., 0]
    while array.ndim > 2:
        array = array[0]
    return array


def _thinned(image: Array) -> Array:
    step = math.ceil(max(image.shape[:2]) / (_OVERSAMPLING * _SIDE))
    return image[::step, ::step]


def _reduced(array: Array) -> Array:
    """Block means, with NaN where most of a block is not finite."""
    plane = _thinned(_as_plane(array))
    values = np.asarray(np.abs(plane) if plane.dtype.kind == "c" else plane, np.float64)
    finite = np.isfinite(values)
    sums = np.stack([np.where(finite, values, 0), finite, np.ones_like(values)])
    step = math.ceil(max(values.shape) / _SIDE)
    for axis in (1, 2):
        sums = np.add.reduceat(sums, np.arange(0, sums.shape[axis], step), axis)
    total, counted, cells = sums
    return np.where(2 * counted >= cells, total / counted, np.nan)


def _stretched(values: Array, like: Array) -> Array:
    known = like[np.isfinite(like)]
    low, middle, high = np.percentile(known, [0.5, 50, 99.8]) if known.size else (0.0, 0.0, 0.0)
    if high <= low:
        low, high = known.min(initial=low), max(known.max(initial=high), low + 1)
    shares = np.clip((values - low) / (high - low), 0, 1)
    if middle - low < 0.15 * (high - low):  # Stars on a dark sky, or a histogram's few peaks.
        shares = np.arcsinh(30 * shares) / np.arcsinh(30)
    return np.where(np.isnan(shares), _LEVELS, np.round(shares * (_LEVELS - 1))).astype(np.uint8)


def _paletted(indices: Array, palette: list[int]) -> str:
    from PIL import Image

    picture = Image.fromarray(indices)
    picture.putpalette(palette)
    return _encoded(picture)


def _encoded(picture: "Image.Image") -> str:
    stream = io.BytesIO()
    picture.save(stream, "PNG")
    return base64.b64encode(stream.getvalue()).decode()
