"""Reading and assigning with `[]`: slices, a mask, or a short list of constant positions."""

import operator
from typing import Any, NamedTuple

import numpy as np

from kernelmatch.compiler.ir.index import ONE
from kernelmatch.compiler.ir.values import BOOL, Dtype
from kernelmatch.compiler.numpy_ops.positions import MaskPositions
from kernelmatch.compiler.numpy_ops.selections import fits_selection, full_size_value
from kernelmatch.compiler.numpy_ops.slices import indexed
from kernelmatch.compiler.tracing import build
from kernelmatch.compiler.tracing.arrays import MaskSelection, TracedArray, as_array, value_of
from kernelmatch.compiler.tracing.builtin_stand_ins import on_host
from kernelmatch.compiler.tracing.conversions import converted
from kernelmatch.compiler.tracing.numbers import HostNumber, example_of
from kernelmatch.compiler.tracing.recording import MAX_UNROLLED, RECORDING
from kernelmatch.compiler.tracing.registry import NoKernelError, handles

_ALL = slice(None)


class _Indexed(NamedTuple):
    """What the slices and integers of a key select, and the array that is left to apply to it."""

    view: TracedArray
    advanced: TracedArray | None = None
    axis: int = 0
    """This is the first of the view's axes that the array indexes."""


def _as_item(item: Any) -> Any:
    if isinstance(item, bool | np.bool_):
        raise NoKernelError
    if not isinstance(item, TracedArray | np.ndarray | list | tuple | range):
        return item
    array = as_array(item)
    if not array.ndim and array.dtype == BOOL:
        raise NoKernelError
    return array if array.ndim else array.as_number()


def _axes_taken(item: Any) -> int:
    if isinstance(item, TracedArray):
        return item.ndim if item.dtype == BOOL else 1
    return 0 if item is None or item is ... else 1


def _apply_basic(array: TracedArray, key: Any) -> _Indexed:
    if isinstance(key, MaskPositions) and (mask := key.mask_for(array)) is not None:
        key = mask
    items = [*map(_as_item, key if isinstance(key, tuple) else (key,))]
    arrays = [n for n, item in enumerate(items) if isinstance(item, TracedArray)]
    if len(arrays) > 1:
        raise NoKernelError
    # Beside an array, integers count as arrays too. If slices part them, their axis comes first.
    picks = [n for n, item in enumerate(items) if _axes_taken(item) and not isinstance(item, slice)]
    comes_first = bool(picks) and picks[-1] - picks[0] >= len(picks)
    spare = array.ndim - sum(map(_axes_taken, items))
    if spare < 0:
        raise IndexError("too many indices for the array")
    ellipsis = next((n for n, item in enumerate(items) if item is ...), len(items))
    items[ellipsis : ellipsis + 1] = [_ALL] * spare
    basic: list[Any] = []
    advanced, axis = None, 0
    for item in items:
        if isinstance(item, TracedArray):
            advanced, axis = item, sum(b is None or isinstance(b, slice) for b in basic)
        basic += [_ALL] * _axes_taken(item) if isinstance(item, TracedArray) else [item]
    view = _basic_view(array, basic, None if advanced is None else axis)
    if advanced is not None and comes_first and not view.selection:
        own = range(axis, axis + _axes_taken(advanced))
        order = [*own, *(other for other in range(view.ndim) if other not in own)]
        return _Indexed(TracedArray(view.contents, view.window.transposed(order)), advanced, 0)
    if advanced is not None and comes_first:
        raise NoKernelError
    return _Indexed(view, advanced, axis)


def _basic_view(array: TracedArray, items: list[Any], advanced_axis: int | None) -> TracedArray:
    """Index the array. A selection stays one if all of its selected axis is taken."""
    if array.selection:
        mask, trailing = array.selection
        place = [n for n, item in enumerate(items) if item is not None][-trailing - 1]
        is_kept = [item is None or isinstance(item, slice) for item in items]
        is_all = isinstance(items[place], slice) and all(
            bound is None for bound in (items[place].start, items[place].stop, items[place].step)
        )
        if is_all and advanced_axis != sum(is_kept[:place]):
            spread = [*items[:place], *[_ALL] * len(mask.shape), *items[place + 1 :]]
            selection = MaskSelection(mask, sum(is_kept[place + 1 :]))
            return TracedArray(array.contents, indexed(array.window, spread), selection)
        array.compact()
    return TracedArray(array.contents, indexed(array.window, items))


