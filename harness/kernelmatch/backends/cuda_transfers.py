"""The lanes and the widening kernel that the three CUDA libraries share."""

import math
from ctypes import byref, c_size_t, c_uint64, c_void_p
from pathlib import Path

from kernelmatch.backends.base import DeviceArray
from kernelmatch.backends.cuda_driver import Card, address_of, call, launch, load_kernels
from kernelmatch.base.arrays import Array

_NON_BLOCKING = 1
"""Of a stream that does not wait for the default one, where the kernels are."""
_THREADS, _MOST_BLOCKS = 256, 16384


class CudaLane:
    def __init__(self, card: Card, memory: Array) -> None:
        self.memory, self._card = memory, card
        self._address, self._stream = c_void_p(memory.ctypes.data), c_void_p()
        call("cuStreamCreate", byref(self._stream), _NON_BLOCKING)

    def send(self, target: DeviceArray, offset: int, nbytes: int) -> None:
        self._card.make_current()
        to = c_uint64(address_of(target) + offset)
        call("cuMemcpyHtoDAsync_v2", to, self._address, c_size_t(nbytes), self._stream)
        call("cuStreamSynchronize", self._stream)

    def fetch(self, source: DeviceArray, offset: int, nbytes: int) -> None:
        self._card.make_current()
        of = c_uint64(address_of(source) + offset)
        call("cuMemcpyDtoHAsync_v2", self._address, of, c_size_t(nbytes), self._stream)
        call("cuStreamSynchronize", self._stream)


class Widener:
    def __init__(self) -> None:
        (self._kernel,) = load_kernels(Path(__file__).with_suffix(".ptx"), "widen")

    def __call__(self, target: DeviceArray, source: DeviceArray) -> None:
        count, sign_bit = math.prod(source.shape), 0x8000 * (source.dtype.kind == "i")
        values = address_of(target), address_of(source), count, sign_bit
        launch(self._kernel, min(math.ceil(count / _THREADS), _MOST_BLOCKS), _THREADS, *values)
