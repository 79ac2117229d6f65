"""Sources for arrays that are passed from Python, and for .npy files."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from kernelmatch.core.arrays import NUMERIC_KINDS, Array
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.shape_rule import ArrayKind
from kernelmatch.formats.errors import explain_decode_errors
from kernelmatch.formats.raw_frames import RawFrames
from kernelmatch.formats.source import ALL, Source, mask_to_nan, without_unit_axes

# In these modes of Pillow's, the numbers are neither grey levels nor red, green and blue.
_NON_RGB_MODES = ("P", "PA", "CMYK", "YCbCr", "LAB", "HSV")


class _NdarraySource(Source):
    """An array with no metadata. Its shape may mean colour or a stack, so the caller must say."""

    def _interpret(self, shape: tuple[int, ...], dtype: np.dtype[Any], expects: ArrayKind) -> None:
        if dtype.kind not in NUMERIC_KINDS:
            raise KernelmatchError(f"{self.name} has dtype {dtype}; give a numeric array")
        self._shape = shape
        ends_in_channels = len(shape) >= 3 and shape[-1] in (3, 4)
        self.is_colour = expects == "colour" and ends_in_channels
        if self.is_colour:
            self.set_shape(shape[:-1])
        elif expects == "stack" and len(shape) == 3:  # Its frames may be one pixel wide.
            self.set_shape(shape)
        else:
            self.set_shape(without_unit_axes(shape))
        self._frame_shape = (*self.size, shape[-1]) if self.is_colour else self.size
        max_axes = 4 if self.is_colour else 3
        self.is_image = len(shape) >= 2 and len(without_unit_axes(shape)) <= max_axes
        has_picture_shape = ends_in_channels and len(shape) == 3 and min(shape[:2]) > 16
        self.looks_like_colour = has_picture_shape and (expects != "stack" or dtype.kind == "u")
        if self.is_colour and shape[-1] == 4:
            self.add_note("the fourth channel is taken as alpha and dropped")

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    def frames(self) -> Iterator[Array]:
        return (self.read_band(index, ALL) for index in range(self.frame_count))

    def _without_alpha(self, values: Array) -> Array:
        return values[..., :3] if self.is_colour else values


class ArraySource(_NdarraySource):
    """An array in memory, which may be masked, or a Pillow image."""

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
    """A number that stands for a uniform image, such as 0 for no dark or 1 for no flat."""

    def __init__(self, value: float, size: tuple[int, int]) -> None:
        super().__init__(f"{value:g}", np.broadcast_to(value, size), "plane")


class NpySource(_NdarraySource):
    """A .npy file, which is read in bands unless it is in Fortran order."""

    def __init__(self, name: str, path: Path, expects: ArrayKind) -> None:
        super().__init__(name, path)
        with explain_decode_errors(name), path.open("rb") as stream:
            major_version, _ = np.lib.format.read_magic(stream)
            if major_version == 1:
                shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(stream)
            else:
                shape, is_fortran, dtype = np.lib.format.read_array_header_2_0(stream)
            offset = stream.tell()
        self._interpret(shape, dtype, expects)
        self._raw = RawFrames(name, path, offset, self.frame_count, self._frame_shape, dtype)
        self._raw.check_length()
        self.can_seek_rows = not is_fortran

    def frames(self) -> Iterator[Array]:
        if self.can_seek_rows:
            return super().frames()
        frames = self.read_all().reshape(self.frame_count, *self._frame_shape)
        return map(self._without_alpha, frames)

    def read_band(self, frame: int, rows: slice) -> Array:
        return self._without_alpha(self._raw.read_band(frame, rows))

    def read_all(self) -> Array:
        with explain_decode_errors(self.name):
            return np.asarray(np.load(self._raw.path, allow_pickle=False))


def _as_array(values: Any) -> Array:
    """Convert to NumPy. np.asarray alone would drop masks, and take palette numbers as colours."""
    if hasattr(values, "getbands") and values.mode in _NON_RGB_MODES:  # It is a Pillow image.
        return np.asarray(values.convert("RGB"))
    if hasattr(values, "unmasked"):  # It is astropy's Masked.
        return np.ma.MaskedArray(np.asarray(values.unmasked), values.mask)
    if getattr(values, "mask", None) is not None and hasattr(values, "uncertainty"):
        return np.ma.MaskedArray(values.data, values.mask)  # It is astropy's NDData or CCDData.
    return values if isinstance(values, np.ma.MaskedArray) else np.asarray(values)
