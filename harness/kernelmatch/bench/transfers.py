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
LANES_PER_CORE, MOST_LANES = 2, 24
"""More than threads, so that a lane's last copy has ended when its turn comes again."""
LEAST_STAGED_BYTES = 1 << 20
"""For less, waking a thread costs more than it saves."""
PARCELS = 4
"""For each array at least. Each one costs about 50 microseconds of the interpreter."""
_LEGS_ON_THEIR_WAY = 4
_BYTE = np.dtype(np.uint8)
_SIXTEEN_BITS = (np.dtype(np.uint16), np.dtype(np.int16))


def is_widened_on_device(have: np.dtype[Any], want: np.dtype[Any]) -> bool:
    return want == np.float32 and have.newbyteorder("=") in _SIXTEEN_BITS


class Transfers:
    """A copy has left the host's array, or reached it, when its futures have finished."""

    def __init__(self, backend: Backend) -> None:
        self._backend, self._cores = backend, core_count()
        self._idle: SimpleQueue[Lane] = SimpleQueue()
        self._opened = 0
        self._bridge = backend.bridge() if backend.has_lanes else None

    def before_kernels(self) -> None:
        """Once the uploads' futures have finished."""
        if self._bridge:
            self._bridge.before_kernels()

    def after_kernels(self) -> None:
        """Before `down`."""
        if self._bridge:
            self._bridge.after_kernels()

    def up(self, target: DeviceArray, source: Held, dtype: np.dtype[Any]) -> Copies:
        """`dtype` is the target's."""
        if not self._is_staged(source, dtype):
            self._backend.upload(target, np.asarray(source, dtype, order="C"))
            return []
        if self._backend.shares_host_memory:
            memory, parcels = target.reshape(-1).view(np.uint8), _parcels(source, dtype)
            return [in_background(_pack, memory[at:], each, dtype) for at, each in parcels]

        def send(lane: Lane, place: Any, offset: int, parcel: _Parcel) -> None:
            lane.send(place, offset, _pack(lane.memory, parcel, dtype))

        return self._through_lanes(send, target, source, dtype)

    def down(self, target: Array, source: DeviceArray, start: int = 0) -> Copies:
        """From the source's element `start` on. Where the backend has no lanes, all of it."""
        dtype = target.dtype
        is_whole = target.flags.c_contiguous and target.size == math.prod(source.shape)
        if not self._backend.has_lanes or (is_whole and not self._is_staged(target, dtype)):
            self._backend.download(target.reshape(source.shape), source)
            return []

        def fetch(lane: Lane, place: Any, offset: int, parcel: _Parcel) -> None:
            lane.fetch(place, start * dtype.itemsize + offset, sum(p.nbytes for p in parcel))
            lane.wait()
            for piece, packed in _packed(lane.memory, parcel, dtype):
                np.copyto(piece, packed)

        return self._through_lanes(fetch, source, target, dtype)

    def _is_staged(self, array: Held, dtype: np.dtype[Any]) -> bool:
        is_able = self._backend.has_lanes or self._backend.shares_host_memory
        is_large = math.prod(array.shape) * dtype.itemsize >= LEAST_STAGED_BYTES
        return is_able and is_large and self._cores > 1

    def _through_lanes(
        self,
        move: Callable[[Lane, Any, int, _Parcel], None],
        there: DeviceArray,
        array: Held,
        dtype: np.dtype[Any],
    ) -> Copies:
        assert self._bridge
        place, parcels = self._bridge.place_of(there), [*_parcels(array, dtype)]
        # Here, because some libraries tie memory to the thread that allocated it.
        wanted = min(_LEGS_ON_THEIR_WAY * len(parcels), LANES_PER_CORE * self._cores, MOST_LANES)
        while self._opened < wanted:
            self._idle.put(self._bridge.lane(self._backend.pinned((LANE_BYTES,), _BYTE)))
            self._opened += 1

        def work(offset: int, parcel: _Parcel) -> None:
            lane = self._idle.get()
            try:
                lane.wait()
                move(lane, place, offset, parcel)
            finally:
                self._idle.put(lane)

        return [in_background(work, *each) for each in parcels]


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