def _selection(view: TracedArray, mask: TracedArray, axis: int) -> MaskSelection:
    if view.selection:
        raise NoKernelError
    for one, other in zip(mask.lengths, view.lengths[axis:], strict=False):
        RECORDING.get().equate(one, other)
    return MaskSelection(mask.read(), view.ndim - axis - mask.ndim)


def _constant_positions(positions: TracedArray) -> list[int]:
    value = positions.read()
    is_short = len(value.shape) == 1 and 0 < value.shape[0].constant <= MAX_UNROLLED
    if not (is_short and value.dtype.kind in "iu" and build.is_constant(value)):
        raise NoKernelError
    listed: list[int] = build.example_array(value).tolist()
    return listed


@handles(operator.getitem)
def _get_item(array: TracedArray, key: Any) -> Any:
    view, advanced, axis = _apply_basic(array, key)
    if advanced is None:
        has_ellipsis = any(item is ... for item in (key if isinstance(key, tuple) else (key,)))
        return view if view.ndim or has_ellipsis else TracedArray(view.read(), is_number=True)
    if advanced.dtype == BOOL:
        selection = _selection(view, advanced, axis)
        return TracedArray(view.read(), None, selection)
    before = (_ALL,) * axis
    rows = [view[(*before, slice(n, n + 1 or None))] for n in _constant_positions(advanced)]
    if not view.selection:
        return np.concatenate(rows, axis)
    mask, trailing = view.selection
    full_axis = axis + len(mask.shape) - 1 if axis >= view.ndim - trailing else axis
    joined: Any = np.concatenate([TracedArray(row.read_full_size()) for row in rows], full_axis)
    return TracedArray(joined.read(), None, view.selection)


@handles(operator.setitem)
def _set_item(array: TracedArray, key: Any, value: Any) -> None:
    view, advanced, axis = _apply_basic(array, key)
    if advanced is not None and advanced.dtype == BOOL:
        selection = _selection(view, advanced, axis)
        if not fits_selection(value, selection):
            raise NoKernelError
        new = full_size_value(_checked(value, view.dtype, is_masked=True), view.dtype, selection)
        view.write(build.apply("where", view.dtype, selection.spread(), new, view.read()))
    elif advanced is not None:
        positions = _constant_positions(advanced)
        if view.selection:
            raise NoKernelError
        shape = (*view.lengths[:axis], ONE * len(positions), *view.lengths[axis + 1 :])
        rows = TracedArray(build.broadcast_to(value_of(value, view.dtype), shape))
        for row, position in enumerate(positions):
            view[(*[_ALL] * axis, position)] = rows[(*[_ALL] * axis, row)]
    elif view.selection and not fits_selection(value, view.selection):
        array.compact()
        _set_item(array, key, value)
    elif not _is_same_view(view, value):  # `x[1:] += y` has already written, and then assigns.
        view.write(full_size_value(_checked(value, view.dtype), view.dtype, view.selection))


def _is_same_view(view: TracedArray, other: Any) -> bool:
    is_array = isinstance(other, TracedArray)
    return is_array and other.contents is view.contents and other.window == view.window


def _checked(value: Any, dtype: Dtype, is_masked: bool = False) -> Any:
    """NumPy refuses to store a number that an integer cannot hold, though it wraps an array's."""
    is_number = value.is_number if isinstance(value, TracedArray) else isinstance(value, HostNumber)
    if not is_number or dtype.kind not in "iu":
        return value
    own = getattr(value if isinstance(value, TracedArray) else example_of(value), "dtype", None)
    if own is not None and (is_masked or np.can_cast(own, dtype)):
        return value
    return converted(dtype.type, converted(int, on_host(value)))


@handles(np.ndarray.fill)
def _fill(array: TracedArray, value: Any) -> None:
    array[...] = value


@handles(np.ndarray.item)
def _item(array: TracedArray) -> Any:
    return converted(type(array.dtype.type().item()), array.as_number())


@handles(np.take)
def _take(a: Any, indices: Any, axis: Any = None) -> Any:
    a = np.ravel(a) if axis is None else as_array(a)
    if getattr(indices, "dtype", None) == BOOL:
        raise NoKernelError
    return a[(*[_ALL] * range(a.ndim)[axis or 0], indices)].copy()
