"""What the backends do alike whose arrays are NumPy's own."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import psutil

from kernelmatch.backends.base import Backend
from kernelmatch.backends.numpy_adapter import finished_number
from kernelmatch.core.arrays import Array, byte_view, has_overlapping_elements
from kernelmatch.core.definitions import Device
from kernelmatch.core.machine import available_memory, core_count, cpu_name
from kernelmatch.core.parallel import map_slices
from kernelmatch.results.records import BackendRecord, DeviceRecord

_PAGE, _MALLOC_HEADER = 4096, 16
_COPY_PIECE = 2 << 20


def describe_cpu(
    backend: str, threads: int, versions: dict[str, str]
) -> tuple[Device, BackendRecord]:
    device = Device(cpu_name(), is_gpu=False, multiprocessors=threads)
    cpu = DeviceRecord(cpu_name(), False, "", psutil.virtual_memory().total, core_count())
    return device, BackendRecord(backend, cpu, threads, {"numpy": np.__version__, **versions})


def finished(item: Any, dtype: np.dtype[Any], inputs: Sequence[Array]) -> Any:
    """A NumPy function's result as an array of its own, copied only if it has to be."""
    if not isinstance(item, np.ndarray | list):
        return finished_number(item, dtype)
    array = np.asarray(item)
    is_borrowed = any(np.may_share_memory(array, each) for each in inputs)
    if (
        array.dtype != dtype
        or is_borrowed
        or (array.base is not None and has_overlapping_elements(array))
    ):
        return array.astype(dtype, order="C")
    return array


class HostBackend(Backend):
    def describe(self, threads: int, versions: dict[str, str]) -> None:
        self.device, self.record = describe_cpu(self.name, threads, versions)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        return np.empty(shape, dtype)

    def allocate_block(self, nbytes: int) -> Array:
        # Where malloc puts a large array, since the place within a cache line matters and must not
        # be left to chance. On a Xeon, np.log10 took 2 to 3 times as long into an aligned output.
        memory = np.empty(nbytes + _PAGE, np.uint8)
        start = (_MALLOC_HEADER - memory.ctypes.data) % _PAGE
        return memory[start : start + nbytes]

    def view(
        self, block: Array, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> Array:
        return block[offset : offset + math.prod(shape) * dtype.itemsize].view(dtype).reshape(shape)

    def alias(self, array: Array) -> Array:
        return array.view()

    def starts_in(self, array: Array, other: Array) -> bool:
        return bool(np.may_share_memory(array, other))

    def as_contiguous(self, array: Array) -> Array:
        return array

    def upload(self, target: Array, source: Array) -> None:
        self.copy(target, source)

    def download(self, target: Array, source: Array) -> None:
        self.copy(target, source)

    def to_device(self, source: Array) -> Array:
        return source

    def to_host(self, source: Array) -> Array:
        return source

    def empty_pinned(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        return np.empty(shape, dtype)

    def frame_view(self, stack: Array, index: int) -> Array:
        return stack[index, ...]

    def fill(self, target: Array, byte: int) -> None:
        byte_view(target).fill(byte)

    def copy(self, target: Array, source: Array, offset: int = 0) -> None:
        # On all cores: as the ceiling, one core's copy would be beaten by any parallel kernel.
        to, of = byte_view(target), byte_view(np.ascontiguousarray(source))[offset:]
        map_slices(lambda piece: np.copyto(to[piece], of[piece]), to.size, _COPY_PIECE)

    def copy_at_peak_bandwidth(self, target: Array, source: Array) -> None:
        if target.nbytes <= 2 * _COPY_PIECE:
            np.copyto(target, source)
        else:
            self.copy(target, source)

    def synchronize(self) -> None:
        """Calls have finished when they return."""

    def free_memory(self) -> int:
        return available_memory()
