"""Sorts, and the medians and quantiles that are read from a sorted array."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, cast

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from kernelmatch.compiler.ir.index import Index, size_of
from kernelmatch.compiler.ir.statements import Branch, Phi
from kernelmatch.compiler.ir.values import INT64, Op, Value, gathered, placeholders
from kernelmatch.compiler.numpy_ops.creation import positions_along
from kernelmatch.compiler.numpy_ops.elementwise import where
from kernelmatch.compiler.numpy_ops.searching import is_before
from kernelmatch.compiler.tracing import build
from kernelmatch.compiler.tracing.arrays import TracedArray, as_array
from kernelmatch.compiler.tracing.library_calls import (
    leave_constants_to_numpy,
    record_library_call,
)
from kernelmatch.compiler.tracing.numbers import NUMBERS, HostNumber, example_of
from kernelmatch.compiler.tracing.recording import MAX_UNROLLED, RECORDING
from kernelmatch.compiler.tracing.registry import NoKernelError, handles

_KINDS = {None: "quicksort", "mergesort": "stable"}


def _check_sortable(a: TracedArray) -> None:
    if a.dtype.kind == "c" or not a.ndim:
        raise NoKernelError
    leave_constants_to_numpy(a.read())


def _as_rows(a: TracedArray, axes: tuple[int, ...]) -> Value:
    """Return the array with these axes merged into its last."""
    kept = [axis for axis in range(a.ndim) if axis not in axes]
    moved = as_array(np.transpose(a, (*kept, *axes))).read()
    return build.reshape(moved, (*moved.shape[: len(kept)], size_of(moved.shape[len(kept) :])))


def _comparators(count: int) -> Iterator[tuple[int, int]]:
    """Yield the pairs of Batcher's odd-even merge sort."""
    for level in range((count - 1).bit_length()):
        run = 1 << level
        for gap in (run >> shift for shift in range(level + 1)):
            for start in range(gap % run, count - gap, 2 * gap):
                for low in range(start, min(start + gap, count - gap)):
                    if low // (2 * run) == (low + gap) // (2 * run):
                        yield low, low + gap


def _sorted_by_rank(rows: Value) -> Value:
    """Sort by comparing all pairs, which one thread of a loop can do for a small window."""
    shape = (*rows.shape, rows.shape[-1])
    *outer, own, other = placeholders(shape)
    a, b = (TracedArray(build.move(rows, shape, (*outer, place))) for place in (own, other))
    is_earlier = TracedArray(build.positions(shape, own - other)) > 0
    ranks = np.sum(is_before(b, a) | (~is_before(a, b) & is_earlier), -1).read()
    is_here = TracedArray(build.move(ranks, shape, (*outer, other))) == positions_along(shape, -2)
    sources = build.reduce("argmax", is_here.read(), (len(rows.shape),))
    index = (*placeholders(rows.shape)[:-1], gathered(0))
    return build.gather(rows, rows.shape, index, [sources])


class _SortedRows:
    """Rows that are sorted with NaN last: by a library, or by a network that fuses into kernels."""

    def __init__(self, called: str, rows: Value, network_length: int = 0) -> None:
        self._shape = rows.shape
        self.length = Index.of(network_length) if network_length else rows.shape[-1]
        self._columns = [_column(rows, Index.of(n)) for n in range(network_length)]
        if not network_length:
            plain = _sorted_by_rank(rows) if RECORDING.get().counters else None
            self._whole = record_library_call(
                "sort", called, [rows], rows.shape, rows.dtype, inlined=plain
            )
            return
        # `fmin` passes over NaN and `maximum` keeps it, so that NaN moves to the end.
        names = "fmin" if rows.dtype.kind == "f" else "minimum", "maximum"
        for low, high in _comparators(len(self._columns)):
            pair = self._columns[low], self._columns[high]
            self._columns[low], self._columns[high] = (
                build.apply(name, rows.dtype, *pair) for name in names
            )

    def whole(self) -> Any:
        if self._columns:
            stacked = as_array(np.stack([*map(TracedArray, self._columns)], axis=-1)).read()
            return TracedArray(build.move(stacked, self._shape, placeholders(self._shape)))
        return TracedArray(self._whole)

    def at(self, position: Any) -> Any:
        """Return each row's element at an Index, or at its own position in an array of those."""
        if isinstance(position, Index) and not self._columns:
            return TracedArray(_column(self._whole, position))
        if isinstance(position, Index) and not position.terms:
            return TracedArray(self._columns[position.constant])
        if isinstance(position, Index):
            position = as_array(HostNumber.of_index(position))
        if not self._columns:
            places = TracedArray(build.positions((self.length,), placeholders((self.length,))[0]))
            chosen = where(places == position[..., None], self.whole(), self._whole.dtype.type(0))
            return np.sum(chosen, -1, self._whole.dtype)
        chosen = TracedArray(self._columns[0])
        for place, column in enumerate(self._columns[1:], 1):
            chosen = where(position == place, TracedArray(column), chosen)
        return chosen

    def last_number(self) -> Any:
        """Return the position of each row's last element that is not NaN, or else 0."""
        if not self._columns:
            return np.maximum(np.sum(~np.isnan(self.whole()), -1) - 1, 0)
        counts = ((~np.isnan(TracedArray(column))).astype(INT64) for column in self._columns)
        return np.maximum(sum(counts) - 1, 0)

    def spoilt_by_nan(self, result: Any) -> Any:
        last = self.at(self.length - 1)
        return where(np.isnan(last), last, result) if last.dtype.kind == "f" else result


