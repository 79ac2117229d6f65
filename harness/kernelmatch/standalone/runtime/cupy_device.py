"""CuPy's arrays, on the caller's current device and stream."""

import threading
from collections.abc import Hashable, Sequence
from typing import Any

import cupy
import numpy as np

from kernelmatch.core.arrays import Array
from kernelmatch.standalone.runtime.port import PortDevice


class CupyDevice(PortDevice):
    """CuPy launches and allocates on its current stream, so only a graph must be told of that."""

    array_type = cupy.ndarray

    def __init__(self, stream: Any) -> None:
        self.stream, self.stream_handle = stream, stream.ptr

    @classmethod
    def place_of(cls, arrays: Sequence[Any]) -> tuple[Hashable, tuple[Any, ...]]:
        ordinal, stream = cupy.cuda.runtime.getDevice(), cupy.cuda.get_current_stream()
        if any(array.data.device_id != ordinal for array in arrays):
            raise ValueError("an array is not on the current device; call it in `with x.device:`")
        # The handle of the per-thread default stream means another stream in each thread.
        is_per_thread = stream.ptr == cupy.cuda.runtime.streamPerThread
        return (ordinal, stream.ptr, is_per_thread and threading.get_ident()), (stream,)

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Any:
        return cupy.empty(shape, dtype)

    def upload(self, array: Array) -> Any:
        target = cupy.empty(array.shape, array.dtype)
        target.set(array)
        return target

    def download(self, array: Any, target: Array | None = None) -> Array:
        return np.asarray(
            array.get(out=np.empty(array.shape, array.dtype) if target is None else target)
        )

    def is_dense(self, array: Any) -> bool:
        return bool(array.flags.c_contiguous)

    def copy(self, dense: Any, strided: Any, is_back: bool) -> None:
        cupy.copyto(*((strided, dense) if is_back else (dense, strided)))

    def memory_of(self, array: Any) -> tuple[Hashable, int]:
        return "device", array.data.ptr
