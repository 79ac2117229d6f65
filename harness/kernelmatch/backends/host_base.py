"""The CPU backends, whose arrays are NumPy's own."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import psutil

from kernelmatch.backends.base import Backend
from kernelmatch.base.machine import available_memory, core_count, cpu_name
from kernelmatch.base.parallel import map_slices
from kernelmatch.model.definitions import Array, Device
from kernelmatch.runs.records import BackendRecord, DeviceRecord

_PAGE, _MALLOC_HEADER = 4096, 16
_COPY_PIECE = 2 << 20


def bytes_of(array: Array) -> Array:
    """A contiguous array's memory."""
    return array.reshape(-1).view(np.uint8)


class HostBackend(Backend):
    shares_host_memory = True

    def __init__(self, name: str, threads: int, versions: dict[str, str]) -> None:
        self.device = Device(cpu_name(), is_gpu=False, multiprocessors=threads)
        cpu = DeviceRecord(cpu_name(), False, "", psutil.virtual_memory().total, core_count())
        self.record = BackendRecord(name, cpu, threads, {"numpy": np.__version__, **versions})

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        return np.empty(shape, dtype)

    def block(self, nbytes: int) -> Array:
        # Where malloc puts a large array, since the place within a cache line matters and must not
        # be left to chance. On a Xeon, np.log10 took 2 to 3 times as long into an aligned output.
        memory = np.empty(nbytes + _PAGE, np.uint8)
        start = (_MALLOC_HEADER - memory.ctypes.data) % _PAGE
        return memory[start : start + nbytes]

    def view(
        self, block: Array, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> Array:
        return block[offset : offset + math.prod(shape) * dtype.itemsize].view(dtype).reshape(shape)

    def upload(self, target: Array, source: Array) -> None:
        self.copy(target, source)

    def download(self, target: Array, source: Array) -> None:
        self.copy(target, source)

    def to_device(self, source: Array) -> Array:
        return source

    def to_host(self, source: Array) -> Array:
        return source

    def pinned(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        return np.empty(shape, dtype)

    def fill(self, target: Array, byte: int) -> None:
        bytes_of(target).fill(byte)

    def copy(self, target: Array, source: Array, offset: int = 0) -> None:
        # On all cores: as the ceiling, one core's copy would be beaten by any parallel kernel.
        to, of = bytes_of(target), bytes_of(np.ascontiguousarray(source))[offset:]
        map_slices(lambda piece: np.copyto(to[piece], of[piece]), to.size, _COPY_PIECE)

    def stream(self, target: Array, source: Array) -> None:
        if target.nbytes <= 2 * _COPY_PIECE:
            np.copyto(target, source)
        else:
            self.copy(target, source)

    def wait(self) -> None:
        """Calls have finished when they return."""

    def free_memory(self) -> int:
        return available_memory()


class NumpyBackend(HostBackend):
    def __init__(self, device: str | None) -> None:
        super().__init__("numpy", 1, {})


class NumbaCpuBackend(HostBackend):
    def __init__(self, device: str | None) -> None:
        import numba

        super().__init__("numba-cpu", numba.get_num_threads(), {"numba": numba.__version__})

    def stream(self, target: Array, source: Array) -> None:
        self._parallel_copy(target.view(np.uint64), source.view(np.uint64))

    @cached_property
    def _parallel_copy(self) -> Callable[[Array, Array], None]:
        """Numba's threads start in microseconds; Python's take too long to set a ceiling."""
        import numba

        def copy(target: Array, source: Array) -> None:
            for i in numba.prange(target.size):
                target[i] = source[i]

        compiled: Callable[[Array, Array], None] = numba.njit(parallel=True)(copy)
        return compiled


class OpenCVBackend(HostBackend):
    def __init__(self, device: str | None) -> None:
        import cv2

        super().__init__("opencv", max(1, cv2.getNumThreads()), {"opencv": cv2.__version__})
