"""Python lists, tuples and dicts that are indexed or sorted by numbers only known at run time."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kernelmatch.compiler.tracing.arrays import TracedArray, as_array
from kernelmatch.compiler.tracing.branches import raise_unless
from kernelmatch.compiler.tracing.contents import Contents
from kernelmatch.compiler.tracing.numbers import (
    NUMBERS,
    UNKNOWN_TEXT,
    HostNumber,
    example_of,
    is_runtime,
)
from kernelmatch.compiler.tracing.recording import MAX_UNROLLED, RECORDING
from kernelmatch.compiler.tracing.registry import dispatch
from kernelmatch.compiler.tracing.snapshot import rebuilt

_PYTHON_NUMBERS = (bool, int, float, complex)


def item_of(items: Sequence[Any], key: Any) -> Any:
    """Trace `items[key]`. Items that are all alike become an array, which a kernel can index."""
    key = key.as_number() if isinstance(key, TracedArray) and not key.ndim else key
    if not is_runtime(key):
        return items[key]
    RECORDING.get().unroll_short_loops(key.names)
    found = _looked_up(items, key)
    return items[key] if found is None else found


def entry_of(table: dict[Any, Any], key: Any, *default: Any) -> Any:
    """Trace `table[key]` or `table.get`, for a computed key into a few numbers. Else give None."""
    key = key.as_number() if isinstance(key, TracedArray) and not key.ndim else key
    is_small = 0 < len(table) <= MAX_UNROLLED and all(isinstance(own, NUMBERS) for own in table)
    if not (is_runtime(key) and is_small):
        return None
    RECORDING.get().unroll_short_loops(key.names)
    # It is one past the table where no key matches, and the default is put there.
    position: Any = len(table) - sum((key == own) * (len(table) - n) for n, own in enumerate(table))
    if not default:
        raise_unless(position < len(table), KeyError(UNKNOWN_TEXT))
    return _looked_up([*table.values(), *default], position)


def sort_in_place(items: list[Any], *, key: Any = None, reverse: Any = False) -> None:
    """Trace `list.sort`."""
    is_computed = any(isinstance(item, TracedArray) or is_runtime(item) for item in items)
    if key is not None or not is_computed:
        items.sort(key=key, reverse=reverse)
    else:
        ordered = dispatch(np.sort, as_array([*items]), axis=0)
        items[:] = ordered[::-1] if reverse else ordered


def _looked_up(items: Sequence[Any], key: HostNumber) -> Any:
    if not items:
        return None
    if all(type(example_of(item)) in _PYTHON_NUMBERS for item in items):
        return as_array([*items])[key].item()
    if all(isinstance(item, (TracedArray, HostNumber, np.ndarray, *NUMBERS)) for item in items):
        arrays = [*map(as_array, items)]
        if len({(array.lengths, array.dtype, array.is_number) for array in arrays}) > 1:
            return None
        value = as_array(arrays)[key].read()
        found = TracedArray(Contents(value, "an item of a list"), is_number=arrays[0].is_number)
        for array in arrays if not found.is_number else ():
            found.root.may_overlap(array.root)
        return found
    if not all(isinstance(item, tuple | list) and len(item) == len(items[0]) for item in items):
        return None
    fields = [_looked_up(column, key) for column in zip(*items, strict=True)]
    if any(field is None for field in fields):
        return None
    # A change to a copy of an inner list would not reach it.
    return rebuilt(items[0] if isinstance(items[0], tuple) else (), dict(enumerate(fields)))