def _from_sorted(
    called: str, a: TracedArray, axes: tuple[int, ...], finish: Callable[[_SortedRows], Any]
) -> Any:
    """Sort along the axes, and return the array that `finish` makes of that."""
    _check_sortable(a)
    recording, length = RECORDING.get(), size_of(a.lengths[axis] for axis in axes)
    others = [own for axis, own in enumerate(a.lengths) if axis not in axes]
    for axis in axes if others else ():
        recording.fix_if_short(a.lengths[axis])
    recording.require(length - 1)
    count = recording.example(length)
    is_short = 0 < count <= MAX_UNROLLED
    if not length.terms:
        return finish(_SortedRows(called, _as_rows(a, axes), count if is_short else 0))
    is_stack = sum(recording.example(other) > MAX_UNROLLED for other in others) > 1
    if not (is_short and is_stack) or recording.is_runtime(length.names):
        return finish(_SortedRows(called, _as_rows(a, axes)))
    # A stack of images gets a network for as many frames as it has now, and a sort for any other.
    blocks, values = [], []
    for network_length in count, 0:
        with recording.inside(recording.scope.inner()) as scope:
            result = finish(_SortedRows(called, _as_rows(a, axes), network_length)).read()
            values.append(result)
        blocks.append(scope.block)
    merged = build.stored(Op.RESULT, result.shape, result.dtype, "", result)
    recording.emit(Branch(f"{length} == {count}", blocks[0], blocks[1], [Phi(merged, *values)]))
    return TracedArray(merged)


def _column(rows: Value, position: Index) -> Value:
    return build.move(rows, rows.shape[:-1], (*placeholders(rows.shape[:-1]), position))


def _one_axis(a: Any, axis: Any) -> tuple[TracedArray, tuple[int, ...]]:
    a = np.ravel(as_array(a)) if axis is None else as_array(a)
    if not a.ndim:
        raise NoKernelError
    return a, normalize_axis_tuple(0 if axis is None else axis, a.ndim)


def _kind(kind: Any, stable: Any) -> Any:
    np.sort([0], kind=kind, stable=stable)  # This checks them.
    return "stable" if stable else _KINDS.get(kind, kind)


@handles(np.sort)
def _sort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    _kind(kind, stable)
    a, axes = _one_axis(a, axis)
    return np.moveaxis(_from_sorted("np.sort", a, axes, _SortedRows.whole), -1, axes[0]).copy()


