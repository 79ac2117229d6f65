"""Shifting, padding, joining and repeating. None copies anything: each maps between indices."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from kernelmatch.compiler.ir.index import ONE, ZERO, Index, Shape, choice, wrapped
from kernelmatch.compiler.ir.values import Value, placeholders
from kernelmatch.compiler.ir.window import Stride, Window
from kernelmatch.compiler.numpy_ops.creation import as_shape, spread
from kernelmatch.compiler.numpy_ops.taking import repeated_unevenly
from kernelmatch.compiler.numpy_ops.views import (
    along,
    at_least,
    at_least_3d,
    expand_dims,
    items_in,
    moveaxis,
    ravel,
    reshape,
)
from kernelmatch.compiler.tracing import build
from kernelmatch.compiler.tracing.arrays import TracedArray, as_array, sample, value_of
from kernelmatch.compiler.tracing.branches import raise_unless
from kernelmatch.compiler.tracing.builtin_stand_ins import STAND_INS, on_host
from kernelmatch.compiler.tracing.conversions import index_of
from kernelmatch.compiler.tracing.lists import GrowingList
from kernelmatch.compiler.tracing.numbers import HostNumber
from kernelmatch.compiler.tracing.recording import RECORDING
from kernelmatch.compiler.tracing.registry import NoKernelError, handles


def _remapped(value: Value, axis: int, length: Index, source: Callable[[Index], Index]) -> Value:
    """Give one axis a new length, and take each position along it from `source(position)`."""
    shape = (*value.shape[:axis], length, *value.shape[axis + 1 :])
    index = [*placeholders(shape)]
    index[axis] = source(index[axis])
    return build.move(value, shape, tuple(index))


@handles(np.roll)
def _roll(a: Any, shift: Any, axis: Any = None) -> Any:
    a = as_array(a)
    if axis is None:
        return reshape(_roll(ravel(a), shift, 0), a.shape).copy()
    shifts, axes, value = items_in(shift), items_in(axis), a.read()
    pairs = max(len(shifts), len(axes))
    for n in range(pairs):
        own = normalize_axis_index(operator.index(axes[n % len(axes)]), a.ndim)
        value = _rolled(value, own, on_host(shifts[n % len(shifts)]))
    return TracedArray(value)


def _rolled(value: Value, axis: int, shift: Any) -> Value:
    recording, length = RECORDING.get(), value.shape[axis]
    if isinstance(shift, HostNumber):
        recording.unroll_short_loops(shift.names)
    if isinstance(shift, HostNumber) or abs(shift) > recording.example(length):
        shift = shift % HostNumber.of_index(length)
    distance = index_of(shift)
    if distance == ZERO:
        return value
    if distance.terms or distance.constant > 0:
        recording.require(length - distance if not distance.terms else ZERO)
        return _remapped(value, axis, length, lambda n: _past_start(n - distance, length))
    recording.require(length + distance)
    return _remapped(value, axis, length, lambda n: _past_end(n - distance, length))


def _past_start(position: Index, length: Index) -> Index:
    return choice(position, position, position + length)


def _past_end(position: Index, length: Index) -> Index:
    return choice(length - 1 - position, position, position - length)


def _mirrored(gap: int, position: Index, length: Index) -> Index:
    """Reflect a position at the ends of an axis. A `gap` of 1 repeats the edge, and 0 does not."""
    upper = choice(length - 1 - position, position, length * 2 - 2 + gap - position)
    return choice(position, upper, -position - gap)


_PADDING: dict[str, Callable[[Index, Index], Index]] = {
    "edge": lambda n, length: choice(n, choice(length - 1 - n, n, length - 1), ZERO),
    "wrap": wrapped,
    "reflect": partial(_mirrored, 0),
    "symmetric": partial(_mirrored, 1),
}


def _pairs(argument: Any, rank: int) -> list[list[Any]]:
    """Broadcast one of `np.pad`'s arguments to a pair for each axis."""
    rows = items_in(argument)
    is_nested = any(isinstance(row, tuple | list) or getattr(row, "ndim", 0) for row in rows)
    rows = [items_in(row) for row in rows] if is_nested else [rows]
    if len(rows) not in (1, rank) or any(len(row) not in (1, 2) for row in rows):
        raise ValueError("the padding does not broadcast to a pair for each axis")
    return [(row * 2)[:2] for row in (rows * rank)[:rank]]


