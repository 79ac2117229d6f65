"""Spreading untimed NumPy work over the cores. NumPy releases the interpreter lock as it works."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

from kernelmatch.base.machine import core_count

_T = TypeVar("_T")
_MOST_THREADS = 16


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, since a forked child does not inherit the threads."""
    return ThreadPoolExecutor(min(core_count(), _MOST_THREADS))


def map_slices(function: Callable[[slice], _T], length: int, step: int) -> list[_T]:
    """The function's result for each consecutive slice of `range(length)`, in order."""
    slices = [slice(start, min(start + step, length)) for start in range(0, length, step)]
    if len(slices) <= 2:
        return [function(each) for each in slices]
    return list(_pool(os.getpid()).map(function, slices))
