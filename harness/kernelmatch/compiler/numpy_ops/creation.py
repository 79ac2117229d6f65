"""Arrays that are made from numbers. They are computed in each call, however constant they are."""

import math
from typing import Any

import numpy as np

from kernelmatch.compiler.ir.index import ONE, Index, Shape
from kernelmatch.compiler.ir.values import placeholders
from kernelmatch.compiler.numpy_ops.elementwise import where
from kernelmatch.compiler.tracing import build
from kernelmatch.compiler.tracing.arrays import TracedArray, as_array, sample, value_of
from kernelmatch.compiler.tracing.builtin_stand_ins import STAND_INS, on_host
from kernelmatch.compiler.tracing.conversions import converted, index_of
from kernelmatch.compiler.tracing.lists import GrowingList
from kernelmatch.compiler.tracing.numbers import HostNumber, example_of
from kernelmatch.compiler.tracing.recording import RECORDING
from kernelmatch.compiler.tracing.registry import NoKernelError, handles


def as_shape(shape: Any) -> Shape:
    """Return a shape that the user gave, and have each call check that no length is negative."""
    is_sequence = isinstance(shape, tuple | list) or getattr(shape, "ndim", 0) > 0
    lengths = tuple(map(index_of, shape if is_sequence else (shape,)))
    for length in lengths:
        RECORDING.get().require(length)
    return lengths


def spread(shape: Shape, value: Any, dtype: Any) -> TracedArray:
    if type(value) is float and np.dtype(dtype).kind in "iu":  # NumPy casts even NaN to fill with.
        value = np.array(value).astype(dtype)[()]
    return TracedArray(build.broadcast_to(value_of(value, build.portable(dtype)), shape))


def positions_along(shape: Shape, axis: int) -> Any:
    """Return the array of this shape whose elements are their positions along the axis."""
    return TracedArray(build.positions(shape, placeholders(shape)[axis]))


@handles(np.full, creates=True)
def _full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C") -> Any:
    dtype = np.asarray(sample(fill_value)).dtype if dtype is None else dtype
    return spread(as_shape(shape), fill_value, dtype)


@handles(np.full_like)
def _full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    a = as_array(a)
    dtype = a.dtype if dtype is None else dtype
    if shape is None and a.selection and not getattr(fill_value, "ndim", 0):
        return TracedArray(spread(a.window.shape, fill_value, dtype).read(), None, a.selection)
    return spread(a.lengths if shape is None else as_shape(shape), fill_value, dtype)


for _make, _like, _number in (
    (np.zeros, np.zeros_like, 0),
    (np.empty, np.empty_like, 0),
    (np.ones, np.ones_like, 1),
):
    handles(_make, creates=True)(
        lambda shape, dtype=None, order="C", *, _n=_number: _full(shape, _n, np.dtype(dtype))
    )
    handles(_like)(
        lambda a, dtype=None, order="K", *, shape=None, _n=_number: _full_like(
            a, _n, dtype, shape=shape
        )
    )


handles(np.ndarray)(lambda shape, dtype=None: _full(shape, 0, np.dtype(dtype)))


def _convert(a: Any, dtype: Any, copy: Any) -> Any:
    a = a.stacked() if isinstance(a, GrowingList) else a
    if not isinstance(a, TracedArray | tuple | list | np.ndarray | HostNumber | int | float):
        raise NoKernelError
    if isinstance(a, tuple | list) and not _is_numeric(a):
        return np.array(a, dtype)
    array = as_array(a)
    result = array.astype(
        array.dtype if dtype is None else dtype, copy=bool(copy or array.is_number)
    )
    result.is_number = False
    return result


def _is_numeric(items: Any) -> bool:
    if isinstance(items, tuple | list):
        return bool(items) and all(map(_is_numeric, items))
    return not isinstance(items, str)


@handles(np.array, creates=True)
def _array(
    object: Any, dtype: Any = None, *, copy: Any = True, order: str = "K", ndmin: int = 0
) -> Any:
    array = _convert(object, dtype, copy)
    return array[(*[None] * (ndmin - array.ndim), ...)] if array.ndim < ndmin else array


handles(np.copy)(lambda a, order="K": _convert(a, None, True))
handles(np.asarray, np.asanyarray, creates=True)(
    lambda a, dtype=None, order=None, *, copy=None: _convert(a, dtype, copy)
)


@handles(np.ascontiguousarray, creates=True)
def _ascontiguousarray(a: Any, dtype: Any = None) -> Any:
    array = as_array(a)
    return _convert(array, dtype, not array.window.is_contiguous_in(array.contents.shape))


