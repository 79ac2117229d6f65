"""Giving a frame the dtype and kind that an input has: exactly, with a note, or not at all."""

from __future__ import annotations

from typing import Any

import numpy as np

from kernelmatch.core.arrays import Array
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.formats.source import Source


def as_dtype(values: Array, dtype: np.dtype[Any], source: Source) -> Array:
    """C-contiguous and native, copied only if it has to be."""
    if values.dtype.kind == "c" and dtype.kind != "c":
        raise KernelmatchError(f"{source.name} is complex; give its real part or its magnitude")
    with np.errstate(all="ignore"):
        out = np.asarray(values, dtype, order="C")
        if not _always_exact(values.dtype, dtype):
            _check(values, out, source)
    return out


def as_dtype_unless_widening(values: Array, dtype: np.dtype[Any], source: Source) -> Array:
    """As they are, if they widen to the dtype exactly; that is left to whoever copies them."""
    return values if _always_exact(values.dtype, dtype) else as_dtype(values, dtype, source)


def _always_exact(have: np.dtype[Any], want: np.dtype[Any]) -> bool:
    # NumPy calls int64 to float64 safe, though it rounds above 2**53.
    wide_integer = have.kind in "iu" and have.itemsize == 8 and want.kind in "fc"
    return np.can_cast(have, want) and not wide_integer


def _check(values: Array, converted: Array, source: Source) -> None:
    dtype = converted.dtype
    if dtype.kind not in "fc":
        if (wrong := converted != values).any():
            first = values[wrong].flat[0]
            what = "missing data" if first != first else f"the value {first}"
            raise KernelmatchError(
                f"{source.name} holds {what}, which {dtype} cannot; scale it to whole numbers "
                f"in the range of {dtype} first"
            )
        return
    changed = (converted.astype(values.dtype) != values) & (values == values)
    if not changed.any():
        return
    if (overflown := changed & np.isinf(converted)).any():
        raise KernelmatchError(
            f"{source.name} holds {values[overflown].flat[0]:g}, which is beyond {dtype}; "
            "rescale it, or mark such values as missing"
        )
    digits = np.finfo(dtype).precision + 1
    source.add_note(f"{values.dtype.name} values lose precision as {dtype} ({digits} digits)")


def is_grey(frame: Array) -> bool:
    same = frame == frame[..., :1]
    return bool(same.all() or (frame.dtype.kind == "f" and (same | np.isnan(frame)).all()))


def require_full_depth(source: Source) -> None:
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
    """Grey that was saved as colour is one band still; WebP and palettes have no other way."""
    if not source.is_colour:
        return frame
    if not is_grey(frame):
        raise KernelmatchError(
            f"{source.name} is in colour, and this input is a single band; "
            "convert it to grey or save one channel"
        )
    return frame[..., 0]


def as_colour(frame: Array, dtype: np.dtype[Any], source: Source) -> Array:
    if dtype == np.uint8 and frame.dtype.kind == "u" and frame.dtype.itemsize == 2:
        source.add_note("16-bit values scaled to 8 bits")
        frame = (frame >> 8).astype(np.uint8)
    if frame.ndim == 2:
        source.add_note("grey, so red, green and blue are equal")
        return np.repeat(frame[..., None], 3, axis=2)
    return frame