@handles(np.pad)
def _pad(array: Any, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0) -> Any:
    array, recording = as_array(array), RECORDING.get()
    if (mode != "constant" and mode not in _PADDING) or isinstance(pad_width, dict):
        raise NoKernelError
    value, fills = array.read(), _pairs(constant_values, array.ndim)
    for axis, (before, after) in enumerate(map(as_shape, _pairs(pad_width, array.ndim))):
        length = value.shape[axis]
        if before == after == ZERO:
            continue
        if mode == "constant":
            low, high = (value_of(fill, value.dtype) for fill in fills[axis])
            value = _joined([(low, before), (value, length), (high, after)], value.shape, axis)
            continue
        for width in (ONE,) if mode == "edge" else (before, after):
            room = length - width - (mode == "reflect")
            if recording.example(room) < 0:
                raise NoKernelError
            recording.require(room)
        source = partial(lambda shift, n, m: _PADDING[mode](m - shift, n), before, length)
        value = _remapped(value, axis, before + length + after, source)
    return TracedArray(value)


def _joined(parts: Sequence[tuple[Value, Index]], shape: Shape, axis: int) -> Value:
    """Join values along an axis, each broadcast to its length there and to the shape elsewhere."""
    total = sum((length for _, length in parts), ZERO)
    shape = (*shape[:axis], total, *shape[axis + 1 :])
    strides = tuple(Stride(n, 1) for n in range(len(shape)))
    first = parts[0][0]
    # A number that comes first is the background, and so needs no window of its own.
    result, start = (
        spread(shape, 0 if first.shape else TracedArray(first), first.dtype).read(),
        ZERO,
    )
    for part, length in parts:
        origin = tuple(start if n == axis else ZERO for n in range(len(shape)))
        if part.shape or part is not first:
            window = Window((*shape[:axis], length, *shape[axis + 1 :]), origin, strides)
            result = build.update(result, window, part)
        start += length
    return result


@handles(np.concatenate)
def concatenate(arrays: Any, axis: Any = 0, *, dtype: Any = None) -> Any:
    if isinstance(arrays, GrowingList) and axis == 0 and (rows := arrays.joined_rows()) is not None:
        return rows.astype(rows.dtype if dtype is None else dtype)
    if isinstance(arrays, GrowingList | TracedArray) and axis is not None:
        stacked = as_array(arrays)
        axis = normalize_axis_index(axis, stacked.ndim - 1)
        count, *shape = stacked.shape
        shape[axis] *= count
        joined = reshape(moveaxis(stacked, 0, axis).copy(), shape)
        return joined.astype(joined.dtype if dtype is None else dtype)
    arrays = [ravel(array) if axis is None else as_array(array) for array in arrays]
    dtype = np.result_type(*(array.dtype for array in arrays)) if dtype is None else dtype
    axis, shape = normalize_axis_index(axis or 0, arrays[0].ndim), arrays[0].lengths
    for array in arrays:
        for n, (length, other) in enumerate(zip(array.lengths, shape, strict=True)):
            RECORDING.get().equate(length, length if n == axis else other)
        RECORDING.get().require(array.lengths[axis])
    parts = [(value_of(array, dtype), array.lengths[axis]) for array in arrays]
    return TracedArray(_joined(parts, shape, axis))


@handles(np.stack)
def _stack(arrays: Any, axis: int = 0, *, dtype: Any = None) -> Any:
    if isinstance(arrays, TracedArray):
        stacked = moveaxis(arrays, 0, axis)
        return stacked.astype(stacked.dtype if dtype is None else dtype)
    return concatenate([expand_dims(array, axis) for array in arrays], axis, dtype=dtype)


def _item_rank(items: GrowingList | TracedArray) -> int:
    rank = items.ragged_rank if isinstance(items, GrowingList) else None
    return as_array(items).ndim - 1 if rank is None else rank


@handles(np.hstack)
def _hstack(tup: Any, *, dtype: Any = None) -> Any:
    if isinstance(tup, GrowingList | TracedArray):
        rank = _item_rank(tup)
        return concatenate(tup if rank else as_array(tup)[:, None], int(rank > 1), dtype=dtype)
    arrays = [at_least(1, array) for array in tup]
    return concatenate(arrays, 0 if arrays[0].ndim == 1 else 1, dtype=dtype)


@handles(np.vstack)
def _vstack(tup: Any) -> Any:
    if isinstance(tup, GrowingList | TracedArray):
        return concatenate(tup) if _item_rank(tup) > 1 else at_least(2, as_array(tup).copy().T).T
    return concatenate([at_least(2, array) for array in tup])


class _Joiner:
    """Stands in for `np.r_` or `np.c_`."""

    def __init__(self, real: Any, join: Callable[[list[Any]], Any]) -> None:
        self._real, self._join = real, join

    def __getitem__(self, key: Any) -> Any:
        items = key if isinstance(key, tuple) else (key,)
        if any(isinstance(item, str) for item in items):
            return self._real[key]
        parts = [STAND_INS[id(np.mgrid)][n] if isinstance(n, slice) else n for n in items]
        dtype = np.result_type(*map(sample, parts))
        return self._join([at_least(1, part).astype(dtype) for part in parts])


