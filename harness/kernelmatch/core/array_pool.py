"""New arrays in the memory of arrays that nobody holds any more.

The system hands out memory a page at a time, which can cost more than reading a file into it, and
malloc gives large blocks back at once.
"""

import math
import weakref
from collections import deque
from contextlib import suppress
from typing import Any

import numpy as np

from kernelmatch.core.arrays import Array

_LEAST_BYTES, _MOST_IDLE_BYTES = 256 << 10, 256 << 20
_idle: deque[Array] = deque()
"""A finaliser may run in any thread and inside any lock, so this has only a deque's own safety."""


def pooled_empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """As `np.empty`, but it does not own its memory, so it is nothing to hand to a user."""
    nbytes = math.prod(shape) * dtype.itemsize
    if not _LEAST_BYTES <= nbytes <= _MOST_IDLE_BYTES:
        return np.empty(shape, dtype)
    block = _take(nbytes)
    # Through a memoryview, so that all views of it keep this object alive, and not only the block.
    flat = np.frombuffer(block.data, dtype)
    weakref.finalize(flat, _give_back, block).atexit = False
    return flat.reshape(shape)


def _take(nbytes: int) -> Array:
    with suppress(IndexError):
        for _ in range(len(_idle)):
            if (block := _idle.pop()).nbytes == nbytes:
                return block
            _idle.appendleft(block)
    return np.empty(nbytes, np.uint8)


def _give_back(block: Array) -> None:
    _idle.append(block)
    with suppress(IndexError):
        while sum(each.nbytes for each in _idle.copy()) > _MOST_IDLE_BYTES:
            _idle.popleft()
