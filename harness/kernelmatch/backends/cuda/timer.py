"""Times work with CUDA events on the default stream, so that all CUDA libraries share a clock."""

import time
from ctypes import byref, c_float, c_size_t, c_ubyte, c_uint64, c_void_p
from functools import cached_property
from pathlib import Path

from kernelmatch.backends.abilities.timer import (
    MAX_BLOCK_SECONDS,
    DeviceTimer,
    HostClockTimer,
    find_clock_fault,
    host_clock_note,
)
from kernelmatch.backends.base import Backend
from kernelmatch.backends.cuda.driver import Card, call, launch, load_kernels

_THREADS_PER_BLOCK = 256
_BYTES_PER_BLOCK = 16 * _THREADS_PER_BLOCK
_FLUSH_SIZE_IN_CACHES = 4


class CudaTimer:
    """A DeviceTimer made of two CUDA events and the kernels in timer.ptx."""

    def __init__(self, card: Card) -> None:
        self._flush_blocks = max(1, _FLUSH_SIZE_IN_CACHES * card.cache_bytes // _BYTES_PER_BLOCK)
        ptx = Path(__file__).with_suffix(".ptx")
        self._block_kernel, self._flush_kernel = load_kernels(ptx, "block_stream", "flush_l2")
        self._start_event, self._stop_event = c_void_p(), c_void_p()
        call("cuEventCreate", byref(self._start_event), 0)
        call("cuEventCreate", byref(self._stop_event), 0)

    @cached_property
    def _flush_buffer(self) -> c_uint64:
        address, nbytes = c_uint64(), c_size_t(self._flush_blocks * _BYTES_PER_BLOCK)
        call("cuMemAlloc_v2", byref(address), nbytes)
        call("cuMemsetD8Async", address, c_ubyte(0), nbytes, None)
        return address

    def block_stream(self, seconds: float) -> None:
        nanoseconds = round(min(seconds, MAX_BLOCK_SECONDS) * 1e9)
        launch(self._block_kernel, 1, 1, nanoseconds)

    def flush_l2(self) -> None:
        launch(self._flush_kernel, self._flush_blocks, _THREADS_PER_BLOCK, self._flush_buffer.value)

    def start(self) -> None:
        call("cuEventRecord", self._start_event, None)

    def stop(self) -> None:
        call("cuEventRecord", self._stop_event, None)

    def elapsed(self) -> float:
        milliseconds = c_float()
        call("cuEventSynchronize", self._stop_event)
        call("cuEventElapsedTime", byref(milliseconds), self._start_event, self._stop_event)
        return milliseconds.value / 1e3


def checked_timer(backend: Backend, timer: DeviceTimer) -> DeviceTimer:
    """Return the timer if it agrees with the host's clock. If not, note that and use the host's."""
    fault = find_clock_fault(timer, timer.block_stream, backend.synchronize, time.perf_counter)
    if not fault:
        return timer
    backend.add_note(host_clock_note(backend.device.name, f"its events {fault}"))
    return HostClockTimer(timer, backend.synchronize)
