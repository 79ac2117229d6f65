"""Binary search in a sorted table, and the interpolation and the set operations built on it."""

from types import SimpleNamespace
from typing import Any

import numpy as np

from kernelmatch.compiler.ir.index import ZERO, choice
from kernelmatch.compiler.ir.values import placeholders
from kernelmatch.compiler.numpy_ops.creation import positions_along, spread
from kernelmatch.compiler.numpy_ops.element_loops import leave_small_constants
from kernelmatch.compiler.numpy_ops.elementwise import where
from kernelmatch.compiler.numpy_ops.gathers import checked, take_within
from kernelmatch.compiler.tracing import build
from kernelmatch.compiler.tracing.arrays import TracedArray, as_array
from kernelmatch.compiler.tracing.loops import run_loop
from kernelmatch.compiler.tracing.numbers import HostNumber
from kernelmatch.compiler.tracing.recording import RECORDING
from kernelmatch.compiler.tracing.registry import NoKernelError, handles


def entries(table: Any, positions: Any) -> Any:
    """Return `table[positions]`, for positions that are known to be in range."""
    return TracedArray(take_within(table.read(), [positions.read()]))


def is_before(a: Any, b: Any) -> Any:
    """Compare as sorting does, with NaN last."""
    return (a < b) | (np.isnan(b) & ~np.isnan(a)) if a.dtype.kind == "f" else a < b


def _previous(vector: Any) -> Any:
    """Return each element's predecessor. The first stands in for its own."""
    (position,) = placeholders(vector.lengths)
    index = (choice(position - 1, position - 1, ZERO),)
    return TracedArray(build.move(vector.read(), vector.lengths, index))


def is_sorted(table: Any) -> Any:
    return ~np.any(is_before(table, _previous(table)))


def _vector(table: Any) -> Any:
    if as_array(table).ndim != 1 or as_array(table).dtype.kind == "c":
        raise NoKernelError
    return as_array(table)


def count_before(table: Any, keys: Any, side: str) -> Any:
    """Return where each key would go in a table that is known to be sorted."""
    recording, (length,) = RECORDING.get(), table.lengths
    dtype = np.result_type(table.dtype, keys.dtype)
    table, keys, last = table.astype(dtype), keys.astype(dtype), HostNumber.of_index(length - 1)
    recording.require(length - 1)
    state = SimpleNamespace(
        low=spread(keys.lengths, 0, int), high=spread(keys.lengths, last + 1, int)
    )

    def halve(_: Any) -> None:
        low, high = state.low, state.high
        middle = (low + high) >> 1
        entry = entries(table, np.minimum(middle, last))
        is_above = is_before(entry, keys) if side == "left" else ~is_before(keys, entry)
        state.low = where(is_above & (low < high), middle + 1, low)
        state.high = where(is_above, high, middle)

    run_loop(
        recording.derive(f"({length}).bit_length()", recording.example(length).bit_length()), halve
    )
    in_numpy = lambda table, keys: np.searchsorted(table, keys, side)  # type: ignore[call-overload]  # noqa: E731
    build.set_example(state.low.read(), in_numpy, table.read(), keys.read())
    return state.low


@handles(np.searchsorted, np.ndarray.searchsorted)
def _searchsorted(a: Any, v: Any, side: Any = "left") -> Any:
    leave_small_constants(a, v)
    table, keys = _vector(a), as_array(v)
    if side not in ("left", "right") or keys.dtype.kind == "c":
        raise NoKernelError
    # What NumPy finds in a table that is not sorted depends on the order of its search.
    found = checked(
        count_before(table, keys, side), is_sorted(table), "the port needs a sorted table", True
    )
    return found if found.ndim else found[()]


@handles(np.digitize)
def _digitize(x: Any, bins: Any, right: Any = False) -> Any:
    bins, side = _vector(bins), "left" if right else "right"
    is_falling = bins[0] > bins[-1]
    found = _searchsorted(where(is_falling, bins[::-1], bins), x, side)
    return where(is_falling, bins.size - found, found)[()]


@handles(np.interp)
def _interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    leave_small_constants(x, xp, fp)
    x, xp, fp = as_array(x).astype(float), _vector(xp).astype(float), _vector(fp).astype(float)
    RECORDING.get().equate(*xp.lengths, *fp.lengths)
    after = _searchsorted(xp, x, "right")
    sides = np.maximum(after - 1, 0), np.minimum(after, xp.size - 1)
    (x0, y0), (x1, y1) = ((entries(xp, side), entries(fp, side)) for side in sides)
    slope = (y1 - y0) / (x1 - x0)
    # Beside an infinite value, NumPy tries from the other end, and then takes a level line.
    y = slope * (x - x0) + y0
    y = where(np.isnan(y), slope * (x - x1) + y1, y)
    y = where((x == x0) | (np.isnan(y) & (y0 == y1) & ~np.isnan(x)), y0, y)
    y = where(x < xp[0], fp[0] if left is None else left, y)
    return where(x > xp[-1], fp[-1] if right is None else right, y)[()]


def is_among(elements: Any, table: Any) -> Any:
    elements, table = as_array(elements), np.sort(_vector(np.ravel(table)))
    position = np.minimum(count_before(table, elements, "left"), table.size - 1)
    return entries(table, position) == elements


@handles(np.unique)
def _unique(
    ar: Any, return_index: Any = False, return_inverse: Any = False, return_counts: Any = False
) -> Any:
    leave_small_constants(ar)
    values = _vector(np.ravel(ar))
    order = np.argsort(values, kind="stable") if return_index else None
    ordered: Any = np.sort(values) if order is None else entries(values, order)
    is_new = is_before(_previous(ordered), ordered) | (positions_along(ordered.lengths, 0) == 0)
    starts = np.flatnonzero(is_new)
    distinct = entries(ordered, starts)
    results = [distinct, *([] if order is None else [entries(order, starts)])]
    if return_inverse:
        results.append(count_before(distinct, as_array(ar), "left"))
    if return_counts:
        results.append(count_before(ordered, distinct, "right") - starts)
    return tuple(results) if results[1:] else distinct
