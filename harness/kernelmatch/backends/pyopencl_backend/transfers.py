"""Staged transfers for OpenCL, on queues beside the kernels' queue."""

from functools import cached_property
from typing import Any

from kernelmatch.backends.abilities import DeviceArray
from kernelmatch.backends.pyopencl_backend.kernels import OpenCLKernels
from kernelmatch.core.arrays import Array


class OpenCLStagingSupport:
    """The StagingSupport of the PyOpenCL backend."""

    def __init__(self, queue: Any, kernels: OpenCLKernels) -> None:
        self._queue, self._kernels = queue, kernels

    def copy_streams(self) -> "OpenCLCopyStreams":
        return self._streams

    @cached_property
    def _streams(self) -> "OpenCLCopyStreams":
        return OpenCLCopyStreams(self._queue)

    def widen(self, target: DeviceArray, source: DeviceArray) -> None:
        self._kernels.widen(target, source)


class OpenCLCopyStreams:
    """A command queue for each direction, ordered with the kernels' queue by markers."""

    def __init__(self, kernel_queue: Any) -> None:
        import pyopencl as cl

        self._cl, self._kernel_queue = cl, kernel_queue
        self.upload_queue = cl.CommandQueue(kernel_queue.context, kernel_queue.device)
        self.download_queue = cl.CommandQueue(kernel_queue.context, kernel_queue.device)

    def staging_buffer(self, memory: Array) -> "OpenCLStagingBuffer":
        return OpenCLStagingBuffer(self, memory)

    def order_kernels_after_uploads(self) -> None:
        self._order(first=self.upload_queue, then=self._kernel_queue)

    def order_downloads_after_kernels(self) -> None:
        self._order(first=self._kernel_queue, then=self.download_queue)

    def _order(self, first: Any, then: Any) -> None:
        marker = self._cl.enqueue_marker(first)
        first.flush()
        self._cl.enqueue_barrier(then, wait_for=[marker])


class OpenCLStagingBuffer:
    """Pinned memory, with the event of its last copy."""

    def __init__(self, streams: OpenCLCopyStreams, memory: Array) -> None:
        import pyopencl as cl

        self.memory, self._cl, self._streams = memory, cl, streams
        self._last_copy: Any = None

    def start_upload(self, target: DeviceArray, offset: int, nbytes: int) -> None:
        queue = self._streams.upload_queue
        self._last_copy = self._cl.enqueue_copy(
            queue, target.data, self.memory[:nbytes], dst_offset=offset, is_blocking=False
        )
        queue.flush()

    def start_download(self, source: DeviceArray, offset: int, nbytes: int) -> None:
        queue = self._streams.download_queue
        self._last_copy = self._cl.enqueue_copy(
            queue, self.memory[:nbytes], source.data, src_offset=offset, is_blocking=False
        )
        queue.flush()

    def wait(self) -> None:
        if self._last_copy is not None:
            self._last_copy.wait()
            self._last_copy = None