@handles(np.arange, creates=True)
def _arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    start, stop = (0, start) if stop is None else (start, stop)
    start, stop, step = map(on_host, (start, stop, step))
    if dtype is None:
        dtype = np.result_type(np.int64, *(np.asarray(example_of(n)) for n in (start, stop, step)))
    dtype = np.dtype(dtype)
    are_integers = all(isinstance(example_of(n), int | np.integer) for n in (start, stop, step))
    if are_integers and type(step) is int and step == 1:
        length = index_of(stop) - index_of(start)
    else:
        length = index_of(STAND_INS[id(math.ceil)]((stop - start) / step))
    RECORDING.get().require(length)
    counts = positions_along((length,), 0)
    if are_integers:
        return _shifted(counts if type(step) is int and step == 1 else counts * step, start, dtype)
    if dtype.kind != "f":
        raise NoKernelError
    # NumPy takes its step from the difference of the first two elements, once they are rounded.
    first, second = (converted(dtype.type, number) for number in (start, start + step))
    return _shifted(counts.astype(dtype) * (second - first), first, dtype)


def _shifted(array: Any, offset: Any, dtype: Any) -> Any:
    return (array if type(offset) is int and offset == 0 else array + offset).astype(dtype)


@handles(np.linspace, creates=True)
def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: Any = True,
    retstep: Any = False,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    rank = max(as_array(end).ndim for end in (start, stop))
    start, stop = (as_array(end) if rank else end for end in (start, stop))
    (length,), kind = as_shape(num), np.result_type(sample(start), sample(stop), 1.0).type
    start, stop = (STAND_INS[id(kind)](end) for end in (start, stop))
    gaps = HostNumber.of_index(length - 1 if endpoint else length)
    gaps = STAND_INS[id(max)](gaps, 1)
    step, counts = (stop - start) / gaps, positions_along((length, *[ONE] * rank), 0)
    for number, label in (step, "spacing"), (gaps, "intervals"):
        if isinstance(number, HostNumber):
            number.label = label
    points = counts.astype(kind) * step + start
    if endpoint:
        points = where(counts == gaps, stop, points)
    if dtype is not None:
        points = (np.floor(points) if np.dtype(dtype).kind in "iu" else points).astype(dtype)
    points = np.moveaxis(points, 0, axis) if rank else points
    return (points, step) if retstep else points


@handles(np.meshgrid, creates=True)
def _meshgrid(*vectors: Any, copy: Any = True, sparse: Any = False, indexing: str = "xy") -> Any:
    values = [np.ravel(as_array(vector)).read() for vector in vectors]  # type: ignore[attr-defined]
    axes = [*range(len(values))]
    if indexing == "xy" and len(axes) > 1:
        axes[:2] = 1, 0
    shape = tuple(values[axis].shape[0] for axis in axes)
    grids = []
    for value, axis in zip(values, axes, strict=True):
        own = _only_axis(shape, axis) if sparse else shape
        grids.append(TracedArray(build.move(value, own, (placeholders(own)[axis],))))
    return tuple(grids)


def _only_axis(shape: Shape, axis: int) -> Shape:
    return tuple(length if other == axis else ONE for other, length in enumerate(shape))


@handles(np.indices, creates=True)
def _indices(dimensions: Any, dtype: Any = int, sparse: Any = False) -> Any:
    shape = as_shape(dimensions)
    own_shapes = [_only_axis(shape, axis) if sparse else shape for axis in range(len(shape))]
    grids = [positions_along(own, axis).astype(dtype) for axis, own in enumerate(own_shapes)]
    return tuple(grids) if sparse else np.stack(grids)


@handles(np.fromfunction, creates=True)
def _fromfunction(function: Any, shape: Any, *, dtype: Any = float, **kwargs: Any) -> Any:
    return function(*_indices(shape, dtype), **kwargs)


class _Grid:
    """Stands in for `np.mgrid` or `np.ogrid`."""

    def __init__(self, is_sparse: bool) -> None:
        self._is_sparse = is_sparse

    def __getitem__(self, key: Any) -> Any:
        vectors = [*map(self._vector, key if isinstance(key, tuple) else (key,))]
        if not isinstance(key, tuple):
            return vectors[0]
        dtype = np.result_type(*(vector.dtype for vector in vectors))
        vectors = [vector.astype(dtype) for vector in vectors]
        grids = _meshgrid(*vectors, sparse=self._is_sparse, indexing="ij")
        return grids if self._is_sparse else np.stack(grids)

    def _vector(self, item: slice) -> Any:
        start, step = 0 if item.start is None else item.start, 1 if item.step is None else item.step
        if not isinstance(example_of(step), complex):
            return _arange(start, item.stop, step)
        return linspace(start, item.stop, converted(int, abs(step)))


STAND_INS.update({id(np.mgrid): _Grid(False), id(np.ogrid): _Grid(True)})


def diagonal_offsets(rows: Index, columns: Index) -> Any:
    """Return the matrix whose elements say how far above the main diagonal they lie."""
    row, column = placeholders((rows, columns))
    return TracedArray(build.positions((rows, columns), column - row))


@handles(np.eye, creates=True)
def _eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    return (diagonal_offsets(*as_shape((N, N if M is None else M))) == k).astype(dtype)


handles(np.identity, creates=True)(lambda n, dtype=float: _eye(n, dtype=dtype))
