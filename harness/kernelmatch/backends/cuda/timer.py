"""The device clock that the three CUDA libraries share: events on the default stream."""

from ctypes import byref, c_float, c_size_t, c_ubyte, c_uint64, c_void_p
from functools import cached_property
from pathlib import Path

from kernelmatch.backends.abilities.timer import MAX_BLOCK_SECONDS
from kernelmatch.backends.cuda.driver import Card, call, launch, load_kernels

_THREADS = 256
_BYTES_PER_BLOCK = 16 * _THREADS
_CACHES_PER_SCRUB = 4


class CudaTimer:
    def __init__(self, card: Card) -> None:
        self._scrub_blocks = max(1, _CACHES_PER_SCRUB * card.cache_bytes // _BYTES_PER_BLOCK)
        kernels = load_kernels(Path(__file__).with_suffix(".ptx"), "hold", "scrub", "stream")
        self._hold, self._scrub, self._stream = kernels
        self._start, self._stop = c_void_p(), c_void_p()
        call("cuEventCreate", byref(self._start), 0)
        call("cuEventCreate", byref(self._stop), 0)

    @cached_property
    def _scrub_buffer(self) -> c_uint64:
        address, nbytes = c_uint64(), c_size_t(self._scrub_blocks * _BYTES_PER_BLOCK)
        call("cuMemAlloc_v2", byref(address), nbytes)
        call("cuMemsetD8Async", address, c_ubyte(0), nbytes, None)
        return address

    def block_stream(self, seconds: float) -> None:
        launch(self._hold, 1, 1, round(min(seconds, MAX_BLOCK_SECONDS) * 1e9))

    def flush_l2(self) -> None:
        launch(self._scrub, self._scrub_blocks, _THREADS, self._scrub_buffer.value)

    def stream(self, target: int, source: int, nbytes: int) -> None:
        blocks = nbytes // _BYTES_PER_BLOCK
        launch(self._stream, blocks, _THREADS, target, source)

    def start(self) -> None:
        call("cuEventRecord", self._start, None)

    def stop(self) -> None:
        call("cuEventRecord", self._stop, None)

    def elapsed(self) -> float:
        milliseconds = c_float()
        call("cuEventSynchronize", self._stop)
        call("cuEventElapsedTime", byref(milliseconds), self._start, self._stop)
        return milliseconds.value / 1e3
