"""Reading and assigning with `[]`: slices, masks and arrays of positions."""

import operator
from typing import Any, NamedTuple

import numpy as np

from kernelmatch.compiler.ir.index import ONE, Shape, symbol
from kernelmatch.compiler.ir.values import BOOL, Dtype, Value, placed, placeholders
from kernelmatch.compiler.numpy_ops.element_loops import leave_small_constants
from kernelmatch.compiler.numpy_ops.gathers import gather
from kernelmatch.compiler.numpy_ops.positions import MaskPositions
from kernelmatch.compiler.numpy_ops.scatters import assign_at, offsets_in
from kernelmatch.compiler.numpy_ops.selections import fits_selection, full_size_value
from kernelmatch.compiler.numpy_ops.slices import indexed
from kernelmatch.compiler.tracing import build
from kernelmatch.compiler.tracing.arrays import (
    MaskSelection,
    ReshapedContents,
    TracedArray,
    as_array,
    value_of,
)
from kernelmatch.compiler.tracing.builtin_stand_ins import on_host
from kernelmatch.compiler.tracing.conversions import converted, index_of
from kernelmatch.compiler.tracing.numbers import HostNumber, example_of, is_runtime
from kernelmatch.compiler.tracing.recording import MAX_CHANNELS, MAX_UNROLLED, RECORDING
from kernelmatch.compiler.tracing.registry import NoKernelError, handles

_ALL = slice(None)


class _Indexed(NamedTuple):
    """What the slices and integers of a key select, and what is left to apply to it."""

    view: TracedArray
    arrays: list[TracedArray]
    """These are one mask, or any number of integer arrays, for neighbouring axes."""
    axis: int = 0
    """This is the first of those axes."""
    is_slice: bool = False
    """Whether the arrays stand for slices, of which NumPy would give a view."""

    @property
    def mask(self) -> TracedArray | None:
        return self.arrays[0] if self.arrays and self.arrays[0].dtype == BOOL else None


class _SteppedContents(ReshapedContents):
    """The memory of a view whose steps are computed, which is gathered and scattered."""

    def __init__(self, found: _Indexed) -> None:
        self._found, self.base, self.dtype = found, found.view, found.view.dtype
        self.shape = self.read().shape

    def read(self) -> Value:
        value: Value = gather(*self._found[:3]).read()
        return value

    def write(self, value: Value) -> None:
        _set_at_positions(self._found, TracedArray(value))

    def element(self, index: Shape) -> TracedArray:
        view, arrays, axis, _ = self._found
        position = [*index]
        for own, array in enumerate(arrays, axis):
            position[own] = placed(array.read().detail, (index[own],))
        return view.element(tuple(position))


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
    # Beside an array, integers count as arrays too. If slices part them, their axis comes first.
    picks = [n for n, item in enumerate(items) if _axes_taken(item) and not isinstance(item, slice)]
    comes_first = bool(picks) and picks[-1] - picks[0] >= len(picks)
    spare = array.ndim - sum(map(_axes_taken, items))
    if spare < 0:
        raise IndexError("too many indices for the array")
    ellipsis = next((n for n, item in enumerate(items) if item is ...), len(items))
    items[ellipsis : ellipsis + 1] = [_ALL] * spare
    if any(map(_has_computed_step, items)) and not any(isinstance(i, TracedArray) for i in items):
        return _with_computed_steps(array, items)
    basic: list[Any] = []
    arrays, axes = [], list[int]()
    for item in items:
        if isinstance(item, TracedArray):
            arrays.append(item)
            first = sum(b is None or isinstance(b, slice) for b in basic)
            axes += range(first, first + _axes_taken(item))
        basic += [_ALL] * _axes_taken(item) if isinstance(item, TracedArray) else [item]
    if arrays[1:] or (arrays and comes_first):
        array.compact()
    view = _basic_view(array, basic, axes[0] if axes else None)
    if arrays and comes_first:
        order = [*axes, *(other for other in range(view.ndim) if other not in axes)]
        view, axes = TracedArray(view.contents, view.window.transposed(order)), [0]
    found = _Indexed(view, arrays, axes[0] if axes else 0)
    return _with_positions(found) if arrays[1:] else found


def _has_computed_step(item: Any) -> bool:
    step: Any = on_host(item.step) if isinstance(item, slice) else None
    if not is_runtime(step):
        return False
    RECORDING.get().unroll_short_loops(step.names)
    return True


def _with_computed_steps(array: TracedArray, items: list[Any]) -> _Indexed:
    """Index by the positions that the slices stand for, since a window's steps are constants."""
    whole = [slice(own.start, own.stop) if _has_computed_step(own) else own for own in items]
    kept: list[Any] = [own for own in items if own is None or isinstance(own, slice)]
    axes = [axis for axis, own in enumerate(kept) if _has_computed_step(own)]
    array.compact()
    view, arrays = _basic_view(array, whole, None), []
    for axis in range(axes[0], axes[-1] + 1):
        step = index_of(kept[axis].step) if axis in axes else ONE
        RECORDING.get().require(step - 1, need="a step that is computed to be positive")
        count = (view.lengths[axis] + step - 1) // step
        count = symbol(RECORDING.get().assign("count", str(count), 2, may_raise=False))
        shape = (count, *[ONE] * (axes[-1] - axis))
        arrays.append(TracedArray(build.positions(shape, placeholders(shape)[0] * step)))
    return _Indexed(view, arrays, axes[0], is_slice=True)


