"""Staged copies: several cores move parcels of an ordinary array through pinned memory, while the
bus carries the parcel before. A driver does that on one core, at a fifth of the bus's speed."""

import math
import os
from collections import deque
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from itertools import accumulate
from typing import Any

import numpy as np

from kernelmatch.backends.abilities.transfers import CopyStreams, StagingBuffer
from kernelmatch.backends.base import Backend, DeviceArray
from kernelmatch.core.arrays import Array, FrameList, HostInput
from kernelmatch.core.machine import core_count
from kernelmatch.core.parallel import map_slices

_Parcel = list[Array]
"""Pieces that follow one another on the device, and fit a lane together."""

STAGING_BUFFER_BYTES = 16 << 20
STAGING_BUFFERS = 3
"""In each direction."""
MIN_STAGED_BYTES = 8 << 20
"""For less, such as a frame of HD video, the threads cost a decoder more than they save."""
_CONVERTED_PIECE = 1 << 19
_BYTE = np.dtype(np.uint8)
_SIXTEEN_BITS = (np.dtype(np.uint16), np.dtype(np.int16))


def is_widened_on_device(have: np.dtype[Any], want: np.dtype[Any]) -> bool:
    return want == np.float32 and have.newbyteorder("=") in _SIXTEEN_BITS


class StagedTransfers:
    """Copies are in order with the kernels before and after them."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._has_helpers = core_count() > 1 and os.environ.get("NUMBA_DISABLE_JIT", "0") == "0"
        self._up: deque[StagingBuffer] = deque()
        self._down: deque[StagingBuffer] = deque()
        self._arriving: deque[tuple[StagingBuffer, _Parcel]] = deque()
        self.fetched = 0
        """How many parcels have been asked for."""

    def upload(self, target: DeviceArray, source: HostInput, dtype: np.dtype[Any]) -> None:
        """`dtype` is the target's, which no running kernel may be using."""
        if self._backend.shares_host_memory:
            _copy(_packed(target, [*_pieces(source, _CONVERTED_PIECE)], dtype), False)
        elif not self._is_staged(source, dtype):
            self._backend.upload(target, np.asarray(source, dtype, order="C"))
        else:
            for offset, parcel in _parcels(source, dtype):
                lane = self._next(self._up)
                _copy(_packed(lane.memory, parcel, dtype), True)
                lane.start_upload(
                    target, offset, sum(each.size for each in parcel) * dtype.itemsize
                )
            self._bridge.order_kernels_after_uploads()

    def download(self, target: Array, source: DeviceArray, start: int = 0) -> None:
        """From the source's element `start` on. It is complete after `land`.

        Where the backend has no lanes, it must be all of the source.
        """
        dtype = target.dtype
        is_whole = target.flags.c_contiguous and target.size == math.prod(source.shape)
        if is_whole and not self._is_staged(target, dtype):
            self._backend.download(target.reshape(source.shape), source)
            return
        self._bridge.order_downloads_after_kernels()
        for offset, parcel in _parcels(target, dtype):
            self.finish_downloads(self.fetched + 1 - STAGING_BUFFERS)
            lane = self._next(self._down)
            lane.start_download(
                source, start * dtype.itemsize + offset, sum(p.nbytes for p in parcel)
            )
            self._arriving.append((lane, parcel))
            self.fetched += 1

    def finish_downloads(self, fetched: int) -> None:
        """Finish the downloads up to the time when `fetched` had this value."""
        while self.fetched - len(self._arriving) < fetched:
            lane, parcel = self._arriving.popleft()
            lane.wait()
            _copy(
                [pair[::-1] for pair in _packed(lane.memory, parcel, parcel[0].dtype)],
                self._has_helpers,
            )

    def abandon(self) -> None:
        self._arriving.clear()

    def prefault(self, new: Array) -> None:
        """Page faults cost less on all cores at once than during a download."""
        if self._is_staged(new, new.dtype):
            from kernelmatch.verification.transfers.copy_threads import copiers

            copiers().touch(new)

    def prepare(self, nbytes: int) -> None:
        """Otherwise the first copy of that size does, which can take seconds."""
        if self._stages(nbytes):
            from kernelmatch.verification.transfers.copy_threads import copiers

            copiers()

    def _is_staged(self, array: HostInput, dtype: np.dtype[Any]) -> bool:
        return self._stages(math.prod(array.shape) * dtype.itemsize)

    def _stages(self, nbytes: int) -> bool:
        return (
            self._backend.staging is not None and nbytes >= MIN_STAGED_BYTES and self._has_helpers
        )

    @cached_property
    def _bridge(self) -> CopyStreams:
        assert self._backend.staging is not None
        return self._backend.staging.copy_streams()

    def _next(self, lanes: deque[StagingBuffer]) -> StagingBuffer:
        is_new = len(lanes) < STAGING_BUFFERS
        lane = (
            self._bridge.staging_buffer(self._backend.empty_pinned((STAGING_BUFFER_BYTES,), _BYTE))
            if is_new
            else lanes.popleft()
        )
        lanes.append(lane)
        lane.wait()
        return lane


