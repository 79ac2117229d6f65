"""Arrays from Python, and .npy files."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from kernelmatch.core.arrays import NUMERIC_KINDS, Array
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.shape_rule import ArrayKind
from kernelmatch.formats.raw_frames import RawFrames
from kernelmatch.formats.source import (
    ALL,
    Source,
    explain_decode_errors,
    mask_to_nan,
    without_unit_axes,
)

CODED_MODES = ("P", "PA", "CMYK", "YCbCr", "LAB", "HSV")
"""Pillow's modes whose numbers are neither grey levels nor red, green and blue."""


class _Shaped(Source):
    """Nothing but the shape tells colour from a stack, so the caller says which it expects."""

    def _interpret(self, shape: tuple[int, ...], dtype: np.dtype[Any], expects: ArrayKind) -> None:
        if dtype.kind not in NUMERIC_KINDS:
            raise KernelmatchError(f"{self.name} has dtype {dtype}; give a numeric array")
        self._shape = shape
        self.is_colour = expects == "colour" and len(shape) >= 3 and shape[-1] in (3, 4)
        if self.is_colour:
            self.set_shape(shape[:-1])
        else:
            exact = expects == "stack" and len(shape) == 3  # Its frames may be one pixel wide.
            self.set_shape(shape if exact else without_unit_axes(shape))
        self._frame_shape = self.size + shape[-1:] * self.is_colour
        self.is_image = len(shape) >= 2 and len(without_unit_axes(shape)) <= 3 + self.is_colour
        pictorial = len(shape) == 3 and shape[-1] in (3, 4) and min(shape[:2]) > 16
        self.looks_like_colour = pictorial and (expects != "stack" or dtype.kind == "u")
        if self.is_colour and shape[-1] == 4:
            self.notes.append(f"{self.name}: the fourth channel is taken as alpha and dropped")

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    def frames(self) -> Iterator[Array]:
        return (self.read_band(index, ALL) for index in range(self.frame_count))

    def _without_alpha(self, values: Array) -> Array:
        return values[..., :3] if self.is_colour else values


def _as_array(values: Any) -> Array:
    """np.asarray would drop astropy's masks, and take palette numbers or inks for colours."""
    if hasattr(values, "getbands") and values.mode in CODED_MODES:
        return np.asarray(values.convert("RGB"))
    if hasattr(values, "unmasked"):
        return np.ma.MaskedArray(np.asarray(values.unmasked), values.mask)
    if getattr(values, "mask", None) is not None and hasattr(values, "uncertainty"):
        return np.ma.MaskedArray(values.data, values.mask)
    return values if isinstance(values, np.ma.MaskedArray) else np.asarray(values)


class ArraySource(_Shaped):
    can_seek_rows = True

    def __init__(self, name: str, values: Any, expects: ArrayKind) -> None:
        super().__init__(name, None)
        try:
            self._values = _as_array(values)
        except (TypeError, ValueError) as error:
            raise KernelmatchError(f"{name} is not an array ({error}); give a NumPy one") from None
        self._interpret(self._values.shape, self._values.dtype, expects)
        self._frames = self._values.reshape(self.frame_count, *self._frame_shape)

    def read_band(self, frame: int, rows: slice) -> Array:
        return self._without_alpha(mask_to_nan(self._frames[frame, rows]))

    def read_all(self) -> Array:
        return mask_to_nan(self._values)


class UniformSource(ArraySource):
    """A number in place of an image: 0 for no dark, or 1 for no flat."""

    def __init__(self, value: float, size: tuple[int, int]) -> None:
        super().__init__(f"{value:g}", np.broadcast_to(value, size), "plane")


class NpySource(_Shaped):
    def __init__(self, name: str, path: Path, expects: ArrayKind) -> None:
        super().__init__(name, path)
        with explain_decode_errors(name), path.open("rb") as stream:
            major, _ = np.lib.format.read_magic(stream)
            if major == 1:
                shape, fortran, dtype = np.lib.format.read_array_header_1_0(stream)
            else:
                shape, fortran, dtype = np.lib.format.read_array_header_2_0(stream)
            offset = stream.tell()
        self._interpret(shape, dtype, expects)
        self._raw = RawFrames(name, path, offset, self.frame_count, self._frame_shape, dtype)
        self._raw.check_length()
        self.can_seek_rows = not fortran

    def frames(self) -> Iterator[Array]:
        if self.can_seek_rows:
            return super().frames()
        return map(
            self._without_alpha, self.read_all().reshape(self.frame_count, *self._frame_shape)
        )

    def read_band(self, frame: int, rows: slice) -> Array:
        return self._without_alpha(self._raw.band(frame, rows))

    def read_all(self) -> Array:
        with explain_decode_errors(self.name):
            return np.asarray(np.load(self._raw.path, allow_pickle=False))
