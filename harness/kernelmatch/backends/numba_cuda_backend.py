"""The Numba CUDA backend allocates and transfers Numba's device arrays on an NVIDIA card."""

import os
import re
import warnings
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

from kernelmatch.backends.abilities.diagnosis import Obstacle
from kernelmatch.backends.abilities.settings import KernelSettings
from kernelmatch.backends.base import DeviceArray
from kernelmatch.backends.cuda.base import CudaBackend, CudaInterop, CudaMemory, CudaViews
from kernelmatch.backends.cuda.diagnosis import CudaDiagnosis, cuda_install_hint, version_obstacles
from kernelmatch.backends.cuda.driver import address_of
from kernelmatch.core.arrays import Array
from kernelmatch.core.machine import installed_versions


def _parse_version(version: str) -> tuple[int, ...]:
    return tuple(int(number) for number in re.findall(r"\d+", version)[:3])


class _NumbaCudaDiagnosis(CudaDiagnosis):
    """Checks for numba-cuda, and for the settings and versions under which it cannot work."""

    def obstacles(self) -> Iterator[Obstacle]:
        yield from super().obstacles()
        if os.environ.get("NUMBA_ENABLE_CUDASIM", "0") not in ("", "0"):
            yield Obstacle(
                "Numba's simulator is on, and it is no GPU", "unset NUMBA_ENABLE_CUDASIM"
            )
        versions = installed_versions("numba-cuda", "cuda-bindings")
        if not (version := versions.get("numba-cuda")):
            yield Obstacle("numba-cuda is not installed", cuda_install_hint())
            return
        if _parse_version(np.__version__) >= (2, 5, 0) and _parse_version(version) <= (0, 30, 4):
            cause = f"numba-cuda {version} compiles nothing under NumPy {np.__version__}"
            yield Obstacle(cause, 'pip install "numpy<2.5"')
        if "cuda-bindings" in versions:
            cuda_version = _parse_version(versions["cuda-bindings"])[0]
            yield from version_obstacles("cuda-bindings", cuda_version, cuda_install_hint())


class _NumbaCudaViews(CudaViews):
    """Views as Numba's device arrays, which do not synchronise."""

    def view(
        self, block: DeviceArray, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> DeviceArray:
        from numba import cuda

        data = (address_of(block) + offset, False)
        interface = {"shape": shape, "typestr": dtype.str, "data": data, "version": 3}
        return cuda.from_cuda_array_interface(interface, owner=block, sync=False)


class _NumbaCudaInterop(CudaInterop):
    """Wraps a caller's array in one of Numba's."""

    def _as_own_array(self, array: Any) -> DeviceArray:
        from numba import cuda

        return cuda.as_cuda_array(array, sync=False)


class _NumbaCudaMemory(CudaMemory):
    """Numba frees memory in batches, and a batch left for later would land inside some timing."""

    def release_unused(self) -> None:
        from numba import cuda

        super().release_unused()
        cuda.current_context().memory_manager.deallocations.clear()


class _NumbaCudaSettings(KernelSettings):
    """Numba warns of each launch that has too few blocks to fill the card."""

    def silence_small_input_warnings(self) -> None:
        warnings.filterwarnings("ignore", ".*Grid size .* under-utilization")


class NumbaCudaBackend(CudaBackend):
    """Runs kernels that are written in Python and compiled by `numba.cuda.jit`."""

    name = "numba-cuda"
    modules = ("numba.cuda",)
    cold_cache_variables: ClassVar = {**CudaBackend.cold_cache_variables, "NUMBA_CACHE_DIR": None}
    variable_prefixes = ("NUMBA_",)
    usual_rank = 12
    diagnosis = _NumbaCudaDiagnosis(name)
    interop_class = _NumbaCudaInterop

    def open(self, device: str | None) -> None:
        from numba import cuda
        from numba.cuda.cudadrv import driver

        from kernelmatch.backends.numba_shared.cache import NumbaCodeCache

        self._cuda, self._driver = cuda, driver
        self.open_card(device, installed_versions("numba", "numba-cuda"))
        self.views = _NumbaCudaViews(self)
        self.memory = _NumbaCudaMemory(self)
        self.settings = _NumbaCudaSettings()
        self.code_cache = NumbaCodeCache(target=(self.record.device, self.record.versions))

    def run_test_kernel(self, out: DeviceArray, x: DeviceArray) -> None:
        cuda = self._cuda

        def double(out: DeviceArray, x: DeviceArray) -> None:
            i = cuda.grid(1)
            out[i] = x[i] + x[i]

        cuda.jit(double)[1, x.size](out, x)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceArray:
        return self._cuda.device_array(shape, dtype)

    def empty_pinned(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        return np.asarray(self._cuda.pinned_array(shape, dtype))

    def upload(self, target: DeviceArray, source: Array) -> None:
        # copy_to_device would drop an axis of stride 0, which NumPy may give to a length of 1.
        self._driver.host_to_device(target, source, source.nbytes)

    def download(self, target: Array, source: DeviceArray) -> None:
        self._driver.device_to_host(target, source, target.nbytes)

    def to_device(self, source: Array) -> DeviceArray:
        return self._cuda.to_device(source)

    def to_host(self, source: DeviceArray) -> Array:
        return np.asarray(source.copy_to_host())
