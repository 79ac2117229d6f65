"""PyCUDA."""

from __future__ import annotations

import atexit
import threading
from typing import Any

import numpy as np
import pycuda
from pycuda import driver, gpuarray

from kernelmatch.backends.base import DeviceArray
from kernelmatch.backends.cuda_base import CudaBackend
from kernelmatch.backends.diagnosis import nvcc_version
from kernelmatch.model.definitions import Array


class _Address(int):
    """The `gpudata` of a view. PyCUDA refuses a bare int as a kernel argument, but takes this."""

    @property
    def gpudata(self) -> int:
        return int(self)


class _Pushed:
    """Pops the context when its thread ends: PyCUDA aborts the process if one is left."""

    def __init__(self, context: Any) -> None:
        context.push()
        self._context = context

    def pop(self) -> None:
        if self._context is not None:
            self._context.pop()
            self._context = None

    __del__ = pop


class PyCudaBackend(CudaBackend):
    def __init__(self, device: str | None) -> None:
        driver.init()
        self._thread = threading.local()
        nvcc = "{}.{}".format(*nvcc_version())
        super().__init__("pycuda", device, {"pycuda": pycuda.VERSION_TEXT, "nvcc": nvcc})

    def activate(self) -> None:
        if not hasattr(self._thread, "pushed"):
            # The primary context, which the clock and the other CUDA libraries also use.
            context = driver.Device(self.card.ordinal).retain_primary_context()
            self._thread.pushed = _Pushed(context)
            if threading.current_thread() is threading.main_thread():
                atexit.register(self._thread.pushed.pop)
        super().activate()

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceArray:
        return gpuarray.empty(shape, dtype)

    def view(
        self, block: DeviceArray, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> DeviceArray:
        address = _Address(int(block.gpudata) + offset)
        return gpuarray.GPUArray(shape, dtype, base=block, gpudata=address)

    def upload(self, target: DeviceArray, source: Array) -> None:
        driver.memcpy_htod(target.gpudata, source)

    def download(self, target: Array, source: DeviceArray) -> None:
        driver.memcpy_dtoh(target, source.gpudata)

    def to_device(self, source: Array) -> DeviceArray:
        return gpuarray.to_gpu(source)

    def to_host(self, source: DeviceArray) -> Array:
        return np.asarray(source.get())

    def pinned(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        return np.asarray(driver.pagelocked_empty(shape or (1,), dtype)).reshape(shape)
