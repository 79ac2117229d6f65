"""The distances of `scipy.spatial.distance`, as a broadcast difference and a reduction."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.spatial import distance

from kernelmatch.compiler.numpy_ops.creation import positions_along
from kernelmatch.compiler.tracing.arrays import as_array
from kernelmatch.compiler.tracing.conversions import converted, index_of
from kernelmatch.compiler.tracing.recording import RECORDING
from kernelmatch.compiler.tracing.registry import NoKernelError, handles

_METRICS: dict[str, Callable[[Any], Any]] = {
    "sqeuclidean": lambda gaps: np.sum(gaps * gaps, 0),
    "euclidean": lambda gaps: np.sqrt(np.sum(gaps * gaps, 0)),
    "cityblock": lambda gaps: np.sum(abs(gaps), 0),
}


@handles(distance.cdist)
def _cdist(XA: Any, XB: Any, metric: Any = "euclidean") -> Any:
    a: Any = as_array(XA)
    b: Any = as_array(XB)
    if metric not in _METRICS or (a.ndim, b.ndim) != (2, 2) or "c" in a.dtype.kind + b.dtype.kind:
        raise NoKernelError
    RECORDING.get().equate(a.lengths[1], b.lengths[1])
    RECORDING.get().fix_if_short(a.lengths[1])
    # The coordinates lead, so that one thread sums them for each pair of points.
    return _METRICS[metric](a.T[:, :, None].astype(float) - b.T[:, None, :].astype(float))


@handles(distance.pdist)
def _pdist(X: Any, metric: Any = "euclidean") -> Any:
    square = _cdist(X, X, metric)
    (count, _), last = square.lengths, square.shape[0] - 1
    RECORDING.get().require(count - 2)
    # Counted from the end, the rows have 1, 2, 3... pairs, and start at the triangular numbers.
    pair = positions_along((count * (count - 1) // 2,), 0)[::-1]
    row = ((np.sqrt(8 * pair + 1) - 1) / 2).astype(int)
    return square[last - 1 - row, last - (pair - row * (row + 1) // 2)]


@handles(distance.squareform)
def _squareform(X: Any) -> Any:
    pairs, recording = as_array(X), RECORDING.get()
    if pairs.ndim != 1 or pairs.selection or recording.is_runtime(pairs.lengths[0].names):
        raise NoKernelError
    points = converted(int, (1 + (1 + 8 * pairs.size) ** 0.5) / 2)
    count = index_of(points)
    recording.equate(count * (count - 1), pairs.lengths[0] * 2)
    row, column = (positions_along((count, count), axis) for axis in (0, 1))
    low, high = np.minimum(row, column), np.maximum(row, column)
    pair = np.where(row == column, 0, points * low - low * (low + 3) // 2 + high - 1)
    return np.where(row == column, pairs.dtype.type(0), pairs[pair])
