"""Copies host memory on several cores, with Numba's threads. Importing this module loads Numba.

Python's threads would hand the interpreter lock over for each piece. On a virtual machine that
takes 50 to 250 microseconds, which is as long as copying the piece.
"""

from collections.abc import Callable

import numba
import numpy as np

from kernelmatch.backends.numba_shared.cache import NumbaCodeCache
from kernelmatch.core.arrays import Array, byte_view

_MAX_THREADS = 16
_PAGE_BYTES = 4 << 10
_HUGE_PAGE_BYTES = 2 << 20


def copy(target: Array, source: Array) -> None:
    """Copy between two contiguous arrays of the same size and dtype, which must not overlap."""
    source_bytes = byte_view(source)
    source_bytes.flags.writeable = False  # Numba would compile again for a writable one.
    _copy_bytes(byte_view(target), source_bytes)


def prefault(array: Array) -> None:
    """Make the system give a new contiguous array its pages. This overwrites some of its values."""
    _write_to_each_page(byte_view(array))


def compile_loops() -> None:
    """Compile or load the loops now, and start the threads."""
    target = np.empty(1, np.uint8)
    prefault(target)
    copy(target, np.zeros(1, np.uint8))


def _parallel(loop: Callable[..., None]) -> Callable[..., object]:
    return NumbaCodeCache().wrap(numba.njit(parallel=True, nogil=True)(loop))


@_parallel
def _copy_bytes(target: Array, source: Array) -> None:
    step = -(-source.size // _MAX_THREADS)
    for part in numba.prange(_MAX_THREADS):
        start = part * step
        target_part, source_part = target[start : start + step], source[start : start + step]
        for i in range(source_part.size):  # Numba's slice assignment is several times as slow.
            target_part[i] = source_part[i]


@_parallel
def _write_to_each_page(memory: Array) -> None:
    # Threads that met in one huge page would each clear a copy of it.
    step = _HUGE_PAGE_BYTES * -(-memory.size // (_MAX_THREADS * _HUGE_PAGE_BYTES))
    for part in numba.prange(_MAX_THREADS):
        start = part * step
        for offset in range(start, min(start + step, memory.size), _PAGE_BYTES):
            memory[offset] = 0
