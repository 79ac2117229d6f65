"""NumPy arrays as plain memory."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
NUMERIC_KINDS = "biufc"


def to_native(array: Any) -> Array:
    """C-contiguous, in native byte order and with `plain_bools`, copied only if it has to be."""
    array = np.asarray(array)
    return normalise_bools(np.asarray(array, dtype=array.dtype.newbyteorder("="), order="C"))


def normalise_bools(array: Array) -> Array:
    """With True stored as 1. NumPy takes any byte but 0 as true, and other libraries add it up."""
    if array.dtype != bool or array.view(np.uint8).max(initial=0) <= 1:
        return array
    return np.asarray(array.view(np.uint8) != 0)


def byte_view(array: Array) -> Array:
    """A contiguous array's memory."""
    return array.reshape(-1).view(np.uint8)


def is_c_ordered(array: Any) -> bool:
    """For an array of any library."""
    step = array.dtype.itemsize
    for length, stride in zip(array.shape[::-1], array.strides[::-1], strict=True):
        if length > 1 and stride != step:
            return False
        step *= length
    return True


def has_overlapping_elements(array: Any) -> bool:
    """As a broadcast or a sliding window does."""
    covered = array.dtype.itemsize
    for stride, length in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if length > 1 and stride < covered:
            return True
        covered += stride * (length - 1)
    return False


class FrameList:
    """A stack that is a list of its frames, which need not be copied together to be uploaded."""

    def __init__(self, frames: Sequence[Array]) -> None:
        self._frames = frames
        self.shape = (len(frames), *frames[0].shape)
        self.dtype: np.dtype[Any] = np.result_type(*{each.dtype for each in frames})

    def __len__(self) -> int:
        return len(self._frames)

    def __iter__(self) -> Iterator[Array]:
        return iter(self._frames)

    def __getitem__(self, index: tuple[slice, ...]) -> "FrameList":
        return FrameList([each[index[1:]] for each in self._frames[index[0]]])

    def __array__(self, dtype: np.dtype[Any] | None = None, copy: bool | None = None) -> Array:
        return np.stack(self._frames, dtype=dtype or self.dtype)


HostInput = Array | FrameList
"""An input as the user holds it: in any memory order, and any dtype that widens exactly."""
