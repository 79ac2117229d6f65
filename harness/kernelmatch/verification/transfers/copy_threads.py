"""Copying memory on several cores, with no wait for threads to wake between copies.

Python's own threads hand the interpreter lock over for each piece, which takes 50 to 250
microseconds on a virtual machine: as long as the piece itself.
"""

import os
import threading
from collections.abc import Iterable
from ctypes import PYFUNCTYPE, c_int, c_void_p, cast, pythonapi
from functools import cache

import numpy as np

from kernelmatch.backends.numba_shared.cache import CpuCache
from kernelmatch.core.arrays import Array
from kernelmatch.core.machine import core_count
from kernelmatch.verification.transfers.copy_loops import ACQUIRE, BELLS, POSTED, compiled_work

MOST_THREADS = 16
CHUNK_BYTES = 512 << 10
_BYTES_PER_THREAD = 1 << 20
_HUGE_PAGE = 2 << 20
_ROWS = 1024
PATIENCE = 2_000_000
"""Looks for work before a helper sleeps: about a millisecond, which bridges a round trip's gaps."""

# Python's own locks, which compiled code can wait for on every system.
_allocate_lock = PYFUNCTYPE(c_void_p)(("PyThread_allocate_lock", pythonapi))
_acquire_lock = PYFUNCTYPE(c_int, c_void_p, c_int)(("PyThread_acquire_lock", pythonapi))
_release_lock = PYFUNCTYPE(None, c_void_p)(("PyThread_release_lock", pythonapi))


class Copiers:
    """The caller works too, and never waits for a helper that has not started."""

    def __init__(self) -> None:
        helpers = min(core_count(), MOST_THREADS) - 1
        self._bells = range(BELLS, BELLS + 2 * helpers, 2)
        self._counters = counters = np.zeros(self._bells.stop, np.int64)
        self._table, self._one_caller = np.zeros((_ROWS, 3), np.int64), threading.Lock()
        self._work = CpuCache().around(compiled_work)()
        counters[ACQUIRE] = cast(pythonapi.PyThread_acquire_lock, c_void_p).value or 0
        for bell in self._bells:
            counters[bell + 1] = lock = _allocate_lock()
            _acquire_lock(lock, 1)
            arguments = counters, self._table, 0, bell, PATIENCE
            threading.Thread(target=self._work, args=arguments, daemon=True).start()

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
        counters = self._counters
        with self._one_caller:
            for bell in self._bells[: sum(row[2] for row in rows) // _BYTES_PER_THREAD]:
                if counters[bell]:
                    counters[bell] = 0
                    _release_lock(int(counters[bell + 1]))
            for start in range(0, len(rows), _ROWS):
                some = rows[start : start + _ROWS]
                self._table[(counters[POSTED] + np.arange(len(some))) % _ROWS] = some
                self._work(counters, self._table, len(some), 0, 0)


def copiers() -> Copiers:
    return _of_process(os.getpid())


@cache
def _of_process(process: int) -> Copiers:
    """A forked child does not inherit the threads."""
    return Copiers()
