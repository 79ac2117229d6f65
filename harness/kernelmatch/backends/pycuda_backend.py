"""The PyCUDA backend allocates and transfers GPUArrays on an NVIDIA card."""

import atexit
import os
import re
import shutil
import subprocess
import threading
from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec
from typing import Any, ClassVar

import numpy as np

from kernelmatch.backends.abilities.diagnosis import Obstacle
from kernelmatch.backends.base import DeviceArray
from kernelmatch.backends.cuda.base import CudaBackend, CudaInterop, CudaViews
from kernelmatch.backends.cuda.diagnosis import (
    CudaDiagnosis,
    suitable_cuda_version,
    version_obstacles,
)
from kernelmatch.core.arrays import Array
from kernelmatch.core.errors import UnavailableError, install_hint

_TEST_KERNEL = "__global__ void twice(float *o, float *x) { o[threadIdx.x] = 2 * x[threadIdx.x]; }"
_SYMPTOMS = {
    r"unsupported GNU version": Obstacle(
        "nvcc does not support this host compiler", "point NVCC_CCBIN at an older compiler"
    ),
}


@cache
def nvcc_version() -> tuple[int, int]:
    output = subprocess.run(["nvcc", "--version"], capture_output=True, text=True).stdout
    release = re.search(r"release (\d+)\.(\d+)", output)
    if not release:
        raise UnavailableError("nvcc does not run", "reinstall the CUDA Toolkit")
    return int(release[1]), int(release[2])


class _PyCudaDiagnosis(CudaDiagnosis):
    """Checks for PyCUDA, and for the compilers that it runs even when its cache is warm."""

    def obstacles(self) -> Iterator[Obstacle]:
        yield from super().obstacles()
        if not find_spec("pycuda"):
            yield Obstacle("PyCUDA is not installed", install_hint("pycuda"))
            return
        install_toolkit = f"install the CUDA Toolkit for CUDA {suitable_cuda_version()}"
        if shutil.which("nvcc"):
            yield from version_obstacles("nvcc", nvcc_version()[0], install_toolkit)
        else:
            fix = f"{install_toolkit}, and add its bin folder to PATH"
            yield Obstacle("nvcc is not on PATH", fix)
        if not shutil.which(os.environ.get("NVCC_CCBIN") or "g++"):
            yield Obstacle("no host compiler: nvcc needs g++", "apt install g++")


class _Address(int):
    """The `gpudata` of a view. PyCUDA refuses a bare int as a kernel argument, but takes this."""

    @property
    def gpudata(self) -> int:
        return int(self)


class _PyCudaViews(CudaViews):
    """Makes views of device memory as GPUArrays."""

    def view(
        self, block: DeviceArray, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> DeviceArray:
        from pycuda.gpuarray import GPUArray

        return GPUArray(shape, dtype, base=block, gpudata=_Address(int(block.gpudata) + offset))


class _PyCudaInterop(CudaInterop):
    """Wraps a caller's array in a GPUArray."""

    def _as_own_array(self, array: Any) -> DeviceArray:
        from pycuda.gpuarray import GPUArray

        interface = array.__cuda_array_interface__
        return GPUArray(
            tuple(interface["shape"]),
            np.dtype(interface["typestr"]),
            base=array,
            gpudata=_Address(interface["data"][0]),
            strides=interface.get("strides"),
        )


class _PushedContext:
    """Pops a context when its thread ends, because PyCUDA aborts the process if one is left."""

    def __init__(self, context: Any) -> None:
        context.push()
        self._context = context

    def pop(self) -> None:
        if self._context is not None:
            self._context.pop()
            self._context = None

    __del__ = pop


class PyCudaBackend(CudaBackend):
    """Runs CUDA C kernels that PyCUDA compiles with nvcc."""

    name = "pycuda"
    modules = ("pycuda",)
    cold_cache_variables: ClassVar = {**CudaBackend.cold_cache_variables, "PYCUDA_CACHE_DIR": None}
    variable_prefixes = ("PYCUDA_", "NVCC_")
    usual_rank = 11
    diagnosis = _PyCudaDiagnosis(name, _SYMPTOMS)
    interop_class = _PyCudaInterop

    def open(self, device: str | None) -> None:
        import pycuda
        from pycuda import driver, gpuarray

        self._driver, self._gpuarray = driver, gpuarray
        driver.init()
        self._thread_state = threading.local()
        nvcc = "{}.{}".format(*nvcc_version())
        self.open_card(device, {"pycuda": pycuda.VERSION_TEXT, "nvcc": nvcc})
        self.views = _PyCudaViews(self)

    def run_test_kernel(self, out: DeviceArray, x: DeviceArray) -> None:
        from pycuda.compiler import SourceModule

        SourceModule(_TEST_KERNEL).get_function("twice")(out, x, block=(x.size, 1, 1))

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceArray:
        return self._gpuarray.empty(shape, dtype)

    def empty_pinned(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        return np.asarray(self._driver.pagelocked_empty(shape or (1,), dtype)).reshape(shape)

    def upload(self, target: DeviceArray, source: Array) -> None:
        self._driver.memcpy_htod(target.gpudata, source)

    def download(self, target: Array, source: DeviceArray) -> None:
        self._driver.memcpy_dtoh(target, source.gpudata)

    def to_device(self, source: Array) -> DeviceArray:
        return self._gpuarray.to_gpu(source)

    def to_host(self, source: DeviceArray) -> Array:
        return np.asarray(source.get())

    def activate(self) -> None:
        if not hasattr(self._thread_state, "context"):
            # The timer and the other CUDA libraries use the primary context too.
            context = self._driver.Device(self.card.ordinal).retain_primary_context()
            self._thread_state.context = _PushedContext(context)
            if threading.current_thread() is threading.main_thread():
                atexit.register(self._thread_state.context.pop)
        super().activate()
