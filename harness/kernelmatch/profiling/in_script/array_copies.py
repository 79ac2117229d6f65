"""Copies a script's arrays. One that passes unchanged through several functions is copied once."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

_SAMPLE_LENGTH = 4099
"""A prime number, so that the samples of an image do not all fall in one column."""
_CHUNK_BYTES = 1 << 20


def sample_of(array: Any) -> bytes:
    """Return evenly spread elements, of which work in place is all but sure to change some."""
    sample: bytes = array.flat[:: max(1, array.size // _SAMPLE_LENGTH) | 1].tobytes()
    return sample


def copy_or_share(
    arrays: Mapping[str, Any], earlier_copies: Sequence[Any], room: int
) -> dict[str, Any] | None:
    """Return a copy of each array, or None if the new ones would take over `room` bytes."""
    shared = {
        key: next((copy for copy in earlier_copies if _has_same_bytes(array, copy)), None)
        for key, array in arrays.items()
    }
    if sum(arrays[key].nbytes for key, copy in shared.items() if copy is None) > room:
        return None
    try:
        return {
            key: sys.modules["numpy"].array(arrays[key]) if copy is None else copy
            for key, copy in shared.items()
        }
    except MemoryError:
        return None


def _has_same_bytes(array: Any, copy: Any) -> bool:
    if (array.shape, array.dtype, array.strides) != (copy.shape, copy.dtype, copy.strides):
        return False
    first, second = (own.ravel("K").view("u1") for own in (array, copy))
    chunks = (slice(start, start + _CHUNK_BYTES) for start in range(0, first.size, _CHUNK_BYTES))
    return all((first[chunk] == second[chunk]).all() for chunk in chunks)
