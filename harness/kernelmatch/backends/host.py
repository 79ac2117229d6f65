"""The base of the backends that run on the CPU and work on NumPy's own arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import psutil

from kernelmatch.backends.abilities.arrays import ArrayInspector, ArrayViews
from kernelmatch.backends.abilities.memory import DeviceMemory
from kernelmatch.backends.abilities.numpy_compiler import convert_number
from kernelmatch.backends.base import Backend
from kernelmatch.core.arrays import Array, byte_view, has_overlapping_elements
from kernelmatch.core.definitions import Device
from kernelmatch.core.machine import available_memory, core_count, cpu_name
from kernelmatch.core.parallel import map_slices
from kernelmatch.results.records import BackendRecord, DeviceRecord

_PAGE_BYTES = 4096
_MALLOC_HEADER_BYTES = 16
_COPY_CHUNK_BYTES = 2 << 20


class HostBackend(Backend):
    """A backend that has nothing to transfer. A subclass adds `open` and `run_test_kernel`."""

    def open_cpu(self, threads: int, versions: dict[str, str]) -> None:
        """Set up the backend, from `open`. `threads` is the number that the library uses."""
        self.device, self.record = describe_cpu(self.name, threads, versions)
        self.arrays = _HostArrays(self)
        self.views = _HostViews(self)
        self.memory = _HostMemory(self)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        return np.empty(shape, dtype)

    def empty_pinned(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        return np.empty(shape, dtype)

    def upload(self, target: Array, source: Array) -> None:
        self.copy(target, source)

    def download(self, target: Array, source: Array) -> None:
        self.copy(target, source)

    def to_device(self, source: Array) -> Array:
        return source

    def to_host(self, source: Array) -> Array:
        return source

    def fill(self, target: Array, byte: int) -> None:
        byte_view(target).fill(byte)

    def copy(self, target: Array, source: Array, offset: int = 0) -> None:
        target_bytes = byte_view(target)
        source_bytes = byte_view(np.ascontiguousarray(source))[offset:]

        def copy_chunk(chunk: slice) -> None:
            np.copyto(target_bytes[chunk], source_bytes[chunk])

        # This copy sets the bandwidth ceiling. On one core, any parallel kernel would beat it.
        map_slices(copy_chunk, target_bytes.size, _COPY_CHUNK_BYTES)

    def synchronize(self) -> None:
        """Do nothing, because a call has finished when it returns."""

    def free_memory(self) -> int:
        return available_memory()


class _HostArrays(ArrayInspector):
    """NumPy's arrays, which can be read whatever their strides."""

    def as_contiguous(self, array: Array) -> Array:
        return array


class _HostViews(ArrayViews):
    """Makes views of host memory as NumPy's arrays."""

    def allocate_block(self, nbytes: int) -> Array:
        # The block starts where malloc puts a large array, because the offset within a cache line
        # must not be left to chance. On a Xeon, np.log10 took 2 to 3 times as long into an
        # aligned output.
        memory = np.empty(nbytes + _PAGE_BYTES, np.uint8)
        start = (_MALLOC_HEADER_BYTES - memory.ctypes.data) % _PAGE_BYTES
        return memory[start : start + nbytes]

    def alias(self, array: Array) -> Array:
        return array.view()

    def frame_view(self, stack: Array, index: int) -> Array:
        return stack[index, ...]


class _HostMemory(DeviceMemory):
    """The host's memory, where a small copy is quickest on one thread."""

    def copy_at_peak_bandwidth(self, target: Array, source: Array) -> None:
        if target.nbytes <= 2 * _COPY_CHUNK_BYTES:
            np.copyto(target, source)
        else:
            super().copy_at_peak_bandwidth(target, source)


def describe_cpu(
    backend_name: str, threads: int, versions: dict[str, str]
) -> tuple[Device, BackendRecord]:
    """Return this machine's CPU as kernels see it, and as the run file records it."""
    device = Device(cpu_name(), is_gpu=False, multiprocessors=threads)
    cpu = DeviceRecord(cpu_name(), False, "", psutil.virtual_memory().total, core_count())
    return device, BackendRecord(backend_name, cpu, threads, {"numpy": np.__version__, **versions})


def convert_host_result(result: Any, dtype: np.dtype[Any], inputs: Sequence[Array]) -> Any:
    """Return a NumPy function's result as an array of its own, copied only if it has to be."""
    if not isinstance(result, np.ndarray | list):
        return convert_number(result, dtype)
    array = np.asarray(result)
    aliases_input = any(np.may_share_memory(array, other) for other in inputs)
    is_broadcast = array.base is not None and has_overlapping_elements(array)
    if array.dtype != dtype or aliases_input or is_broadcast:
        return array.astype(dtype, order="C")
    return array
