"""PyOpenCL's arrays, on the queue of the caller's arrays."""

import contextlib
import functools
import os
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pyopencl as cl
from pyopencl.array import Array as OpenclArray
from pyopencl.array import empty_like
from pyopencl.tools import ImmediateAllocator, MemoryPool

from kernelmatch.core.arrays import Array
from kernelmatch.standalone.runtime.port import PortDevice
from kernelmatch.standalone.runtime.strided_copy import STRIDED_COPY, strided_layout

OPENCL_DEVICE = ("", False)
"""Each module has its own: the name of the device that it was verified on, and if that is a GPU."""


def default_queue() -> Any:
    """Return a queue for NumPy's arrays. No CPU stands in for a GPU, unless the user asks."""
    if "PYOPENCL_CTX" in os.environ:
        return cl.CommandQueue(cl.create_some_context(interactive=False))
    name, needs_gpu = OPENCL_DEVICE
    devices = []
    for platform in cl.get_platforms():
        with contextlib.suppress(cl.Error):  # The driver is installed, but its hardware is absent.
            devices += platform.get_devices()
    devices = [own for own in devices if own.type & cl.device_type.GPU or not needs_gpu]
    if not devices:
        raise RuntimeError("OpenCL has no GPU here; to use another device, set PYOPENCL_CTX")
    device = next((own for own in devices if own.name.strip() == name), devices[0])
    return cl.CommandQueue(cl.Context([device]))


class OpenclDevice(PortDevice):
    """The port relies on a queue that runs its work in order."""

    array_type = OpenclArray

    def __init__(self, queue: Any) -> None:
        self.queue = default_queue() if queue is None else queue
        if self.queue.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE:
            raise ValueError("the arrays' queue runs out of order; use with_queue to give another")
        self.context = self.queue.context
        self.max_threads_per_block = self.queue.device.max_work_group_size
        self.multiprocessors = self.queue.device.max_compute_units
        self._pool = MemoryPool(ImmediateAllocator(self.queue))
        self._template = functools.lru_cache(self._new_template)

    @classmethod
    def place_of(cls, arrays: Sequence[Any]) -> tuple[Hashable, tuple[Any, ...]]:
        queues = {array.queue for array in arrays}
        if None in queues or len(queues) > 1:
            raise ValueError("the arrays must all have one queue; give it with x.with_queue(queue)")
        queue = next(iter(queues), None)
        # An array may have been filled on another queue, before it was given this one.
        events = (event for array in arrays for event in array.events)
        done = cl.command_execution_status.COMPLETE
        if pending := [event for event in events if event.command_execution_status != done]:
            cl.enqueue_barrier(queue, wait_for=pending)
        return queue, (queue,)

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Any:
        return empty_like(self._template(shape, dtype))

    def _new_template(self, shape: tuple[int, ...], dtype: Any) -> Any:
        """An array is made several times as fast from a like one, which needs no real memory."""
        shape, memory = tuple(map(int, shape)), self._pool(1)
        return OpenclArray(self.queue, shape, dtype, allocator=self._pool, data=memory)

    def upload(self, array: Array) -> Any:
        target = self.empty(array.shape, array.dtype)
        if array.size:
            cl.enqueue_copy(self.queue, target.data, array)
        return target

    def download(self, array: Any, target: Array | None = None) -> Array:
        target = np.empty(array.shape, array.dtype) if target is None else target
        if target.size:
            cl.enqueue_copy(self.queue, target, array.data)
        return target

    def is_dense(self, array: Any) -> bool:
        return array.flags.c_contiguous and not array.offset

    @functools.cached_property
    def _strided_copy(self) -> Any:
        header = "#define KERNEL kernel\n#define GLOBAL global\n#define INDEX get_global_id(0)\n"
        return cl.Program(self.context, header + STRIDED_COPY).build().strided_copy

    def copy(self, dense: Any, strided: Any, is_back: bool) -> None:
        layout = self.upload(strided_layout(strided, is_back, strided.offset))
        items = ((int(dense.size) + 255) // 256 * 256,)
        self._strided_copy(self.queue, items, None, dense.data, strided.base_data, layout.data)

    def memory_of(self, array: Any) -> tuple[Hashable, int]:
        memory = array.base_data
        if isinstance(memory, cl.SVMPointer):
            return "shared", memory.svm_ptr + array.offset
        parent = memory.get_info(cl.mem_info.ASSOCIATED_MEMOBJECT)
        start = memory.get_info(cl.mem_info.OFFSET) + array.offset
        return (memory if parent is None else parent).int_ptr, start
