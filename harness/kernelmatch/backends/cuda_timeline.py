"""The device clock that the three CUDA libraries share: events on the default stream."""

import ctypes
from ctypes import byref, c_float, c_size_t, c_ubyte, c_uint64, c_void_p
from functools import cached_property
from pathlib import Path

from kernelmatch.backends.clock_proof import LONGEST_HOLD
from kernelmatch.backends.cuda_driver import Card, call

_THREADS = 256
_BYTES_PER_BLOCK = 16 * _THREADS
_CACHES_PER_SCRUB = 4


class CudaTimeline:
    def __init__(self, card: Card) -> None:
        self._scrub_blocks = max(1, _CACHES_PER_SCRUB * card.cache_bytes // _BYTES_PER_BLOCK)
        module = c_void_p()
        call("cuModuleLoadData", byref(module), Path(__file__).with_suffix(".ptx").read_bytes())
        self._hold, self._scrub, self._stream = c_void_p(), c_void_p(), c_void_p()
        call("cuModuleGetFunction", byref(self._stream), module, b"stream")
        call("cuModuleGetFunction", byref(self._hold), module, b"hold")
        call("cuModuleGetFunction", byref(self._scrub), module, b"scrub")
        self._start, self._stop = c_void_p(), c_void_p()
        call("cuEventCreate", byref(self._start), 0)
        call("cuEventCreate", byref(self._stop), 0)

    @cached_property
    def _scrub_buffer(self) -> c_uint64:
        address, nbytes = c_uint64(), c_size_t(self._scrub_blocks * _BYTES_PER_BLOCK)
        call("cuMemAlloc_v2", byref(address), nbytes)
        call("cuMemsetD8Async", address, c_ubyte(0), nbytes, None)
        return address

    def hold(self, seconds: float) -> None:
        _launch(self._hold, 1, 1, c_uint64(round(min(seconds, LONGEST_HOLD) * 1e9)))

    def scrub(self) -> None:
        _launch(self._scrub, self._scrub_blocks, _THREADS, self._scrub_buffer)

    def stream(self, target: int, source: int, nbytes: int) -> None:
        blocks = nbytes // _BYTES_PER_BLOCK
        _launch(self._stream, blocks, _THREADS, c_uint64(target), c_uint64(source))

    def start(self) -> None:
        call("cuEventRecord", self._start, None)

    def stop(self) -> None:
        call("cuEventRecord", self._stop, None)

    def elapsed(self) -> float:
        milliseconds = c_float()
        call("cuEventSynchronize", self._stop)
        call("cuEventElapsedTime", byref(milliseconds), self._start, self._stop)
        return milliseconds.value / 1e3


def _launch(function: c_void_p, blocks: int, threads: int, *values: c_uint64) -> None:
    arguments = (c_void_p * len(values))(*map(ctypes.addressof, values))
    call("cuLaunchKernel", function, blocks, 1, 1, threads, 1, 1, 0, None, arguments, None)