def _with_positions(found: _Indexed) -> _Indexed:
    """Replace each mask by the positions of its true elements."""
    arrays: list[TracedArray] = []
    for array in found.arrays:
        if array.dtype == BOOL:
            _selection(found.view, array, found.axis + len(arrays))  # This checks its shape.
        arrays += array.nonzero() if array.dtype == BOOL else [array]
    return found._replace(arrays=arrays)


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
    for one, other in zip(mask.lengths, view.lengths[axis:], strict=False):
        RECORDING.get().equate(one, other)
    return MaskSelection(mask.read(), view.ndim - axis - mask.ndim)


def _few_positions(arrays: list[TracedArray], may_vary: bool) -> list[Any]:
    """Return the positions in a short, constant list, or in a very short one that may vary."""
    first, *others = arrays
    if others or first.selection or first.ndim != 1 or first.dtype.kind not in "iu":
        return []
    value, (length,) = first.read(), first.lengths
    if length.terms or length.constant > MAX_UNROLLED:
        return []
    if build.is_constant(value):
        return [*build.example_array(value).tolist()]
    return (
        [item.as_number() for item in first] if may_vary and length.constant <= MAX_CHANNELS else []
    )


@handles(operator.getitem)
def _get_item(array: TracedArray, key: Any) -> Any:
    view, arrays, axis, is_slice = found = _apply_basic(array, key)
    if is_slice:
        return TracedArray(_SteppedContents(found))
    if not arrays:
        has_ellipsis = any(item is ... for item in (key if isinstance(key, tuple) else (key,)))
        return view if view.ndim or has_ellipsis else TracedArray(view.read(), is_number=True)
    if found.mask is not None:
        selection = _selection(view, found.mask, axis)
        return TracedArray(view.read(), None, selection)
    positions, before = _few_positions(arrays, False), (_ALL,) * axis
    if not positions:
        leave_small_constants(view, *arrays)
        return gather(view, arrays, axis)
    rows = [view[(*before, n, None)] for n in positions]
    if not view.selection:
        return np.concatenate(rows, axis)
    mask, trailing = view.selection
    full_axis = axis + len(mask.shape) - 1 if axis >= view.ndim - trailing else axis
    joined: Any = np.concatenate([TracedArray(row.read_full_size()) for row in rows], full_axis)
    return TracedArray(joined.read(), None, view.selection)


@handles(operator.setitem)
def _set_item(array: TracedArray, key: Any, value: Any) -> None:
    view, arrays, axis, _ = found = _apply_basic(array, key)
    if view.selection and (arrays or not fits_selection(value, view.selection)):
        array.compact()
        _set_item(array, key, value)
    elif found.mask is not None:
        selection = _selection(view, found.mask, axis)
        if not fits_selection(value, selection):
            _set_at_positions(_with_positions(found), value)
            return
        new = full_size_value(_checked(value, view.dtype, is_masked=True), view.dtype, selection)
        view.write(build.apply("where", view.dtype, selection.spread(), new, view.read()))
    elif arrays:
        _set_at_positions(found, value)
    elif not _is_same_view(view, value):  # `x[1:] += y` has already written, and then assigns.
        view.write(full_size_value(_checked(value, view.dtype), view.dtype, view.selection))


def _set_at_positions(found: _Indexed, value: Any) -> None:
    view, arrays, axis, _ = found
    positions = _few_positions(arrays, True)
    if not positions:
        assign_at(view, gather(offsets_in(view.lengths), arrays, axis), value)
        return
    shape = (*view.lengths[:axis], ONE * len(positions), *view.lengths[axis + 1 :])
    rows = TracedArray(build.broadcast_to(value_of(value, view.dtype), shape))
    for row, position in enumerate(positions):
        view[(*[_ALL] * axis, position)] = rows[(*[_ALL] * axis, row)]


def _is_same_view(view: TracedArray, other: Any) -> bool:
    is_array = isinstance(other, TracedArray)
    return is_array and other.contents is view.contents and other.window == view.window


def _checked(value: Any, dtype: Dtype, is_masked: bool = False) -> Any:
    """NumPy refuses a number that does not fit, but wraps its own in an unsigned array."""
    is_number = value.is_number if isinstance(value, TracedArray) else isinstance(value, HostNumber)
    if not is_number or dtype.kind not in "iu":
        return value
    own = getattr(value if isinstance(value, TracedArray) else example_of(value), "dtype", None)
    if own is not None and (is_masked or dtype.kind == "u" or np.can_cast(own, dtype)):
        return value
    return converted(dtype.type, converted(int, on_host(value)))


@handles(np.ndarray.fill)
def _fill(array: TracedArray, value: Any) -> None:
    array[...] = value


@handles(np.ndarray.item)
def _item(array: TracedArray) -> Any:
    return converted(type(array.dtype.type().item()), array.as_number())
