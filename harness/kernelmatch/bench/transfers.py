"""Staged copies: several threads move pieces of an ordinary array through pinned memory.

A driver copies pageable memory on one thread, at a fifth of what the bus can carry.
"""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from functools import cache
from queue import SimpleQueue
from typing import Any

import numpy as np

from kernelmatch.backends.base import Backend, DeviceArray, Lane
from kernelmatch.base.arrays import Array, Frames, Held
from kernelmatch.base.machine import core_count
from kernelmatch.base.parallel import in_background

Copies = list[Future[Any]]
_Parcel = list[Array]
"""Pieces that follow one another on the device, and fit a lane together."""

LANE_BYTES = 4 << 20
MOST_LANES = 16
LEAST_STAGED_BYTES = 1 << 20
"""For less, waking a thread costs more than it saves."""
PARCELS = 8
_SIXTEEN_BITS = (np.dtype(np.uint16), np.dtype(np.int16))


def is_widened_on_device(have: np.dtype[Any], want: np.dtype[Any]) -> bool:
    return want == np.float32 and have.newbyteorder("=") in _SIXTEEN_BITS


class Transfers:
    """A copy has finished when its futures have. None of them waits for kernels."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._idle: SimpleQueue[Lane] = SimpleQueue()
        self._opened = 0

    def up(self, target: DeviceArray, source: Held, dtype: np.dtype[Any]) -> Copies:
        """`dtype` is the target's."""
        if not self._is_staged(source, dtype):
            self._backend.upload(target, np.asarray(source, dtype, order="C"))
            return []
        if self._backend.shares_host_memory:
            memory, parcels = target.reshape(-1).view(np.uint8), _parcels(source, dtype)
            return [in_background(_pack, memory[at:], each, dtype) for at, each in parcels]

        def send(lane: Lane, offset: int, parcel: _Parcel) -> None:
            lane.send(target, offset, _pack(lane.memory, parcel, dtype))

        return self._through_lanes(send, source, dtype)

    def down(self, target: Array, source: DeviceArray, start: int = 0) -> Copies:
        """From the source's element `start` on. Where the backend has no lanes, all of it."""
        dtype = target.dtype
        is_whole = target.flags.c_contiguous and target.size == math.prod(source.shape)
        if not self._backend.has_lanes or (is_whole and not self._is_staged(target, dtype)):
            self._backend.download(target.reshape(source.shape), source)
            return []

        def fetch(lane: Lane, offset: int, parcel: _Parcel) -> None:
            lane.fetch(source, start * dtype.itemsize + offset, sum(p.nbytes for p in parcel))
            for piece, packed in _packed(lane.memory, parcel, dtype):
                np.copyto(piece, packed)

        return self._through_lanes(fetch, target, dtype)

    def _is_staged(self, array: Held, dtype: np.dtype[Any]) -> bool:
        is_able = self._backend.has_lanes or self._backend.shares_host_memory
        is_large = math.prod(array.shape) * dtype.itemsize >= LEAST_STAGED_BYTES
        return is_able and is_large and core_count() > 1

    def _through_lanes(
        self, move: Callable[[Lane, int, _Parcel], None], array: Held, dtype: np.dtype[Any]
    ) -> Copies:
        def work(offset: int, parcel: _Parcel) -> None:
            lane = self._idle.get()
            try:
                move(lane, offset, parcel)
            finally:
                self._idle.put(lane)

        copies = []
        for offset, parcel in _parcels(array, dtype):
            # Here, because some libraries tie memory to the thread that allocated it.
            if self._idle.empty() and self._opened < min(core_count(), MOST_LANES):
                self._idle.put(self._backend.lane(LANE_BYTES))
                self._opened += 1
            copies.append(in_background(work, offset, parcel))
        return copies


@cache
def transfers_of(backend: Backend) -> Transfers:
    """Pinning memory is slow, so a process does it once."""
    return Transfers(backend)


def _parcels(array: Held, dtype: np.dtype[Any]) -> Iterator[tuple[int, _Parcel]]:
    """Each with its byte offset."""
    share = max(math.prod(array.shape) * dtype.itemsize // PARCELS, LEAST_STAGED_BYTES)
    limit, start, count = min(share, LANE_BYTES) // dtype.itemsize, 0, 0
    parcel: _Parcel = []
    for piece in _pieces(array, limit):
        if count + piece.size > limit:
            yield start * dtype.itemsize, parcel
            start, count, parcel = start + count, 0, []
        parcel.append(piece)
        count += piece.size
    yield start * dtype.itemsize, parcel


def _pieces(array: Held, limit: int) -> Iterator[Array]:
    """Views of at most `limit` elements, in C order."""
    if isinstance(array, Frames) or math.prod(array.shape[1:]) > limit:
        for each in array:
            yield from _pieces(each, limit)
    elif array.size <= limit:
        yield array
    else:
        step = limit // math.prod(array.shape[1:])
        yield from (array[start : start + step] for start in range(0, len(array), step))


def _packed(memory: Array, parcel: _Parcel, dtype: np.dtype[Any]) -> Iterator[tuple[Array, Array]]:
    """Each piece, and its place in the memory."""
    offset = 0
    for piece in parcel:
        yield piece, np.ndarray(piece.shape, dtype, memory, offset)
        offset += piece.size * dtype.itemsize


def _pack(memory: Array, parcel: _Parcel, dtype: np.dtype[Any]) -> int:
    """Returns the bytes used."""
    for piece, packed in _packed(memory, parcel, dtype):
        np.copyto(packed, piece, casting="unsafe")
    return sum(piece.size for piece in parcel) * dtype.itemsize
