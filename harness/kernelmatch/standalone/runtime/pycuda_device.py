"""PyCUDA's arrays, on the default stream of the caller's context."""

import functools
import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from pycuda import driver, gpuarray
from pycuda.compiler import SourceModule

from kernelmatch.core.arrays import Array
from kernelmatch.standalone.runtime.block_pool import BlockPool
from kernelmatch.standalone.runtime.port import PortDevice
from kernelmatch.standalone.runtime.strided_copy import STRIDED_COPY, strided_layout


class PycudaDevice(PortDevice):
    """A GPUArray names no stream. The default one waits for the caller's, as they do for it."""

    array_type = gpuarray.GPUArray
    stream_handle = 0

    def __init__(self, context: Any) -> None:
        """A caller without a context gets the first card's, for the length of each call."""
        driver.init()
        self._is_callers = context is not None
        self._context = context if self._is_callers else driver.Device(0).retain_primary_context()
        # PyCUDA's own pool aborts the process if an array is dropped while no context is current.
        self._pool = BlockPool(driver.mem_alloc)

    @classmethod
    def place_of(cls, arrays: Sequence[Any]) -> tuple[Hashable, tuple[Any, ...]]:
        context = driver.Context.get_current()
        return None if context is None else context.handle, (context,)

    def begin_call(self) -> None:
        if not self._is_callers:
            self._context.push()

    def end_call(self) -> None:
        if not self._is_callers:
            self._context.pop()

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Any:
        shape, dtype = tuple(map(int, shape)), np.dtype(dtype)
        owner = self._pool.take(math.prod(shape) * dtype.itemsize)
        return gpuarray.GPUArray(shape, dtype, base=owner, gpudata=owner.block)

    def upload(self, array: Array) -> Any:
        target = self.empty(array.shape, array.dtype)
        if array.size:
            driver.memcpy_htod(target.gpudata, array)
        return target

    def download(self, array: Any, target: Array | None = None) -> Array:
        target = np.empty(array.shape, array.dtype) if target is None else target
        if target.size:
            driver.memcpy_dtoh(target, array.gpudata)
        return target

    def is_dense(self, array: Any) -> bool:
        return bool(array.flags.c_contiguous)

    @functools.cached_property
    def _strided_copy(self) -> Any:
        header = "#define KERNEL __global__\n#define GLOBAL\n"
        header += "#define INDEX ((long)blockIdx.x * blockDim.x + threadIdx.x)\n"
        return SourceModule(header + STRIDED_COPY).get_function("strided_copy").prepare("PPP")

    def copy(self, dense: Any, strided: Any, is_back: bool) -> None:
        layout = self.upload(strided_layout(strided, is_back, 0))
        grid = (int(dense.size) + 255) // 256, 1
        self._strided_copy.prepared_call(grid, (256, 1, 1), dense.ptr, strided.ptr, layout.ptr)

    def memory_of(self, array: Any) -> tuple[Hashable, int]:
        return "device", array.ptr