@handles(np.ndarray.sort)
def _sort_in_place(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> None:
    if axis is None:
        raise NoKernelError
    ordered = _sort(a, axis, kind, stable=stable)
    a.write(ordered.read())


@handles(np.argsort, np.ndarray.argsort)
def _argsort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    """Devices sort stably. Any other kind's order of ties is NumPy's own, and is left to NumPy."""
    a, axes = _one_axis(a, axis)
    _check_sortable(a)
    rows, kind = _as_rows(a, axes), _kind(kind, stable)
    order = record_library_call("argsort", "np.argsort", [rows], rows.shape, INT64, kind=kind)
    return np.moveaxis(cast(Any, TracedArray(order)), -1, axes[0]).copy()


def _statistic(
    a: TracedArray, axis: Any, keepdims: Any
) -> tuple[tuple[int, ...], Callable[..., Any]]:
    """Return the axes that a statistic removes, and a function that shapes its result."""
    axes = tuple(sorted(normalize_axis_tuple(range(a.ndim) if axis is None else axis, a.ndim)))
    key = tuple(None if n in axes else slice(None) for n in range(a.ndim)) if keepdims else ()
    return axes, lambda result, dtype: result[key].astype(dtype)


def _median(function: Any, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    a = as_array(a)
    axes, shaped = _statistic(a, axis, keepdims)
    dtype = np.ones(1, a.dtype).mean().dtype
    skips_nan = function is np.nanmedian and a.dtype.kind == "f"

    def finish(rows: _SortedRows) -> Any:
        last = rows.last_number() if skips_nan else rows.length - 1
        low, high = (rows.at(position).astype(dtype) for position in (last // 2, (last + 1) // 2))
        is_one = low.read() is high.read()
        middle = low if is_one else where(low == high, low, (low + high) / 2)  # A sum may overflow.
        return shaped(middle if skips_nan else rows.spoilt_by_nan(middle), dtype)

    return _from_sorted(f"np.{function.__name__}", a, axes, finish)


def _quantile(
    function: Any,
    a: Any,
    q: Any,
    axis: Any = None,
    *,
    method: Any = "linear",
    keepdims: Any = False,
) -> Any:
    a, is_number = as_array(a), isinstance(q, (HostNumber, *NUMBERS))
    if method != "linear" or a.dtype.kind not in "iuf":
        raise NoKernelError
    levels = [q] if is_number else _listed(q)
    # The examples are scaled to nothing, since one that is only known at run time may be invalid.
    zeros = [example_of(level) * 0 for level in levels]
    dtype = function(np.ones(1, a.dtype), zeros[0] if is_number else zeros).dtype
    axes, shaped = _statistic(a, axis, keepdims)
    fractions = [level / 100 if "percentile" in function.__name__ else level for level in levels]
    for fraction in fractions:
        if isinstance(fraction, HostNumber):
            RECORDING.get().require_that(f"0 <= ({fraction.source}) <= 1")
        elif not 0 <= fraction <= 1:
            raise NoKernelError
    skips_nan = function.__name__.startswith("nan") and a.dtype.kind == "f"

    def finish(rows: _SortedRows) -> Any:
        results = [shaped(_interpolated(rows, own, dtype, skips_nan), dtype) for own in fractions]
        return results[0] if is_number else np.stack(results)

    return _from_sorted(f"np.{function.__name__}", a, axes, finish)


def _listed(q: Any) -> list[Any]:
    if not isinstance(q, tuple | list):
        value = as_array(q).read()
        if len(value.shape) != 1 or not build.is_constant(value):
            raise NoKernelError
        q = [*build.example_array(value)]
    if not 0 < len(q) <= MAX_UNROLLED or not all(isinstance(x, (HostNumber, *NUMBERS)) for x in q):
        raise NoKernelError
    return [*q]


def _interpolated(rows: _SortedRows, fraction: Any, dtype: Any, skips_nan: bool) -> Any:
    """Interpolate between two neighbours, with NumPy's arithmetic."""
    last = rows.last_number() if skips_nan else HostNumber.of_index(rows.length - 1)
    place = last * fraction
    if skips_nan:
        below = place.astype(INT64)
        above, weight = np.minimum(below + 1, last), (place - below).astype(dtype)
    elif isinstance(place, HostNumber):
        derive, whole = RECORDING.get().derive, int(place.example)
        below = derive(place.source, whole)
        above = derive(f"min({below} + 1, {rows.length - 1})", min(whole + 1, example_of(last)))
        weight = place - HostNumber.of_index(below)
    else:
        below, above = Index.of(int(place)), Index.of(min(int(place) + 1, last))
        weight = place - int(place)
    low, high = rows.at(below), rows.at(above)
    if not isinstance(example_of(fraction), int | np.integer):
        gap = (high - low).astype(dtype)
        low = where(weight >= 0.5, high - gap * (1 - weight), low + gap * weight)
    return low if skips_nan else rows.spoilt_by_nan(low)


for _function in np.median, np.nanmedian:
    handles(_function)(partial(_median, _function))
for _name in "percentile", "quantile", "nanpercentile", "nanquantile":
    handles(getattr(np, _name))(partial(_quantile, getattr(np, _name)))
