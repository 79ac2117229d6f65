"""OpenCL's lanes, and its widening kernel."""

from functools import cached_property
from typing import Any

import numpy as np

from kernelmatch.backends.base import DeviceArray
from kernelmatch.base.arrays import Array

_WIDEN = """__kernel void widen(__global float *target, __global const ushort *source, ulong count,
                    int sign_bit) {
    for (ulong i = get_global_id(0); i < count; i += get_global_size(0))
        target[i] = (source[i] ^ sign_bit) - sign_bit;
}"""
_GROUP, _MOST_ITEMS = 256, 1 << 22


class OpenCLTransfers:
    """Lanes share a queue for each direction, since two may not write to one buffer at once."""

    def __init__(self, cl: Any, queue: Any) -> None:
        self.cl, self._queue = cl, queue
        self.up, self.down = cl.CommandQueue(queue.context), cl.CommandQueue(queue.context)

    def widen(self, target: DeviceArray, source: DeviceArray) -> None:
        items = min(-(-source.size // _GROUP) * _GROUP, _MOST_ITEMS)
        numbers = np.uint64(source.size), np.int32(0x8000 * (source.dtype.kind == "i"))
        self._widen(self._queue, (items,), None, target.data, source.data, *numbers)

    @cached_property
    def _widen(self) -> Any:
        return self.cl.Program(self._queue.context, _WIDEN).build().widen


class OpenCLLane:
    def __init__(self, transfers: OpenCLTransfers, memory: Array) -> None:
        self.memory, self._transfers, self._copy = memory, transfers, transfers.cl.enqueue_copy

    def send(self, target: DeviceArray, offset: int, nbytes: int) -> None:
        queue, source = self._transfers.up, self.memory[:nbytes]
        self._copy(queue, target.data, source, dst_offset=offset, is_blocking=False).wait()

    def fetch(self, source: DeviceArray, offset: int, nbytes: int) -> None:
        queue, target = self._transfers.down, self.memory[:nbytes]
        self._copy(queue, target, source.data, src_offset=offset, is_blocking=False).wait()
