"""Copying memory on several cores, with no wait for threads to wake between copies.

Python's own threads hand the interpreter lock over for each piece, which takes 50 to 250
microseconds on a virtual machine: as long as the piece itself.
"""

import os
import threading
from collections.abc import Iterable
from functools import cache

import numpy as np

from kernelmatch.backends.numba_cache import CpuCache
from kernelmatch.base.arrays import Array
from kernelmatch.base.machine import core_count
from kernelmatch.bench.copy_loops import DONE, POSTED, compiled_work

MOST_THREADS = 12
CHUNK_BYTES = 256 << 10
_BYTES_PER_THREAD = 1 << 20
_HUGE_PAGE = 2 << 20
_ROWS = 1024
PATIENCE = 2_000_000
"""Looks for work before a helper sleeps: about a millisecond, which bridges a round trip's gaps."""


class Copiers:
    """The caller works too, and never waits for a helper that has not started."""

    def __init__(self) -> None:
        self._counters, self._table = np.zeros(DONE + 1, np.int64), np.zeros((_ROWS, 3), np.int64)
        self._work = CpuCache().around(compiled_work)()
        self._one_caller = threading.Lock()
        self._helpers = min(core_count(), MOST_THREADS) - 1
        self._asleep: list[threading.Lock] = []
        for _ in range(self._helpers):
            threading.Thread(target=self._help, daemon=True, name="kernelmatch copier").start()

    def copy(self, pairs: Iterable[tuple[Array, Array]]) -> None:
        """Targets and sources, contiguous and alike."""
        rows = []
        for target, source in pairs:
            to, of, nbytes = target.ctypes.data, source.ctypes.data, source.nbytes
            starts = range(0, nbytes, CHUNK_BYTES)
            rows += [(to + at, of + at, min(CHUNK_BYTES, nbytes - at)) for at in starts]
        self._share(rows)

    def touch(self, new: Array) -> None:
        """Have the system give it pages, and spoil its values. Threads that met in one huge page
        would each clear a copy of it."""
        address, nbytes = new.ctypes.data, new.nbytes
        starts = range(0, nbytes, _HUGE_PAGE)
        self._share([(address + at, 0, min(_HUGE_PAGE, nbytes - at)) for at in starts])

    def _share(self, rows: list[tuple[int, int, int]]) -> None:
        wanted = min(sum(row[2] for row in rows) // _BYTES_PER_THREAD, self._helpers)
        with self._one_caller:
            while self._asleep and self._helpers - len(self._asleep) < wanted:
                self._asleep.pop().release()
            for start in range(0, len(rows), _ROWS):
                some = rows[start : start + _ROWS]
                self._table[(self._counters[POSTED] + np.arange(len(some))) % _ROWS] = some
                self._work(self._counters, self._table, len(some), 0)

    def _help(self) -> None:
        bell = threading.Lock()
        bell.acquire()
        while True:
            self._asleep.append(bell)
            bell.acquire()
            self._work(self._counters, self._table, 0, PATIENCE)


def copiers() -> Copiers:
    return _of_process(os.getpid())


@cache
def _of_process(process: int) -> Copiers:
    """A forked child does not inherit the threads."""
    return Copiers()
