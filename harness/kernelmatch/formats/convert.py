"""Converts a frame to the dtype and kind that an operation takes.

No value changes silently: a conversion is exact, adds a note to the source, or raises.
"""

from typing import Any

import numpy as np

from kernelmatch.core.arrays import Array
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.formats.source import Source


def as_dtype(values: Array, dtype: np.dtype[Any], source: Source) -> Array:
    """Return the values in this dtype and C order, copying only if needed."""
    if values.dtype.kind == "c" and dtype.kind != "c":
        raise KernelmatchError(f"{source.name} is complex; give its real part or its magnitude")
    with np.errstate(all="ignore"):
        converted = np.asarray(values, dtype, order="C")
        if not _is_always_exact(values.dtype, dtype):
            check = _check_rounding if dtype.kind in "fc" else _require_exact
            check(values, converted, source)
    return converted


def as_dtype_unless_widening(values: Array, dtype: np.dtype[Any], source: Source) -> Array:
    """Convert like `as_dtype`, but leave an exact widening to whoever copies the values next."""
    return values if _is_always_exact(values.dtype, dtype) else as_dtype(values, dtype, source)


def _is_always_exact(from_dtype: np.dtype[Any], to_dtype: np.dtype[Any]) -> bool:
    # NumPy calls int64 to float64 safe, though it rounds above 2**53.
    is_64_bit_integer = from_dtype.kind in "iu" and from_dtype.itemsize == 8
    if is_64_bit_integer and to_dtype.kind in "fc":
        return False
    return np.can_cast(from_dtype, to_dtype)


def _require_exact(values: Array, converted: Array, source: Source) -> None:
    is_changed = converted != values
    if is_changed.any():
        example = values[is_changed].flat[0]
        what = "missing data" if np.isnan(example) else f"the value {example}"
        raise KernelmatchError(
            f"{source.name} holds {what}, which {converted.dtype} cannot; scale it to whole "
            f"numbers in the range of {converted.dtype} first"
        )


def _check_rounding(values: Array, converted: Array, source: Source) -> None:
    """Raise if a value overflowed, and add a note if one was rounded."""
    dtype = converted.dtype
    is_changed = (converted.astype(values.dtype) != values) & ~np.isnan(values)
    if not is_changed.any():
        return
    has_overflowed = is_changed & np.isinf(converted)
    if has_overflowed.any():
        raise KernelmatchError(
            f"{source.name} holds {values[has_overflowed].flat[0]:g}, which is beyond {dtype}; "
            "rescale it, or mark such values as missing"
        )
    digits = np.finfo(dtype).precision + 1
    source.add_note(f"{values.dtype.name} values lose precision as {dtype} ({digits} digits)")


def is_grey(frame: Array) -> bool:
    """Return whether the three channels of a colour frame are equal, apart from holes."""
    same = frame == frame[..., :1]
    return bool(same.all() or (frame.dtype.kind == "f" and (same | np.isnan(frame)).all()))


def require_full_depth(source: Source) -> None:
    """Raise if the source's decoder keeps only 8 bits of deeper samples."""
    if source.is_reduced_to_8_bits:
        fix = (
            "convert it with ffmpeg -c:v ffv1 -pix_fmt gray16le, or export its frames as 16-bit PNG"
            if source.is_video
            else "save it upright, or one band of it as plain 16-bit grey"
        )
        raise KernelmatchError(
            f"{source.name} has {source.bit_depth}-bit samples, of which only 8 bits can "
            f"be read; {fix}"
        )


def as_plane(frame: Array, source: Source) -> Array:
    """Return one channel. Grey that was saved as colour will do, since WebP has no other way."""
    if not source.is_colour:
        return frame
    if not is_grey(frame):
        raise KernelmatchError(
            f"{source.name} is in colour, and this input is a single band; "
            "convert it to grey or save one channel"
        )
    return frame[..., 0]


def as_colour(frame: Array, dtype: np.dtype[Any], source: Source) -> Array:
    """Return (H, W, 3). Grey is repeated, and 16 bits are cut to 8 if `dtype` needs that."""
    if dtype == np.uint8 and frame.dtype.kind == "u" and frame.dtype.itemsize == 2:
        source.add_note("16-bit values scaled to 8 bits")
        frame = (frame >> 8).astype(np.uint8)
    if frame.ndim == 2:
        source.add_note("grey, so red, green and blue are equal")
        return np.repeat(frame[..., None], 3, axis=2)
    return frame
