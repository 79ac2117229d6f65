"""Functions that give another view of an array: reshaping, transposing, flipping and splitting."""

import operator
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from kernelmatch.compiler.ir.index import ONE, ZERO, size_of
from kernelmatch.compiler.ir.values import Value, placeholders
from kernelmatch.compiler.ir.window import Window
from kernelmatch.compiler.numpy_ops.creation import as_shape
from kernelmatch.compiler.tracing import build
from kernelmatch.compiler.tracing.arrays import ReshapedContents, TracedArray, as_array
from kernelmatch.compiler.tracing.conversions import index_of
from kernelmatch.compiler.tracing.numbers import HostNumber
from kernelmatch.compiler.tracing.recording import RECORDING
from kernelmatch.compiler.tracing.registry import NoKernelError, handles
from kernelmatch.compiler.tracing.sequences import TracedSequence

_ALL = slice(None)


def items_in(argument: Any) -> list[Any]:
    """Return an argument that may be one number or several as a list."""
    is_sequence = isinstance(argument, tuple | list | range) or getattr(argument, "ndim", 0) > 0
    return [*argument] if is_sequence else [argument]


def along(axis: int, item: Any) -> tuple[Any, ...]:
    """Return the key that applies a slice or a position to one axis."""
    return (*[_ALL] * axis, item)


handles(np.shape)(lambda a: as_array(a).shape)
handles(np.ndim)(lambda a: as_array(a).ndim)
handles(np.size)(lambda a, axis=None: as_array(a).size if axis is None else np.shape(a)[axis])


@handles(np.transpose)
def _transpose(a: Any, axes: Any = None) -> Any:
    a = as_array(a)
    a.compact()
    order = range(a.ndim)[::-1] if axes is None else normalize_axis_tuple(axes, a.ndim)
    if len(order) != a.ndim:
        raise ValueError("axes don't match array")
    return TracedArray(a.contents, a.window.transposed(order))


@handles(np.swapaxes)
def _swapaxes(a: Any, axis1: int, axis2: int) -> Any:
    a = as_array(a)
    order = [*range(a.ndim)]
    order[axis1], order[axis2] = order[axis2], order[axis1]
    return _transpose(a, order)


@handles(np.moveaxis)
def moveaxis(a: Any, source: Any, destination: Any) -> Any:
    a = as_array(a)
    # NumPy works out the order, on an empty array whose lengths number its axes.
    return _transpose(a, np.moveaxis(np.empty(range(a.ndim)), source, destination).shape)


def _is_by_columns(order: Any) -> bool:
    if order not in ("C", "F"):  # The others go by a memory layout that a port does not have.
        raise NoKernelError
    return bool(order == "F")


@handles(np.reshape)
def reshape(a: Any, shape: Any, order: Any = "C") -> Any:
    if _is_by_columns(order):
        return _transpose(reshape(_transpose(a), items_in(shape)[::-1]))
    a, recording = as_array(a), RECORDING.get()
    lengths = [*map(index_of, items_in(shape))]
    unknown = [axis for axis, length in enumerate(lengths) if recording.example(length) < 0]
    for axis, length in enumerate(lengths):
        recording.require(length.negated if axis in unknown else length)
    for axis in unknown[:1]:
        others = size_of(lengths[:axis] + lengths[axis + 1 :])
        recording.require(others - 1)
        lengths[axis] = size_of(a.lengths) // others
    value = build.reshape(a.read(), tuple(lengths))
    if [n for n in lengths if n != ONE] == [n for n in a.lengths if n != ONE]:
        strides = (s for n, s in zip(a.lengths, a.window.strides, strict=True) if n != ONE)
        own = tuple(None if length == ONE else next(strides) for length in lengths)
        return TracedArray(a.contents, Window(value.shape, a.window.origin, own))
    if a.window.is_contiguous_in(a.contents.shape):
        return TracedArray(ReshapedContents(TracedArray(a.contents, a.window), value.shape))
    result = TracedArray(value)
    result.root.may_overlap(a.root)  # Whether NumPy copies it depends on the lengths.
    return result


@handles(np.ravel)
def ravel(a: Any, order: Any = "C") -> Any:
    if _is_by_columns(order):
        return reshape(a, -1, order)
    a = as_array(a)
    a.compact()
    return reshape(a if a.window.is_contiguous_in(a.contents.shape) else a.copy(), -1)


handles(np.ndarray.flatten)(lambda a, order="C": reshape(a.copy(), -1, order))
handles(np.ndarray.reshape)(
    lambda a, *shape, order="C": reshape(a, shape[0] if len(shape) == 1 else shape, order)
)
handles(np.ndarray.transpose)(
    lambda a, *axes: _transpose(a, axes[0] if len(axes) == 1 and a.ndim > 1 else axes or None)
)


@handles(np.squeeze)
def _squeeze(a: Any, axis: Any = None) -> Any:
    a = as_array(a)
    recording, lengths = RECORDING.get(), a.lengths
    if axis is None:
        axis = [n for n, length in enumerate(lengths) if recording.example(length) == 1]
        for length in (length for n, length in enumerate(lengths) if n not in axis):
            recording.require(length - 2)
    axes = normalize_axis_tuple(axis, a.ndim)
    for n in axes:
        recording.equate(lengths[n], ONE)
    return a[(*(0 if n in axes else _ALL for n in range(a.ndim)), ...)]


