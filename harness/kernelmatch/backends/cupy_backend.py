"""CuPy."""

from __future__ import annotations

from typing import Any

import cupy
import cupyx
import numpy as np

from kernelmatch.backends.base import DeviceArray
from kernelmatch.backends.cuda_base import CudaBackend
from kernelmatch.model.definitions import Array


class CuPyBackend(CudaBackend):
    def __init__(self, device: str | None) -> None:
        nvrtc = "{}.{}".format(*cupy.cuda.nvrtc.getVersion())
        super().__init__("cupy", device, {"cupy": cupy.__version__, "nvrtc": nvrtc})

    def activate(self) -> None:
        cupy.cuda.Device(self.card.ordinal).use()
        super().activate()

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceArray:
        return cupy.empty(shape, dtype)

    def view(
        self, block: DeviceArray, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> DeviceArray:
        return cupy.ndarray(shape, dtype, block.data + offset)

    def upload(self, target: DeviceArray, source: Array) -> None:
        target.set(source)

    def download(self, target: Array, source: DeviceArray) -> None:
        source.get(out=target)

    def to_device(self, source: Array) -> DeviceArray:
        return cupy.asarray(source)

    def to_host(self, source: DeviceArray) -> Array:
        return np.asarray(source.get())

    def pinned(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        return np.asarray(cupyx.empty_pinned(shape, dtype))

    def release(self) -> None:
        cupy.get_default_memory_pool().free_all_blocks()
        cupy.get_default_pinned_memory_pool().free_all_blocks()
