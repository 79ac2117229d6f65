"""NumPy's functions that index by arrays, written with `[]`."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from kernelmatch.compiler.ir.values import BOOL, INT64
from kernelmatch.compiler.numpy_ops.creation import positions_along
from kernelmatch.compiler.numpy_ops.element_loops import leave_small_constants, read_index
from kernelmatch.compiler.numpy_ops.elementwise import deliver
from kernelmatch.compiler.numpy_ops.gathers import OUT_OF_BOUNDS, checked, take_within
from kernelmatch.compiler.numpy_ops.searching import count_before
from kernelmatch.compiler.numpy_ops.views import along, items_in, ravel
from kernelmatch.compiler.tracing import build
from kernelmatch.compiler.tracing.arrays import TracedArray, as_array
from kernelmatch.compiler.tracing.recording import RECORDING
from kernelmatch.compiler.tracing.registry import NoKernelError, dispatch, handles


def _by_mode(indices: Any, length: Any, mode: Any) -> Any:
    if getattr(indices, "dtype", None) == BOOL or mode not in ("raise", "wrap", "clip"):
        raise NoKernelError
    if mode == "raise":
        return indices
    positions = as_array(indices).astype(INT64)
    return positions % length if mode == "wrap" else np.clip(positions, 0, length - 1)


@handles(np.take)
def _take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: Any = "raise") -> Any:
    a = np.ravel(as_array(a)) if axis is None else as_array(a)
    axis = normalize_axis_index(axis or 0, a.ndim)
    return deliver(a[along(axis, _by_mode(indices, a.shape[axis], mode))].copy(), out)


@handles(np.put, np.ndarray.put)
def _put(a: Any, ind: Any, v: Any, mode: Any = "raise") -> None:
    positions, values = ravel(ind), ravel(v)
    if positions.lengths != values.lengths:
        values = values[positions_along(positions.lengths, 0) % values.size]
    a.flat[_by_mode(positions, a.size, mode)] = values


def _key_along(array: Any, indices: Any, axis: Any) -> tuple[Any, ...]:
    axis = normalize_axis_index(axis, array.ndim)
    key = [*dispatch(np.indices, array.shape, sparse=True)]
    key[axis] = as_array(indices)
    return tuple(key)


@handles(np.take_along_axis)
def _take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Any:
    arr = np.ravel(arr) if axis is None else as_array(arr)
    return arr[_key_along(arr, indices, axis or 0)]


@handles(np.put_along_axis)
def _put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    if axis is None:
        raise NoKernelError
    arr[_key_along(arr, indices, axis)] = values


@handles(np.ix_)
def _ix(*args: Any) -> Any:
    vectors = [np.flatnonzero(v) if v.dtype == BOOL else v for v in map(as_array, args)]
    return dispatch(np.meshgrid, *vectors, sparse=True, indexing="ij")


@handles(np.ravel_multi_index)
def _ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise") -> Any:
    offsets = as_array(0)
    for indices, length in zip(multi_index, dims, strict=True):
        own = as_array(_by_mode(indices, length, mode)).astype(INT64)
        offsets = offsets * length + checked(own, (own >= 0) & (own < length), OUT_OF_BOUNDS)
    return offsets


def unravelled_arrays(indices: Any, shape: Any) -> Any:
    """Trace `np.unravel_index` of an array."""
    offsets, (first, *others) = as_array(indices).astype(INT64), items_in(shape)
    positions = []
    for length in others[::-1]:
        offsets, position = divmod(offsets, length)
        positions.append(position)
    is_valid = (offsets >= 0) & (offsets < first)
    return tuple(checked(own, is_valid, OUT_OF_BOUNDS) for own in (offsets, *positions[::-1]))


def repeated_unevenly(array: Any, repeats: Any, axis: int) -> Any:
    """Trace `np.repeat` with a count for each position along the axis."""
    leave_small_constants(array, repeats)
    counts = as_array(repeats).astype(INT64)
    RECORDING.get().equate(array.lengths[axis], *counts.lengths)
    counts = checked(counts, counts >= 0, "ValueError: np.repeat takes no negative count")
    total = counts.sum().read()
    length = read_index(total, "repeated", max(2, int(build.example_array(total))))
    sources = count_before(np.cumsum(counts), positions_along((length,), 0), "right")
    return TracedArray(
        take_within(array.read(), [np.minimum(sources, counts.size - 1).read()], axis)
    )
