"""The lanes and the widening kernel that the three CUDA libraries share."""

import math
from ctypes import byref, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any

from kernelmatch.backends.abilities.transfers import DeviceArray
from kernelmatch.backends.cuda.driver import address_of, call, launch, load_kernels
from kernelmatch.core.arrays import Array

_NON_BLOCKING = 1
"""Of a stream that does not wait for the default one, where the kernels are."""
_UNTIMED = 2
_THREADS, _MOST_BLOCKS = 256, 16384


class CudaCopyStreams:
    """A stream for each direction."""

    def __init__(self) -> None:
        self.up, self.down, self._event = c_void_p(), c_void_p(), _event()
        for stream in (self.up, self.down):
            call("cuStreamCreate", byref(stream), _NON_BLOCKING)

    def staging_buffer(self, memory: Array) -> "CudaStagingBuffer":
        return CudaStagingBuffer(self, memory)

    def order_kernels_after_uploads(self) -> None:
        call("cuEventRecord", self._event, self.up)
        call("cuStreamWaitEvent", None, self._event, 0)

    def order_downloads_after_kernels(self) -> None:
        call("cuEventRecord", self._event, None)
        call("cuStreamWaitEvent", self.down, self._event, 0)


class CudaStagingBuffer:
    def __init__(self, bridge: CudaCopyStreams, memory: Array) -> None:
        self.memory, self._bridge = memory, bridge
        self._address, self._done = c_void_p(memory.ctypes.data), _event()

    def start_upload(self, target: DeviceArray, offset: int, nbytes: int) -> None:
        ends = c_uint64(address_of(target) + offset), self._address
        self._copy("cuMemcpyHtoDAsync_v2", ends, nbytes, self._bridge.up)

    def start_download(self, source: DeviceArray, offset: int, nbytes: int) -> None:
        ends = self._address, c_uint64(address_of(source) + offset)
        self._copy("cuMemcpyDtoHAsync_v2", ends, nbytes, self._bridge.down)

    def _copy(self, function: str, ends: tuple[Any, Any], nbytes: int, stream: c_void_p) -> None:
        call(function, *ends, c_size_t(nbytes), stream)
        call("cuEventRecord", self._done, stream)

    def wait(self) -> None:
        call("cuEventSynchronize", self._done)


def _event() -> c_void_p:
    call("cuEventCreate", byref(event := c_void_p()), _UNTIMED)
    return event


class Widener:
    def __init__(self) -> None:
        (self._kernel,) = load_kernels(Path(__file__).with_suffix(".ptx"), "widen")

    def __call__(self, target: DeviceArray, source: DeviceArray) -> None:
        count, sign_bit = math.prod(source.shape), 0x8000 * (source.dtype.kind == "i")
        values = address_of(target), address_of(source), count, sign_bit
        launch(self._kernel, min(math.ceil(count / _THREADS), _MOST_BLOCKS), _THREADS, *values)
