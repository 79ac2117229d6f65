"""Buffers that stand for JAX's immutable arrays, and how they are inspected and borrowed."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from kernelmatch.backends.abilities.arrays import ArrayInspector, ArrayLayout, ArrayViews
from kernelmatch.backends.base import Backend, DeviceArray
from kernelmatch.backends.cuda.with_cpu_fallback import OwnCudaArrayInterop
from kernelmatch.core.arrays import Array
from kernelmatch.core.errors import Unsupported


@dataclass(eq=False)
class JaxBuffer:
    """Stands for a mutable array. Writing to it puts another JAX array in it."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    array: Any = None

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def array_in(value: DeviceArray) -> Any:
    """Return a buffer's JAX array. A kernel's result is such an array already."""
    return value.array if type(value) is JaxBuffer else value


class JaxArrays(ArrayInspector):
    """Inspects the JAX arrays on one device, which are always contiguous."""

    _backend: Backend

    def __init__(self, backend: Backend, device: Any) -> None:
        super().__init__(backend)
        self._device = device

    def is_array(self, value: Any) -> bool:
        return super().is_array(value) and value.devices() == {self._device}

    @cached_property
    def _array_type(self) -> type:
        return type(array_in(self._backend.to_device(np.zeros(1, np.uint8))))

    def layout_of(self, array: DeviceArray) -> ArrayLayout:
        shape, itemsize = array.shape, array.dtype.itemsize
        strides = tuple(itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return ArrayLayout(shape, strides, array.dtype)

    def starts_in(self, array: DeviceArray, other: DeviceArray) -> bool:
        array, other = array_in(array), array_in(other)
        if array.is_deleted() or other.is_deleted():  # It was donated to a kernel.
            return False
        return bool(array.unsafe_buffer_pointer() == other.unsafe_buffer_pointer())

    def as_contiguous(self, array: DeviceArray) -> DeviceArray:
        return array

    def rewrap(self, array: JaxBuffer) -> None:
        import jax

        old = array.array
        if not old.is_deleted():
            with self._backend.settings.applied():
                array.array = jax.make_array_from_single_device_arrays(
                    old.shape, old.sharding, [old]
                )


class JaxViews(ArrayViews):
    """JAX has no views, and needs none, since no kernel can write to or near its arrays."""

    _backend: Backend

    def view(
        self, block: JaxBuffer, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> JaxBuffer:
        raise Unsupported("JAX has no views")

    def alias(self, array: JaxBuffer) -> JaxBuffer:
        return array

    def read_bytes(self, target: Array, block: DeviceArray, offset: int) -> None:
        with self._backend.settings.applied():
            target[...] = array_in(block)[offset : offset + target.nbytes]


class JaxInterop(OwnCudaArrayInterop):
    """Takes a caller's JAX arrays, and gives the caller JAX arrays back."""

    library = "jax"

    @classmethod
    def from_other_library(cls, array: Any) -> Any:
        import jax

        with jax.enable_x64(True):  # Otherwise JAX would narrow a 64-bit result.
            return jax.numpy.from_dlpack(array)

    def borrow(self, array: Any) -> JaxBuffer | None:
        if not self._backend.arrays.is_array(array):
            return None
        if array.weak_type:  # It would be promoted as a Python number is, unlike NumPy's array.
            with self._backend.settings.applied():
                array = array.astype(array.dtype)
        return JaxBuffer(array.shape, array.dtype, array.block_until_ready())

    def export(self, array: DeviceArray) -> Any:
        return array_in(array)
