"""PyCUDA."""

import atexit
import os
import re
import shutil
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping
from functools import cache
from importlib.util import find_spec
from typing import Any, ClassVar

import numpy as np

from kernelmatch.backends.abilities.transfers import DeviceArray
from kernelmatch.backends.base import Obstacle
from kernelmatch.backends.cuda.base import CudaBackend, suitable_cuda, too_new
from kernelmatch.core.arrays import Array
from kernelmatch.core.errors import UnavailableError, install_hint

_NO_CL = Obstacle(
    "no host compiler: nvcc needs cl.exe",
    "install the Visual Studio C++ Build Tools, and run from their x64 Native Tools prompt",
)
_NO_GXX = Obstacle("no host compiler: nvcc needs g++", "apt install g++")


@cache
def nvcc_version() -> tuple[int, int]:
    text = subprocess.run(["nvcc", "--version"], capture_output=True, text=True).stdout
    release = re.search(r"release (\d+)\.(\d+)", text)
    if not release:
        raise UnavailableError("nvcc does not run", "reinstall the CUDA Toolkit")
    return int(release[1]), int(release[2])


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
    name, modules, usual_rank = "pycuda", ("pycuda",), 11
    cold_cache_variables: ClassVar = {**CudaBackend.cold_cache_variables, "PYCUDA_CACHE_DIR": None}
    symptoms: ClassVar[Mapping[str, Obstacle]] = {
        **CudaBackend.symptoms,
        r"Cannot find compiler 'cl.exe'": _NO_CL,
        r"unsupported (GNU|Microsoft Visual Studio) version": Obstacle(
            "nvcc does not support this host compiler", "point NVCC_CCBIN at an older compiler"
        ),
    }

    def __init__(self, device: str | None) -> None:
        import pycuda
        from pycuda import driver, gpuarray

        self._driver, self._gpuarray = driver, gpuarray
        driver.init()
        self._thread = threading.local()
        nvcc = "{}.{}".format(*nvcc_version())
        self.open_card(device, {"pycuda": pycuda.VERSION_TEXT, "nvcc": nvcc})

    @classmethod
    def obstacles(cls) -> Iterator[Obstacle]:
        yield from super().obstacles()
        if not find_spec("pycuda"):
            yield Obstacle("PyCUDA is not installed", install_hint("pycuda"))
            return
        toolkit = f"install the CUDA Toolkit for CUDA {suitable_cuda()}"
        if shutil.which("nvcc"):
            yield from too_new("nvcc", nvcc_version()[0], toolkit)
        else:
            fix = f"{toolkit}, and add its bin folder to PATH"
            yield Obstacle("nvcc is not on PATH", fix)
        compiler, absent = ("cl.exe", _NO_CL) if sys.platform == "win32" else ("g++", _NO_GXX)
        if not shutil.which(os.environ.get("NVCC_CCBIN") or compiler):
            yield absent

    def run_test_kernel(self, out: DeviceArray, x: DeviceArray) -> None:
        from pycuda.compiler import SourceModule

        code = "__global__ void twice(float *o, float *x) { o[threadIdx.x] = 2 * x[threadIdx.x]; }"
        SourceModule(code).get_function("twice")(out, x, block=(x.size, 1, 1))

    def activate(self) -> None:
        if not hasattr(self._thread, "pushed"):
            # The primary context, which the clock and the other CUDA libraries also use.
            context = self._driver.Device(self.card.ordinal).retain_primary_context()
            self._thread.pushed = _Pushed(context)
            if threading.current_thread() is threading.main_thread():
                atexit.register(self._thread.pushed.pop)
        super().activate()

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceArray:
        return self._gpuarray.empty(shape, dtype)

    def view(
        self, block: DeviceArray, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> DeviceArray:
        address = _Address(int(block.gpudata) + offset)
        return self._gpuarray.GPUArray(shape, dtype, base=block, gpudata=address)

    def wrapped(self, foreign: Any) -> DeviceArray:
        told = foreign.__cuda_array_interface__
        shape, dtype, address = tuple(told["shape"]), np.dtype(told["typestr"]), told["data"][0]
        return self._gpuarray.GPUArray(
            shape, dtype, base=foreign, gpudata=_Address(address), strides=told.get("strides")
        )

    def upload(self, target: DeviceArray, source: Array) -> None:
        self._driver.memcpy_htod(target.gpudata, source)

    def download(self, target: Array, source: DeviceArray) -> None:
        self._driver.memcpy_dtoh(target, source.gpudata)

    def to_device(self, source: Array) -> DeviceArray:
        return self._gpuarray.to_gpu(source)

    def to_host(self, source: DeviceArray) -> Array:
        return np.asarray(source.get())

    def empty_pinned(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        return np.asarray(self._driver.pagelocked_empty(shape or (1,), dtype)).reshape(shape)