@handles(np.expand_dims)
def expand_dims(a: Any, axis: Any) -> Any:
    rank = as_array(a).ndim + len(items_in(axis))
    added = normalize_axis_tuple(axis, rank)
    return as_array(a)[tuple(None if n in added else _ALL for n in range(rank))]


def at_least(rank: int, a: Any) -> Any:
    a = as_array(a)
    return a[(*[None] * (rank - a.ndim), ...)] if a.ndim < rank else a


def at_least_3d(a: Any) -> Any:
    return at_least(2, a)[..., None] if as_array(a).ndim < 3 else as_array(a)


def _of_each(function: Callable[[Any], Any], *arrays: Any) -> Any:
    return function(*arrays) if len(arrays) == 1 else tuple(map(function, arrays))


handles(np.atleast_1d)(partial(_of_each, partial(at_least, 1)))
handles(np.atleast_2d)(partial(_of_each, partial(at_least, 2)))
handles(np.atleast_3d)(partial(_of_each, at_least_3d))


@handles(np.flip)
def _flip(m: Any, axis: Any = None) -> Any:
    axes = range(m.ndim) if axis is None else normalize_axis_tuple(axis, m.ndim)
    return m[tuple(slice(None, None, -1) if n in axes else _ALL for n in range(m.ndim))]


handles(np.flipud)(lambda m: m[::-1])
handles(np.fliplr)(lambda m: m[:, ::-1])


@handles(np.rot90)
def _rot90(m: Any, k: Any = 1, axes: Any = (0, 1)) -> Any:
    m = m[...]
    for _ in range(operator.index(k) % 4):
        m = _swapaxes(_flip(m, axes[1]), *axes)
    return m


def _read_only_view(value: Value, of: TracedArray) -> Any:
    """Return a view that no window describes, such as one that repeats elements."""
    result = TracedArray(value)
    result.root.may_overlap(of.root)
    return result


@handles(np.broadcast_to, creates=True)
def broadcast_to(array: Any, shape: Any) -> Any:
    array = as_array(array)
    return _read_only_view(build.broadcast_to(array.read(), as_shape(shape)), array)


@handles(np.broadcast_arrays)
def _broadcast_arrays(*args: Any) -> Any:
    arrays = [*map(as_array, args)]
    shape = build.broadcast_shapes(*(array.lengths for array in arrays))
    return tuple(_read_only_view(build.broadcast_to(a.read(), shape), a) for a in arrays)


@handles(np.lib.stride_tricks.sliding_window_view)
def _sliding_window_view(x: Any, window_shape: Any, axis: Any = None) -> Any:
    x, widths = as_array(x), as_shape(window_shape)
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim, None, True)
    lengths = [*x.lengths]
    for own, width in zip(axes, widths, strict=True):
        lengths[own] -= width - 1
        RECORDING.get().require(lengths[own] - 1)
    shape = (*lengths, *widths)
    index = [*placeholders(shape)]
    for own, offset in zip(axes, index[x.ndim :], strict=True):
        index[own] += offset
    return _read_only_view(build.move(x.read(), shape, tuple(index[: x.ndim])), x)


@handles(np.split)
def _split(ary: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    ary = as_array(ary)
    axis = range(ary.ndim)[axis]
    if isinstance(indices_or_sections, tuple | list):
        cuts = [*indices_or_sections]
    elif getattr(indices_or_sections, "ndim", 0):
        raise NoKernelError
    else:
        count, length = operator.index(indices_or_sections), ary.lengths[axis]
        RECORDING.get().equate(length // count * count, length)
        cuts = [HostNumber.of_index(length // count * n) for n in range(1, count)]
    return [ary[along(axis, slice(*ends))] for ends in pairwise([None, *cuts, None])]


handles(np.vsplit)(lambda ary, indices_or_sections: _split(ary, indices_or_sections))
handles(np.hsplit)(
    lambda ary, indices_or_sections: _split(ary, indices_or_sections, min(1, ary.ndim - 1))
)


class _FlatIndexer:
    """Stands in for `ndarray.flat`, as far as indexing and loops go."""

    def __init__(self, array: TracedArray) -> None:
        self._array = array

    def __getitem__(self, key: Any) -> Any:
        return ravel(self._array)[key].copy()

    def as_sequence(self) -> TracedSequence:
        return TracedSequence(ZERO, size_of(self._array.lengths), ONE, self.__getitem__)

    def length(self) -> Any:
        return self._array.size

    def __iter__(self) -> Iterator[Any]:
        return iter(self.as_sequence())

    def stacked(self) -> Any:
        return ravel(self._array).copy()

    def __setitem__(self, key: Any, value: Any) -> None:
        TracedArray(ReshapedContents(self._array, (size_of(self._array.lengths),)))[key] = value


handles("flat")(_FlatIndexer)
