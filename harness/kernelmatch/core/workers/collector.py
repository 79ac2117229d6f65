"""Spares importing and compiling most of the cost of Python's garbage collector."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_OBJECTS_BETWEEN_COLLECTIONS = 200_000


@contextmanager
def rare_collections() -> Iterator[None]:
    """Enclose work that makes millions of small objects, of which few become garbage.

    Collecting as usual takes a quarter of Numba's time to compile. Keep it away from anything that
    is timed, and from large arrays, which a cycle would hold for longer.
    """
    first, *others = gc.get_threshold()
    gc.set_threshold(max(first, _OBJECTS_BETWEEN_COLLECTIONS), *others)
    try:
        yield
    finally:
        gc.set_threshold(first, *others)
