"""Copies host memory on several cores, with threads that never take the interpreter lock.

Python's threads hand that lock over for each piece. On a virtual machine that takes 50 to 250
microseconds, which is as long as copying the piece. Numba's `prange` waits for every thread, even
one that has lost its core. Beside one busy thread on two cores, a staged round trip through PoCL
takes 49 ms with this pool, 116 ms with Python's threads and 156 ms with `prange`.

Importing this module loads Numba.
"""

import os
import threading
from collections.abc import Iterable
from ctypes import PYFUNCTYPE, c_int, c_void_p, cast, pythonapi
from functools import cache

import numpy as np

from kernelmatch.backends.numba_shared.cached_dispatcher import CachedDispatcher
from kernelmatch.core.arrays import Array
from kernelmatch.core.machine import core_count
from kernelmatch.verification.transfers import copy_loop

_MAX_THREADS = 16
_TASK_BYTES = 512 << 10
_BYTES_PER_WOKEN_THREAD = 1 << 20
_HUGE_PAGE_BYTES = 2 << 20
_QUEUE_LENGTH = 1024
_POLLS_BEFORE_SLEEP = 2_000_000
"""This takes about a millisecond, which bridges the gaps in a round trip."""

# Compiled code can wait for Python's own locks, on every system.
_allocate_lock = PYFUNCTYPE(c_void_p)(("PyThread_allocate_lock", pythonapi))
_acquire_lock = PYFUNCTYPE(c_int, c_void_p, c_int)(("PyThread_acquire_lock", pythonapi))
_release_lock = PYFUNCTYPE(None, c_void_p)(("PyThread_release_lock", pythonapi))


def copy(pairs: Iterable[tuple[Array, Array]]) -> None:
    """Copy each source into its target. Both are contiguous, of one size and dtype, and disjoint.

    The pairs go into the queue together, so that the small frames of a stack use every thread.
    """
    tasks = []
    for target, source in pairs:
        to, start, nbytes = target.ctypes.data, source.ctypes.data, source.nbytes
        offsets = range(0, nbytes, _TASK_BYTES)
        tasks += [(to + at, start + at, min(_TASK_BYTES, nbytes - at)) for at in offsets]
    _pool(os.getpid()).run(tasks)


def prefault(array: Array) -> None:
    """Make the system give a new contiguous array its pages. This overwrites some of its values."""
    # Threads that met in one huge page would each clear a copy of it.
    start, nbytes = array.ctypes.data, array.nbytes
    offsets = range(0, nbytes, _HUGE_PAGE_BYTES)
    _pool(os.getpid()).run([(start + at, 0, min(_HUGE_PAGE_BYTES, nbytes - at)) for at in offsets])


def compile_loops() -> None:
    """Compile or load the loop now, and start the threads."""
    _pool(os.getpid())


class _CopyPool:
    """Threads that share a queue of copies. The caller works too, and waits for no idle thread."""

    def __init__(self) -> None:
        helpers = min(core_count(), _MAX_THREADS) - 1
        self._sleep_flags = range(copy_loop.HELPERS, copy_loop.HELPERS + 2 * helpers, 2)
        self._state = state = np.zeros(self._sleep_flags.stop, np.int64)
        self._queue = np.zeros((_QUEUE_LENGTH, 3), np.int64)
        self._caller_lock = threading.Lock()
        cached = CachedDispatcher(copy_loop.work)
        self._work = cached.compiled_for(state, self._queue, 0, 0, 0)
        self._work(state, self._queue, 0, 0, 0)  # If it could not be cached, this compiles it.
        state[copy_loop.ACQUIRE] = cast(pythonapi.PyThread_acquire_lock, c_void_p).value or 0
        for flag in self._sleep_flags:
            state[flag + 1] = lock = _allocate_lock()
            _acquire_lock(lock, 1)
            args = state, self._queue, 0, flag, _POLLS_BEFORE_SLEEP
            threading.Thread(target=self._work, args=args, daemon=True).start()

    def run(self, tasks: list[tuple[int, int, int]]) -> None:
        """Run tasks of the form (target address, source address, bytes), and wait for them."""
        state = self._state
        wanted_helpers = sum(nbytes for _, _, nbytes in tasks) // _BYTES_PER_WOKEN_THREAD
        with self._caller_lock:
            for flag in self._sleep_flags[:wanted_helpers]:
                if state[flag]:
                    state[flag] = 0
                    _release_lock(int(state[flag + 1]))
            for start in range(0, len(tasks), _QUEUE_LENGTH):
                batch = tasks[start : start + _QUEUE_LENGTH]
                slots = (state[copy_loop.POSTED] + np.arange(len(batch))) % _QUEUE_LENGTH
                self._queue[slots] = batch
                self._work(state, self._queue, len(batch), 0, 0)


@cache
def _pool(process_id: int) -> _CopyPool:
    """There is one for each process, since a forked child does not inherit the threads."""
    return _CopyPool()
