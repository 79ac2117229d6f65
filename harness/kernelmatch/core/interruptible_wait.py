"""Waiting in a way that Ctrl-C can end. On Windows, a signal does not wake a wait on a lock."""

import time
from collections.abc import Iterator

_SLICE_SECONDS = 0.2


def slices(seconds: float = float("inf")) -> Iterator[float]:
    """Short time limits that add up to `seconds`. Python handles signals between them."""
    deadline = time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > _SLICE_SECONDS:
        yield _SLICE_SECONDS
    yield max(left, 0.0)
