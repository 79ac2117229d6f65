"""OpenCL's lanes, and its widening kernel."""

from functools import cached_property, partial
from typing import Any

import numpy as np

from kernelmatch.backends.abilities.transfers import DeviceArray
from kernelmatch.core.arrays import Array

_WIDEN = """__kernel void widen(__global float *target, __global const ushort *source, ulong count,
                    int sign_bit) {
    for (ulong i = get_global_id(0); i < count; i += get_global_size(0))
        target[i] = (source[i] ^ sign_bit) - sign_bit;
}"""
_GROUP, _MOST_ITEMS = 256, 1 << 22


class OpenCLCopyStreams:
    """A queue for each direction."""

    def __init__(self, cl: Any, queue: Any) -> None:
        self.cl, self._queue = cl, queue
        self.up = cl.CommandQueue(queue.context, queue.device)
        self.down = cl.CommandQueue(queue.context, queue.device)

    def staging_buffer(self, memory: Array) -> "OpenCLStagingBuffer":
        return OpenCLStagingBuffer(self, memory)

    def order_kernels_after_uploads(self) -> None:
        self._follow(self._queue, self.up)

    def order_downloads_after_kernels(self) -> None:
        self._follow(self.down, self._queue)

    def _follow(self, queue: Any, other: Any) -> None:
        marker = self.cl.enqueue_marker(other)
        other.flush()
        self.cl.enqueue_barrier(queue, wait_for=[marker])

    def widen(self, target: DeviceArray, source: DeviceArray) -> None:
        items = min(-(-source.size // _GROUP) * _GROUP, _MOST_ITEMS)
        numbers = np.uint64(source.size), np.int32(0x8000 * (source.dtype.kind == "i"))
        self._widen(self._queue, (items,), None, target.data, source.data, *numbers)

    @cached_property
    def _widen(self) -> Any:
        return self.cl.Program(self._queue.context, _WIDEN).build().widen


class OpenCLStagingBuffer:
    def __init__(self, bridge: OpenCLCopyStreams, memory: Array) -> None:
        self.memory, self._bridge = memory, bridge
        self._copy = partial(bridge.cl.enqueue_copy, is_blocking=False)
        self._last: Any = None

    def start_upload(self, target: DeviceArray, offset: int, nbytes: int) -> None:
        self._last = self._copy(
            self._bridge.up, target.data, self.memory[:nbytes], dst_offset=offset
        )
        self._bridge.up.flush()

    def start_download(self, source: DeviceArray, offset: int, nbytes: int) -> None:
        self._last = self._copy(
            self._bridge.down, self.memory[:nbytes], source.data, src_offset=offset
        )
        self._bridge.down.flush()

    def wait(self) -> None:
        if self._last is not None:
            self._last.wait()
            self._last = None