@handles(np.dstack)
def _dstack(tup: Any) -> Any:
    if not isinstance(tup, TracedArray):
        return concatenate([*map(at_least_3d, tup)], 2)
    return concatenate(tup, 2) if tup.ndim > 3 else at_least(3, moveaxis(tup.copy(), 0, -1))


@handles(np.column_stack)
def _column_stack(tup: Any) -> Any:
    if not isinstance(tup, TracedArray):
        return concatenate(_columns(tup), 1)
    return concatenate(tup, 1) if tup.ndim > 2 else at_least(2, tup.copy().T)


def _columns(tup: Any) -> list[Any]:
    return [a if as_array(a).ndim > 1 else at_least(2, a).T for a in tup]


STAND_INS[id(np.r_)] = _Joiner(np.r_, concatenate)
STAND_INS[id(np.c_)] = _Joiner(np.c_, lambda parts: concatenate(_columns(parts), -1))
handles(np.matrix_transpose)(lambda x: np.swapaxes(x, -1, -2))
handles(np.rollaxis)(
    lambda a, axis, start=0: np.transpose(
        a, np.rollaxis(np.empty(range(a.ndim)), axis, start).shape
    )
)
handles(np.append)(lambda arr, values, axis=None: concatenate([arr, values], axis))


@handles(np.block)
def _block(arrays: Any) -> Any:
    def leaves(item: Any, depth: int) -> list[tuple[Any, int]]:
        if not isinstance(item, list):
            return [(item, depth)]
        return [leaf for part in item for leaf in leaves(part, depth + 1)]

    def joined(item: Any, axis: int) -> Any:
        if not axis:
            return at_least(rank, item)
        return concatenate([joined(part, axis + 1) for part in item], axis)

    found = leaves(arrays, 0)
    if len({depth for _, depth in found}) != 1 or any(type(leaf) is tuple for leaf, _ in found):
        raise NoKernelError
    rank = max(max(as_array(leaf).ndim, depth) for leaf, depth in found)
    return joined(arrays, -found[0][1]).copy()


@handles(np.array_split)
def _array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    ary = as_array(ary)
    if as_array(indices_or_sections).ndim:
        return np.split(ary, indices_or_sections, axis)
    count = operator.index(indices_or_sections)
    size, longer = divmod(ary.shape[axis], count)
    return np.split(ary, [n * size + STAND_INS[id(min)](n, longer) for n in range(1, count)], axis)


def _around(arr: Any, obj: Any, axis: Any, extra: int) -> tuple[Any, int, Any]:
    """Return the array, the axis, and one position on it, which may be `extra` past the last."""
    if isinstance(obj, slice) or as_array(obj).ndim or as_array(obj).dtype.kind not in "iu":
        raise NoKernelError
    array = ravel(arr) if axis is None else as_array(arr)
    axis, position = normalize_axis_index(axis or 0, array.ndim), on_host(obj)
    length = array.shape[axis]
    is_valid = (position >= -length) & (position < length + extra)
    raise_unless(is_valid, IndexError("the index is out of bounds"))
    return array, axis, position + length * (position < 0)


@handles(np.delete)
def _delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    array, axis, position = _around(arr, obj, axis, 0)
    gap, length = index_of(position), array.lengths[axis] - 1
    return TracedArray(_remapped(array.read(), axis, length, lambda n: choice(n - gap, n + 1, n)))


@handles(np.insert)
def _insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    array, axis, position = _around(arr, obj, axis, 1)
    added = moveaxis(at_least(array.ndim, values).astype(array.dtype), 0, axis)
    shape = (*array.shape[:axis], added.shape[axis], *array.shape[axis + 1 :])
    before, after = (array[along(axis, own)] for own in (slice(position), slice(position, None)))
    return concatenate([before, np.broadcast_to(added, shape), after], axis)


@handles(np.tile)
def _tile(A: Any, reps: Any) -> Any:
    counts = as_shape(reps)
    value = at_least(len(counts), A).read()
    for axis, count in enumerate(counts, len(value.shape) - len(counts)):
        if count != ONE:
            length = value.shape[axis]
            value = _remapped(value, axis, length * count, partial(lambda m, n: n % m, length))
    return TracedArray(value)


@handles(np.repeat)
def _repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    a = ravel(a) if axis is None else as_array(a)
    axis = normalize_axis_index(axis or 0, a.ndim)
    if as_array(repeats).lengths not in ((), (ONE,)):
        return repeated_unevenly(a, repeats, axis)
    value, (count,) = a.read(), as_shape(repeats)
    return TracedArray(_remapped(value, axis, value.shape[axis] * count, lambda n: n // count))
