"""Numba's device arrays, on the stream of the caller's arrays."""

import math
import threading
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numba import cuda

from kernelmatch.core.arrays import Array
from kernelmatch.standalone.runtime.block_pool import BlockPool
from kernelmatch.standalone.runtime.port import PortDevice


@cuda.jit(cache=True)  # type: ignore[untyped-decorator]
def strided_copy(dense: Any, strided: Any, is_back: bool) -> None:
    i = cuda.grid(1)
    if i < dense.size:
        if is_back:
            strided.flat[i] = dense.flat[i]
        else:
            dense.flat[i] = strided.flat[i]


class NumbaCudaDevice(PortDevice):
    """Numba's arrays each name a stream, and the work goes on the first that is not the default."""

    array_type = cuda.devicearray.DeviceNDArray
    PER_THREAD_STREAM = 2

    def __init__(self, stream: Any) -> None:
        self.stream, self.stream_handle = stream, int(stream)
        self._pool = BlockPool(lambda nbytes: cuda.device_array(nbytes, np.uint8))

    @classmethod
    def place_of(cls, arrays: Sequence[Any]) -> tuple[Hashable, tuple[Any, ...]]:
        streams = {int(array.stream): array.stream for array in arrays}
        handle = next(filter(None, streams), 0)
        for other in streams.keys() - {handle}:
            (streams[other] or cuda.default_stream()).synchronize()
        thread = handle == cls.PER_THREAD_STREAM and threading.get_ident()
        return (cuda.get_current_device().id, handle, thread), (streams.get(handle, 0),)

    def begin_call(self) -> None:
        """A reduction ends with a kernel of one block, of which Numba would warn."""
        self._warned = cuda.config.CUDA_LOW_OCCUPANCY_WARNINGS
        cuda.config.CUDA_LOW_OCCUPANCY_WARNINGS = False

    def end_call(self) -> None:
        cuda.config.CUDA_LOW_OCCUPANCY_WARNINGS = self._warned

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Any:
        shape, dtype = tuple(map(int, shape)), np.dtype(dtype)
        owner = self._pool.take(math.prod(shape) * dtype.itemsize)
        interface = {
            "shape": shape,
            "typestr": dtype.str,
            "data": (owner.block.device_ctypes_pointer.value, False),
            "version": 3,
        }
        array = cuda.from_cuda_array_interface(interface, owner, sync=False)
        array.stream = self.stream  # The array must keep the caller's stream alive.
        return array

    def upload(self, array: Array) -> Any:
        target = self.empty(array.shape, array.dtype)
        if array.size:
            target.copy_to_device(array, self.stream)
        return target

    def download(self, array: Any, target: Array | None = None) -> Array:
        target = np.empty(array.shape, array.dtype) if target is None else target
        if target.size:
            array.copy_to_host(target, self.stream)
            (self.stream or cuda.default_stream()).synchronize()
        return target

    def is_dense(self, array: Any) -> bool:
        return bool(array.is_c_contiguous())

    def copy(self, dense: Any, strided: Any, is_back: bool) -> None:
        strided_copy[(dense.size + 255) // 256, 256, self.stream](dense, strided, is_back)

    def memory_of(self, array: Any) -> tuple[Hashable, int]:
        return "device", array.device_ctypes_pointer.value
