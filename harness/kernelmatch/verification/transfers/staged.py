"""Uploads and downloads ordinary arrays through a ring of pinned staging buffers.

Several cores fill or empty one buffer while the bus carries another. A driver does the same on one
core, at a fifth of the bus's speed.
"""

import math
import os
from collections import deque
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np

from kernelmatch.backends.abilities.transfers import CopyStreams, StagingBuffer
from kernelmatch.backends.base import Backend, DeviceArray
from kernelmatch.core.arrays import Array, HostInput
from kernelmatch.core.machine import core_count
from kernelmatch.verification.transfers.numpy_copy import ELEMENTS_PER_TASK, copy_with_numpy, split

STAGING_BUFFER_BYTES = 16 << 20
STAGING_BUFFERS = 3
"""There are this many for uploads, and as many for downloads."""
MIN_STAGED_BYTES = 8 << 20
"""For less, such as a frame of HD video, the threads cost a decoder more than they save."""
_16_BIT_INTEGERS = (np.dtype(np.uint16), np.dtype(np.int16))

_Batch = list[Array]
"""Views of a host array that follow one another on the device, and fit one staging buffer."""


def is_widened_on_device(host_dtype: np.dtype[Any], kernel_dtype: np.dtype[Any]) -> bool:
    """Return whether such an array is uploaded as it is, and converted afterwards."""
    return kernel_dtype == np.float32 and host_dtype.newbyteorder("=") in _16_BIT_INTEGERS


class StagedTransfers:
    """One backend's uploads and downloads, which keep their order with the kernels around them."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._has_threads = core_count() > 1 and os.environ.get("NUMBA_DISABLE_JIT", "0") == "0"
        self._upload_buffers: deque[StagingBuffer] = deque()
        self._download_buffers: deque[StagingBuffer] = deque()
        self._pending_downloads: deque[tuple[StagingBuffer, _Batch]] = deque()
        self.downloads_started = 0
        """How many batches have started to download. Pass it to `finish_downloads` later."""

    def upload(self, target: DeviceArray, source: HostInput, dtype: np.dtype[Any]) -> None:
        """Copy the source into a target of this dtype, which no running kernel may be using."""
        if self._backend.shares_host_memory:
            pieces = [*split(source, ELEMENTS_PER_TASK)]
            copy_with_numpy([*zip(_lay_out(target, pieces, dtype), pieces, strict=True)])
        elif not self._is_staged(math.prod(source.shape) * dtype.itemsize):
            self._backend.upload(target, np.asarray(source, dtype, order="C"))
        else:
            for offset, batch in _batches(source, dtype):
                buffer = self._next_buffer(self._upload_buffers)
                staged = _lay_out(buffer.memory, batch, dtype)
                self._copy(staged, batch)
                buffer.start_upload(target, offset, sum(piece.nbytes for piece in staged))
            self._streams.order_kernels_after_uploads()

    def download(self, target: Array, source: DeviceArray, start: int = 0) -> None:
        """Start to fill the target, from the source's element `start` on.

        The target is complete after `finish_downloads`. On a backend that cannot stage, it must be
        contiguous and take all of the source.
        """
        is_whole = target.flags.c_contiguous and target.size == math.prod(source.shape)
        if is_whole and not self._is_staged(target.nbytes):
            self._backend.download(target.reshape(source.shape), source)
            return
        self._streams.order_downloads_after_kernels()
        for offset, batch in _batches(target, target.dtype):
            self.finish_downloads(self.downloads_started + 1 - STAGING_BUFFERS)  # Frees a buffer.
            buffer = self._next_buffer(self._download_buffers)
            nbytes = sum(piece.nbytes for piece in batch)
            buffer.start_download(source, start * target.itemsize + offset, nbytes)
            self._pending_downloads.append((buffer, batch))
            self.downloads_started += 1

    def finish_downloads(self, count: int) -> None:
        """Finish the downloads that had started when `downloads_started` was `count`."""
        while self.downloads_started - len(self._pending_downloads) < count:
            buffer, batch = self._pending_downloads.popleft()
            buffer.wait()
            self._copy(batch, _lay_out(buffer.memory, batch, batch[0].dtype))

    def abandon_downloads(self) -> None:
        self._pending_downloads.clear()

    def prefault(self, new: Array) -> None:
        """Give a new array its pages on all cores, which costs less than during its download."""
        if self._is_staged(new.nbytes):
            from kernelmatch.verification.transfers import copy_threads

            copy_threads.prefault(new)

    def prepare(self, nbytes: int) -> None:
        """Load what copies of this size need. Otherwise the first one does, and takes seconds."""
        if self._is_staged(nbytes):
            from kernelmatch.verification.transfers import copy_threads

            copy_threads.compile_loops()

    def _is_staged(self, nbytes: int) -> bool:
        can_stage = self._backend.staging is not None and self._has_threads
        return can_stage and nbytes >= MIN_STAGED_BYTES

    def _copy(self, targets: Sequence[Array], sources: Sequence[Array]) -> None:
        pairs = [*zip(targets, sources, strict=True)]
        if self._has_threads and all(_is_byte_copy(*pair) for pair in pairs):
            from kernelmatch.verification.transfers import copy_threads

            copy_threads.copy(pairs)
        else:
            copy_with_numpy(pairs)

    @cached_property
    def _streams(self) -> CopyStreams:
        assert self._backend.staging is not None
        return self._backend.staging.copy_streams()

    def _next_buffer(self, ring: deque[StagingBuffer]) -> StagingBuffer:
        """Return a new buffer, or the one that was used longest ago, once its transfer is done."""
        if len(ring) < STAGING_BUFFERS:
            memory = self._backend.empty_pinned((STAGING_BUFFER_BYTES,), np.dtype(np.uint8))
            buffer = self._streams.staging_buffer(memory)
        else:
            buffer = ring.popleft()
        ring.append(buffer)
        buffer.wait()
        return buffer


@cache
def staged_transfers(backend: Backend) -> StagedTransfers:
    """Return the backend's one instance, since pinning memory is slow."""
    return StagedTransfers(backend)


def _is_byte_copy(target: Array, source: Array) -> bool:
    return target.dtype == source.dtype and target.flags.c_contiguous and source.flags.c_contiguous


def _batches(array: HostInput, dtype: np.dtype[Any]) -> Iterator[tuple[int, _Batch]]:
    """Yield each batch after its byte offset in a device array of this dtype."""
    capacity = STAGING_BUFFER_BYTES // dtype.itemsize
    start = elements = 0
    batch: _Batch = []
    for piece in split(array, capacity):
        if elements + piece.size > capacity:
            yield start * dtype.itemsize, batch
            start, elements, batch = start + elements, 0, []
        batch.append(piece)
        elements += piece.size
    yield start * dtype.itemsize, batch


def _lay_out(memory: Array, pieces: Sequence[Array], dtype: np.dtype[Any]) -> list[Array]:
    """Return views of the memory, one after another, with the shapes of the pieces."""
    views: list[Array] = []
    offset = 0
    for piece in pieces:
        views.append(np.ndarray(piece.shape, dtype, memory, offset))
        offset += views[-1].nbytes
    return views
