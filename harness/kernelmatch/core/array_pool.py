"""A pool of large memory blocks, which new arrays reuse once the old ones have been collected.

malloc returns a large block to the system at once, and faulting its pages in again can cost more
than reading a file into it.
"""

import math
import weakref
from collections import deque
from contextlib import suppress
from typing import Any

import numpy as np

from kernelmatch.core.arrays import Array

_MIN_BLOCK_BYTES, _MAX_IDLE_BYTES = 256 << 10, 256 << 20

# A finaliser may run in any thread and while any lock is held, so the pool takes no lock. It relies
# on a deque's atomic operations, and an IndexError means that another thread emptied it.
_idle_blocks: deque[Array] = deque()


def pooled_empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """Return an uninitialised array. It does not own its memory, so never hand it to a user."""
    nbytes = math.prod(shape) * dtype.itemsize
    if not _MIN_BLOCK_BYTES <= nbytes <= _MAX_IDLE_BYTES:
        return np.empty(shape, dtype)
    block = _acquire(nbytes)
    # Going through a memoryview makes every view keep `flat` alive, and not only the block.
    flat = np.frombuffer(block.data, dtype)
    weakref.finalize(flat, _release, block).atexit = False
    return flat.reshape(shape)


def _acquire(nbytes: int) -> Array:
    with suppress(IndexError):
        for _ in range(len(_idle_blocks)):
            block = _idle_blocks.pop()
            if block.nbytes == nbytes:
                return block
            _idle_blocks.appendleft(block)
    return np.empty(nbytes, np.uint8)


def _release(block: Array) -> None:
    _idle_blocks.append(block)
    with suppress(IndexError):
        while sum(idle.nbytes for idle in _idle_blocks.copy()) > _MAX_IDLE_BYTES:
            _idle_blocks.popleft()
