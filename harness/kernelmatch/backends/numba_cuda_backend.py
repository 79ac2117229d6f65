"""Numba CUDA."""

import os
import re
import warnings
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

from kernelmatch.backends.abilities.transfers import CodeCache, DeviceArray
from kernelmatch.backends.base import Obstacle
from kernelmatch.backends.cuda.base import CudaBackend, cuda_hint, too_new
from kernelmatch.backends.cuda.driver import address_of
from kernelmatch.core.arrays import Array
from kernelmatch.core.machine import installed_versions


def _release(version: str) -> tuple[int, ...]:
    return tuple(int(number) for number in re.findall(r"\d+", version)[:3])


class NumbaCudaBackend(CudaBackend):
    name, modules, usual_rank = "numba-cuda", ("numba.cuda",), 12
    cold_cache_variables: ClassVar = {**CudaBackend.cold_cache_variables, "NUMBA_CACHE_DIR": None}

    def __init__(self, device: str | None) -> None:
        from numba import cuda
        from numba.cuda.cudadrv import driver

        self._cuda, self._driver = cuda, driver
        self.open_card(device, installed_versions("numba", "numba-cuda"))

    @classmethod
    def obstacles(cls) -> Iterator[Obstacle]:
        yield from super().obstacles()
        if os.environ.get("NUMBA_ENABLE_CUDASIM", "0") not in ("", "0"):
            yield Obstacle(
                "Numba's simulator is on, and it is no GPU", "unset NUMBA_ENABLE_CUDASIM"
            )
        versions = installed_versions("numba-cuda", "cuda-bindings")
        if not (own := versions.get("numba-cuda")):
            yield Obstacle("numba-cuda is not installed", cuda_hint())
            return
        if _release(np.__version__) >= (2, 5, 0) and _release(own) <= (0, 30, 4):
            cause = f"numba-cuda {own} compiles nothing under NumPy {np.__version__}"
            yield Obstacle(cause, 'pip install "numpy<2.5"')
        if "cuda-bindings" in versions:
            yield from too_new("cuda-bindings", _release(versions["cuda-bindings"])[0], cuda_hint())

    def silence_small_input_warnings(self) -> None:
        warnings.filterwarnings("ignore", ".*Grid size .* under-utilization")

    def run_test_kernel(self, out: DeviceArray, x: DeviceArray) -> None:
        cuda = self._cuda

        def double(out: DeviceArray, x: DeviceArray) -> None:
            i = cuda.grid(1)
            out[i] = x[i] + x[i]

        cuda.jit(double)[1, x.size](out, x)

    def new_code_cache(self) -> CodeCache:
        from kernelmatch.backends.numba_shared.cache import CudaCache

        return CudaCache((self.record.device, self.record.versions))

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceArray:
        return self._cuda.device_array(shape, dtype)

    def view(
        self, block: DeviceArray, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> DeviceArray:
        data = (address_of(block) + offset, False)
        interface = {"shape": shape, "typestr": dtype.str, "data": data, "version": 3}
        return self._cuda.from_cuda_array_interface(interface, owner=block, sync=False)

    def wrapped(self, foreign: Any) -> DeviceArray:
        return self._cuda.as_cuda_array(foreign, sync=False)

    def upload(self, target: DeviceArray, source: Array) -> None:
        # Not copy_to_device: it drops axes of stride 0, which NumPy may give to a length of 1.
        self._driver.host_to_device(target, source, source.nbytes)

    def download(self, target: Array, source: DeviceArray) -> None:
        self._driver.device_to_host(target, source, target.nbytes)

    def to_device(self, source: Array) -> DeviceArray:
        return self._cuda.to_device(source)

    def to_host(self, source: DeviceArray) -> Array:
        return np.asarray(source.copy_to_host())

    def empty_pinned(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        return np.asarray(self._cuda.pinned_array(shape, dtype))

    def release_unused(self) -> None:
        # Numba frees in batches, and a batch left for later would land inside some timing.
        self._cuda.current_context().memory_manager.deallocations.clear()
