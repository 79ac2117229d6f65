"""CuPy."""

import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from importlib.util import find_spec
from operator import methodcaller
from typing import Any, ClassVar

import numpy as np

from kernelmatch.backends.abilities.transfers import DeviceArray
from kernelmatch.backends.base import GlobalSetting, Obstacle
from kernelmatch.backends.cuda import driver as cuda_driver
from kernelmatch.backends.cuda.base import CudaBackend, cuda_hint, too_new
from kernelmatch.backends.function_copier import NumpySwapper
from kernelmatch.backends.numpy_adapter import (
    Dtypes,
    RefusedError,
    finished_number,
    finishing,
    with_parameters_by_name,
)
from kernelmatch.core.arrays import Array, has_overlapping_elements
from kernelmatch.core.definitions import Kernel
from kernelmatch.core.errors import UnavailableError
from kernelmatch.core.machine import installed_versions

_WHEELS = ("cupy", "cupy-cuda11x", "cupy-cuda12x", "cupy-cuda13x")


def _reinstall() -> str:
    return f"pip uninstall {' '.join(installed_versions(*_WHEELS))}; then {cuda_hint()}"


class CuPyBackend(CudaBackend):
    name, modules, usual_rank, as_is_name = "cupy", ("cupy", "cupyx"), 10, "as_is"
    flushes_subnormals = True  # It compiles its own kernels with -ftz=true.
    cold_cache_variables: ClassVar = {**CudaBackend.cold_cache_variables, "CUPY_CACHE_DIR": None}

    def __init__(self, device: str | None) -> None:
        import cupy
        import cupyx

        self._cupy, self._cupyx = cupy, cupyx
        nvrtc = "{}.{}".format(*cupy.cuda.nvrtc.getVersion())
        self.open_card(device, {"cupy": cupy.__version__, "nvrtc": nvrtc})

    @classmethod
    def obstacles(cls) -> Iterator[Obstacle]:
        yield from super().obstacles()
        wheels = installed_versions(*_WHEELS)
        if len(wheels) > 1:
            cause = f"two CuPy packages overwrite each other ({', '.join(wheels)})"
            yield Obstacle(cause, _reinstall())
        elif not wheels and not find_spec("cupy"):
            yield Obstacle("CuPy is not installed", cuda_hint())
        elif wheel := re.fullmatch(r"cupy-cuda(\d+)x", "".join(wheels)):
            yield from too_new(f"the CuPy wheel {wheel[0]}", int(wheel[1]), _reinstall())

    @classmethod
    def explain_error(cls, message: str) -> UnavailableError:
        missing = re.search(r"\b((?:lib)?(?:nvrtc|cudart|nvvm)[\w.*-]*)", message)
        if missing and re.search(r"No such file|not found|Failure finding", message):
            return UnavailableError(
                f"the CuPy wheel is for a CUDA Toolkit that is not here ({missing[1]} is missing)",
                _reinstall(),
            )
        return super().explain_error(message)

    @classmethod
    def global_settings(cls) -> dict[str, GlobalSetting]:
        if not (cuda := sys.modules.get("cupy.cuda")) or not cuda.is_available():
            return {}
        pool = sys.modules["cupy"].get_default_memory_pool()
        return {
            "cupy stream": GlobalSetting(
                cuda.get_current_stream, methodcaller("use"), cuda.Stream.null
            ),
            "cupy allocator": GlobalSetting(cuda.get_allocator, cuda.set_allocator, pool.malloc),
        }

    def run_test_kernel(self, out: DeviceArray, x: DeviceArray) -> None:
        self._cupy.ElementwiseKernel("float32 x", "float32 o", "o = 2 * x", "twice")(x, out)

    def own_settings(self) -> AbstractContextManager[None]:
        """Our copies are ordered with the default stream, and the caller may have left it."""
        return nullcontext() if self.is_measuring else self._cupy.cuda.Stream.null

    def bind_arguments(
        self, kernel: Kernel, arguments: Sequence[Any], parameters: Mapping[str, Any]
    ) -> Callable[[], object]:
        return self.in_own_settings(super().bind_arguments(kernel, arguments, parameters))

    def take(self, function: Callable[..., Any], dtypes: Dtypes) -> Kernel:
        swapped = NumpySwapper(function, self._cupy, self.to_device).function
        return finishing(with_parameters_by_name(function, swapped), dtypes, self._finished)

    def _finished(self, item: Any, dtype: np.dtype[Any], inputs: Sequence[DeviceArray]) -> Any:
        if isinstance(item, np.ndarray):
            raise RefusedError("its result is a NumPy array, so it was computed on the host")
        if isinstance(item, list):
            item = self._cupy.asarray(item)
        if not isinstance(item, self._cupy.ndarray):
            return finished_number(item, dtype)
        is_borrowed = any(0 <= item.data.ptr - each.data.ptr < each.nbytes for each in inputs)
        is_lazy = not item.flags.c_contiguous and has_overlapping_elements(item)
        if item.dtype != dtype or is_borrowed or is_lazy:
            return item.astype(dtype, order="C")
        return item

    def activate(self) -> None:
        self._cupy.cuda.Device(self.card.ordinal).use()
        super().activate()

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceArray:
        with self.own_settings():
            return self._cupy.empty(shape, dtype)

    def view(
        self, block: DeviceArray, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> DeviceArray:
        return self._cupy.ndarray(shape, dtype, block.data + offset)

    @classmethod
    def can_borrow(cls, foreign: Any) -> bool:
        return cuda_driver.is_cuda_array(foreign)

    def wrapped(self, foreign: Any) -> DeviceArray:
        if hasattr(foreign, "__cuda_array_interface__"):
            return self._cupy.asarray(foreign)
        return self._cupy.from_dlpack(foreign)

    def as_contiguous(self, array: DeviceArray) -> DeviceArray:
        with self.own_settings():
            return array if array.flags.c_contiguous else self._cupy.ascontiguousarray(array)

    def upload(self, target: DeviceArray, source: Array) -> None:
        with self.own_settings():
            target.set(source)

    def download(self, target: Array, source: DeviceArray) -> None:
        with self.own_settings():
            source.get(out=target)

    def to_device(self, source: Array) -> DeviceArray:
        with self.own_settings():
            return self._cupy.asarray(source)

    def to_host(self, source: DeviceArray) -> Array:
        with self.own_settings():
            return np.asarray(source.get())

    def empty_pinned(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        return np.asarray(self._cupyx.empty_pinned(shape, dtype))

    def release_unused(self) -> None:
        self._cupy.get_default_memory_pool().free_all_blocks()
        self._cupy.get_default_pinned_memory_pool().free_all_blocks()
