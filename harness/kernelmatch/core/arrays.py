"""Array types, and helpers for an array's layout in memory."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
NUMERIC_KINDS = "biufc"


def to_native(array: Any) -> Array:
    """Return it C-contiguous, in native byte order and with normal bools, copying if needed."""
    array = np.asarray(array)
    return normalise_bools(np.asarray(array, dtype=native_dtype(array.dtype), order="C"))


def native_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return NumPy's own object for a number's dtype in native byte order.

    With an equal copy of that, `np.asarray(x, float)` would return a view of `x`, and not `x`.
    """
    return np.dtype(dtype.type) if dtype.kind in NUMERIC_KINDS else dtype.newbyteorder("=")


def normalise_bools(array: Array) -> Array:
    """Return the array with every True stored as 1.

    NumPy takes any byte but 0 as true, whereas other libraries would add up the byte's value.
    """
    if array.dtype != bool or array.view(np.uint8).max(initial=0) <= 1:
        return array
    return np.asarray(array.view(np.uint8) != 0)


def byte_view(array: Array) -> Array:
    """Return a contiguous array's memory as a flat array of bytes."""
    return array.reshape(-1).view(np.uint8)


def is_c_ordered(array: Any) -> bool:
    """Return whether an array of any library is C-contiguous, judging by its strides."""
    expected_stride = array.dtype.itemsize
    for length, stride in zip(array.shape[::-1], array.strides[::-1], strict=True):
        if length > 1 and stride != expected_stride:
            return False
        expected_stride *= length
    return True


def has_overlapping_elements(array: Any) -> bool:
    """Return whether several elements may share memory, as in a broadcast or a sliding window."""
    span_bytes = array.dtype.itemsize
    for stride, length in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if length > 1 and stride < span_bytes:
            return True
        span_bytes += stride * (length - 1)
    return False


class FrameList:
    """A stack held as separate frames, so that it can be uploaded without first joining them."""

    def __init__(self, frames: Sequence[Array]) -> None:
        self._frames = frames
        self.shape = (len(frames), *frames[0].shape)
        self.dtype: np.dtype[Any] = np.result_type(*{frame.dtype for frame in frames})

    def __len__(self) -> int:
        return len(self._frames)

    def __iter__(self) -> Iterator[Array]:
        return iter(self._frames)

    def __getitem__(self, index: tuple[slice, ...]) -> "FrameList":
        return FrameList([frame[index[1:]] for frame in self._frames[index[0]]])

    def __array__(self, dtype: np.dtype[Any] | None = None, copy: bool | None = None) -> Array:
        return np.stack(self._frames, dtype=dtype or self.dtype)


HostInput = Array | FrameList
"""An input as the user holds it, in any memory order and in any dtype that widens exactly."""
