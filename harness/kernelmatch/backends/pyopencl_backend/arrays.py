"""Inspects, views and borrows PyOpenCL's arrays, whose memory is a buffer, not an address."""

import math
from typing import Any

import numpy as np

from kernelmatch.backends.abilities import DeviceArray
from kernelmatch.backends.abilities.arrays import ArrayInspector, ArrayViews
from kernelmatch.backends.abilities.interop import ArrayInterop
from kernelmatch.backends.base import Backend
from kernelmatch.core.arrays import Array


class OpenCLArrays(ArrayInspector):
    """Inspects PyOpenCL's arrays."""

    def __init__(self, backend: Backend, queue: Any) -> None:
        super().__init__(backend)
        self._queue = queue

    def starts_in(self, array: DeviceArray, other: DeviceArray) -> bool:
        return bool(array.base_data == other.base_data)

    def as_contiguous(self, array: DeviceArray) -> DeviceArray | None:
        if super().as_contiguous(array) is None:
            return None
        return array.copy(self._queue) if array.offset else array


class OpenCLViews(ArrayViews):
    """Makes views as sub-buffers, whose offsets must be aligned."""

    _backend: Backend

    def __init__(self, backend: Backend, queue: Any) -> None:
        import pyopencl as cl

        super().__init__(backend)
        self._cl, self._queue = cl, queue

    def allocate_block(self, nbytes: int) -> DeviceArray:
        # On NVIDIA, a sub-buffer shares its parent's memory only once the parent is on the device.
        block = super().allocate_block(nbytes)
        self._backend.fill(block, 0)
        self._backend.synchronize()
        return block

    def view(
        self, block: DeviceArray, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> DeviceArray:
        region = block.data.get_sub_region(offset, math.prod(shape) * dtype.itemsize)
        return self._cl.array.Array(self._queue, shape, dtype, data=region)

    def alias(self, array: DeviceArray) -> DeviceArray:
        return self._cl.array.Array(self._queue, array.shape, array.dtype, data=array.data)

    def write_bytes(self, block: DeviceArray, offset: int, source: Array) -> None:
        self._cl.enqueue_copy(self._queue, block.data, source, dst_offset=offset)

    def read_bytes(self, target: Array, block: DeviceArray, offset: int) -> None:
        self._cl.enqueue_copy(self._queue, target, block.data, src_offset=offset)

    def frame_view(self, stack: DeviceArray, index: int) -> DeviceArray | None:
        frame_bytes = stack.nbytes // stack.shape[0]
        offset_bits = 8 * index * frame_bytes
        if offset_bits % self._queue.device.mem_base_addr_align:
            return None
        # A sub-buffer cannot have sub-buffers of its own, so the view is taken from its parent.
        parent = stack.data.get_info(self._cl.mem_info.ASSOCIATED_MEMOBJECT) or stack.data
        offset = stack.data.get_info(self._cl.mem_info.OFFSET) + index * frame_bytes
        region = parent.get_sub_region(offset, frame_bytes)
        return self._cl.array.Array(self._queue, stack.shape[1:], stack.dtype, data=region)

    def write_frame(self, stack: DeviceArray, index: int, source: DeviceArray) -> None:
        nbytes = source.nbytes
        self._cl.enqueue_copy(
            self._queue, stack.data, source.data, byte_count=nbytes, dst_offset=index * nbytes
        )


class OpenCLInterop(ArrayInterop):
    """Takes a caller's PyOpenCL arrays, with one more backend for each of their contexts."""

    is_always_on_device = True

    def __init__(self, backend: Any) -> None:
        super().__init__(backend)
        self._other_backends: dict[tuple[Any, Any], Backend] = {}

    @classmethod
    def can_borrow(cls, array: Any) -> bool:
        return type(array).__module__ == "pyopencl.array"

    def backend_for(self, array: Any) -> Any:
        import pyopencl as cl

        # A context may have several devices, and only the array's queue tells which is its own.
        queue = array.queue or cl.CommandQueue(array.context)
        location = array.context, queue.device
        if location == (self._backend.context, self._backend.queue.device):
            return self._backend
        if location not in self._other_backends:
            self._other_backends[location] = type(self._backend)(None, callers_queue=queue)
        return self._other_backends[location]

    def borrow(self, array: Any) -> DeviceArray | None:
        if not self._backend.arrays.is_array(array) or array.context != self._backend.context:
            return None
        if array.queue is not None:
            array.queue.finish()
        return array.with_queue(self._backend.queue)

    def is_aligned(self, array: DeviceArray) -> bool:
        return not array.offset
