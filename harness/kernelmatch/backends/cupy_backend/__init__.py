"""The CuPy backend allocates and transfers CuPy's arrays on an NVIDIA card."""

import sys
from contextlib import AbstractContextManager
from operator import methodcaller
from typing import Any, ClassVar

import numpy as np

from kernelmatch.backends.abilities.settings import GlobalSetting, KernelSettings
from kernelmatch.backends.base import Backend, DeviceArray
from kernelmatch.backends.cuda.base import (
    CudaArrays,
    CudaBackend,
    CudaInterop,
    CudaMemory,
    CudaViews,
)
from kernelmatch.backends.cuda.driver import is_cuda_array
from kernelmatch.backends.cupy_backend.compiler import CuPyCompiler
from kernelmatch.backends.cupy_backend.diagnosis import CuPyDiagnosis
from kernelmatch.core.arrays import Array


class _CuPyArrays(CudaArrays):
    """CuPy's arrays, of which it can make a contiguous copy."""

    _backend: Backend

    def as_contiguous(self, array: DeviceArray) -> DeviceArray:
        if array.flags.c_contiguous:
            return array
        import cupy

        with self._backend.settings.applied():
            return cupy.ascontiguousarray(array)


class _CuPyViews(CudaViews):
    """Makes views of device memory as CuPy's arrays."""

    def view(
        self, block: DeviceArray, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> DeviceArray:
        import cupy

        return cupy.ndarray(shape, dtype, block.data + offset)


class _CuPyInterop(CudaInterop):
    """Takes a caller's array through the CUDA array interface, or else through DLPack."""

    @classmethod
    def can_borrow(cls, array: Any) -> bool:
        return is_cuda_array(array)

    def _as_own_array(self, array: Any) -> DeviceArray:
        import cupy

        if hasattr(array, "__cuda_array_interface__"):
            return cupy.asarray(array)
        return cupy.from_dlpack(array)


class _CuPyMemory(CudaMemory):
    """CuPy keeps freed memory in two pools, one for the card and one for pinned memory."""

    def release_unused(self) -> None:
        import cupy

        super().release_unused()
        cupy.get_default_pinned_memory_pool().free_all_blocks()


class _CuPySettings(KernelSettings):
    """Our copies are ordered with the default stream, and a caller may have left that stream."""

    def _override(self) -> AbstractContextManager[None]:
        import cupy

        default_stream: AbstractContextManager[None] = cupy.cuda.Stream.null
        return default_stream


class CuPyBackend(CudaBackend):
    """Runs CuPy's array functions, and kernels that it compiles with NVRTC."""

    name = "cupy"
    modules = ("cupy", "cupyx")
    cold_cache_variables: ClassVar = {**CudaBackend.cold_cache_variables, "CUPY_CACHE_DIR": None}
    variable_prefixes = ("CUPY_", "NVCC_")
    usual_rank = 10
    as_is_name = "as_is"
    diagnosis = CuPyDiagnosis(name)
    interop_class = _CuPyInterop

    def open(self, device: str | None) -> None:
        import cupy
        import cupyx

        self._cupy, self._cupyx = cupy, cupyx
        nvrtc = "{}.{}".format(*cupy.cuda.nvrtc.getVersion())
        self.open_card(device, {"cupy": cupy.__version__, "nvrtc": nvrtc})
        self.flushes_subnormals = True  # It compiles its own kernels with -ftz=true.
        self.arrays = _CuPyArrays(self)
        self.views = _CuPyViews(self)
        self.memory = _CuPyMemory(self)
        self.settings = _CuPySettings()
        self.numpy_compiler = CuPyCompiler(cupy, self.to_device)

    def run_test_kernel(self, out: DeviceArray, x: DeviceArray) -> None:
        self._cupy.ElementwiseKernel("float32 x", "float32 o", "o = 2 * x", "twice")(x, out)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceArray:
        with self.settings.applied():
            return self._cupy.empty(shape, dtype)

    def empty_pinned(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        return np.asarray(self._cupyx.empty_pinned(shape, dtype))

    def upload(self, target: DeviceArray, source: Array) -> None:
        with self.settings.applied():
            target.set(source)

    def download(self, target: Array, source: DeviceArray) -> None:
        with self.settings.applied():
            source.get(out=target)

    def to_device(self, source: Array) -> DeviceArray:
        with self.settings.applied():
            return self._cupy.asarray(source)

    def to_host(self, source: DeviceArray) -> Array:
        with self.settings.applied():
            return np.asarray(source.get())

    def activate(self) -> None:
        self._cupy.cuda.Device(self.card.ordinal).use()
        super().activate()

    @classmethod
    def global_settings(cls) -> dict[str, GlobalSetting]:
        cuda = sys.modules.get("cupy.cuda")
        if not cuda or not cuda.is_available():
            return {}
        pool = sys.modules["cupy"].get_default_memory_pool()
        use_stream = methodcaller("use")
        return {
            "cupy stream": GlobalSetting(cuda.get_current_stream, use_stream, cuda.Stream.null),
            "cupy allocator": GlobalSetting(cuda.get_allocator, cuda.set_allocator, pool.malloc),
        }
