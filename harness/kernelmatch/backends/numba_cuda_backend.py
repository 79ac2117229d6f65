"""Numba CUDA."""

from __future__ import annotations

from importlib.metadata import version
from typing import Any

import numpy as np
from numba import cuda
from numba.cuda.cudadrv import driver

from kernelmatch.backends.base import DeviceArray
from kernelmatch.backends.cuda_base import CudaBackend, address_of
from kernelmatch.model.definitions import Array


class NumbaCudaBackend(CudaBackend):
    def __init__(self, device: str | None) -> None:
        versions = {name: version(name) for name in ("numba", "numba-cuda")}
        super().__init__("numba-cuda", device, versions)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceArray:
        return cuda.device_array(shape, dtype)

    def view(
        self, block: DeviceArray, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> DeviceArray:
        data = (address_of(block) + offset, False)
        interface = {"shape": shape, "typestr": dtype.str, "data": data, "version": 3}
        return cuda.from_cuda_array_interface(interface, owner=block, sync=False)

    def upload(self, target: DeviceArray, source: Array) -> None:
        # Not copy_to_device: it drops axes of stride 0, which NumPy may give to a length of 1.
        driver.host_to_device(target, source, source.nbytes)

    def download(self, target: Array, source: DeviceArray) -> None:
        driver.device_to_host(target, source, target.nbytes)

    def to_device(self, source: Array) -> DeviceArray:
        return cuda.to_device(source)

    def to_host(self, source: DeviceArray) -> Array:
        return np.asarray(source.copy_to_host())

    def pinned(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        return np.asarray(cuda.pinned_array(shape, dtype))

    def release(self) -> None:
        # Numba frees in batches, and a batch left for later would land inside some timing.
        cuda.current_context().memory_manager.deallocations.clear()
