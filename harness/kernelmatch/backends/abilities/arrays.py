"""Inspects a library's arrays, and makes views of their memory."""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from kernelmatch.backends.abilities import BackendCore, DeviceArray
from kernelmatch.core.arrays import Array, is_c_ordered


class ArrayLayout(NamedTuple):
    """How an array of any library lies in memory, in NumPy's terms."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]


class ArrayInspector:
    """Answers the verifier's questions about the arrays that a kernel returns.

    The defaults suit NumPy's own arrays.
    """

    def __init__(self, backend: BackendCore) -> None:
        self._backend = backend

    def is_array(self, value: object) -> bool:
        """Return whether the type is exactly the library's. A subclass could put off its work."""
        return type(value) is self._array_type

    @cached_property
    def _array_type(self) -> type:
        return type(self._backend.empty((1,), np.dtype(np.uint8)))

    def layout_of(self, array: DeviceArray) -> ArrayLayout:
        return ArrayLayout(tuple(array.shape), array.strides, array.dtype)

    def starts_in(self, array: DeviceArray, other: DeviceArray) -> bool:
        """Return whether `array` begins inside the memory of `other`."""
        return bool(np.may_share_memory(array, other))

    def as_contiguous(self, array: DeviceArray) -> DeviceArray | None:
        """Return the array or a copy that can be downloaded, or None if there can be neither."""
        return array if is_c_ordered(array) else None

    def cast(self, array: DeviceArray, dtype: np.dtype[Any]) -> DeviceArray:
        """Return a copy in the dtype, or the array itself if the library cannot cast."""
        return array.astype(dtype) if hasattr(array, "astype") else array

    def rewrap(self, array: DeviceArray) -> None:
        """Give kernels a new object for the same values, where arrays are immutable.

        There, new values always come in a new object. No check could therefore catch a kernel
        that caches its result by the object's identity.
        """


class ArrayViews:
    """Makes arrays that lie inside other arrays, for guard bands and for the frames of a stack.

    The defaults suit a library that slices as NumPy does. Most others override only `view`.
    """

    def __init__(self, backend: BackendCore) -> None:
        self._backend = backend

    def allocate_block(self, nbytes: int) -> DeviceArray:
        """Return new bytes for `view` to divide up."""
        return self._backend.empty((nbytes,), np.dtype(np.uint8))

    def view(
        self, block: DeviceArray, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> DeviceArray:
        """Return an array inside a block of bytes. `offset` must be a multiple of 4096."""
        return block[offset : offset + math.prod(shape) * dtype.itemsize].view(dtype).reshape(shape)

    def alias(self, array: DeviceArray) -> DeviceArray:
        """Return another object for the same memory, which a kernel may reshape without harm."""
        return self.view(array, 0, array.shape, array.dtype)

    def write_bytes(self, block: DeviceArray, offset: int, source: Array) -> None:
        """Upload bytes to any offset in a block."""
        self._backend.upload(self.view(block, offset, source.shape, source.dtype), source)

    def read_bytes(self, target: Array, block: DeviceArray, offset: int) -> None:
        """Download bytes from any offset in a block."""
        self._backend.download(target, self.view(block, offset, target.shape, target.dtype))

    def frame_view(self, stack: DeviceArray, index: int) -> DeviceArray | None:
        """Return a view of one frame, or None if it would not be aligned as a new array is."""
        return None

    def write_frame(self, stack: DeviceArray, index: int, source: DeviceArray) -> None:
        stack[index] = source