@cache
def staged_transfers(backend: Backend) -> StagedTransfers:
    """Pinning memory is slow, so a process does it once."""
    return StagedTransfers(backend)


def _copy(pairs: Sequence[tuple[Array, Array]], has_helpers: bool) -> None:
    """Targets and sources. Only NumPy's own threads can convert or gather."""
    is_plain = all(
        a.dtype == b.dtype and a.flags.c_contiguous and b.flags.c_contiguous for a, b in pairs
    )
    if has_helpers and is_plain:
        from kernelmatch.verification.transfers.copy_threads import copiers

        copiers().copy(pairs)
        return
    parts = [
        part
        for pair in pairs
        for part in zip(*(_pieces(each, _CONVERTED_PIECE) for each in pair), strict=True)
    ]

    def convert(some: slice) -> None:
        for target, source in parts[some]:
            np.copyto(target, source, casting="unsafe")

    count = sum(target.size for target, _ in parts)
    map_slices(convert, len(parts), math.ceil(len(parts) * _CONVERTED_PIECE / max(1, count)))


def _parcels(array: HostInput, dtype: np.dtype[Any]) -> Iterator[tuple[int, _Parcel]]:
    """Each with its byte offset."""
    limit, start, count = STAGING_BUFFER_BYTES // dtype.itemsize, 0, 0
    parcel: _Parcel = []
    for piece in _pieces(array, limit):
        if count + piece.size > limit:
            yield start * dtype.itemsize, parcel
            start, count, parcel = start + count, 0, []
        parcel.append(piece)
        count += piece.size
    yield start * dtype.itemsize, parcel


def _pieces(array: HostInput, limit: int) -> Iterator[Array]:
    """Views of at most `limit` elements, in C order."""
    if (
        isinstance(array, FrameList)
        or _is_band_of_frames(array)
        or math.prod(array.shape[1:]) > limit
    ):
        for each in array:
            yield from _pieces(each, limit)
    elif array.size <= limit:
        yield array
    else:
        step = limit // math.prod(array.shape[1:])
        yield from (array[start : start + step] for start in range(0, len(array), step))


def _is_band_of_frames(array: Array) -> bool:
    return array.ndim > 2 and not array.flags.c_contiguous and array[0].flags.c_contiguous


def _packed(memory: Array, parcel: _Parcel, dtype: np.dtype[Any]) -> list[tuple[Array, Array]]:
    """Each piece's place in the memory, and the piece."""
    offsets = accumulate((piece.size * dtype.itemsize for piece in parcel), initial=0)
    pairs = zip(parcel, offsets, strict=False)
    return [(np.ndarray(piece.shape, dtype, memory, at), piece) for piece, at in pairs]
