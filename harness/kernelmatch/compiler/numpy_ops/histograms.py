"""Counting, and summing weights, by bin."""

from functools import reduce
from typing import Any

import numpy as np

from kernelmatch.compiler.ir.index import Index, size_of
from kernelmatch.compiler.ir.values import INT64
from kernelmatch.compiler.numpy_ops.element_loops import leave_small_constants, read_index
from kernelmatch.compiler.numpy_ops.elementwise import where
from kernelmatch.compiler.numpy_ops.gathers import checked
from kernelmatch.compiler.numpy_ops.scatters import sums_at
from kernelmatch.compiler.numpy_ops.searching import count_before, is_sorted
from kernelmatch.compiler.numpy_ops.views import ravel
from kernelmatch.compiler.tracing import build
from kernelmatch.compiler.tracing.arrays import TracedArray, as_array, sample
from kernelmatch.compiler.tracing.builtin_stand_ins import on_host
from kernelmatch.compiler.tracing.conversions import index_of
from kernelmatch.compiler.tracing.recording import RECORDING
from kernelmatch.compiler.tracing.registry import NoKernelError, dispatch, handles


def _totals(size: Index, offsets: Any, weights: Any) -> Any:
    if weights is None:
        return sums_at(size, offsets, 1)
    RECORDING.get().equate(size_of(offsets.lengths), size_of(as_array(weights).lengths))
    return sums_at(size, offsets, np.ravel(as_array(weights)))


@handles(np.bincount)
def _bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    leave_small_constants(x, 0 if weights is None else weights, minlength)
    x = as_array(x)
    if x.ndim != 1 or not np.can_cast(x.dtype, INT64):
        raise NoKernelError
    x = checked(x.astype(INT64), x >= 0, "ValueError: np.bincount takes no negative number")
    length = np.maximum(x.max() + 1, minlength).read()
    size = read_index(length, "bins", max(2, int(build.example_array(length))))
    return _totals(size, x, None if weights is None else as_array(weights).astype(float))


def _edges(values: Any, bins: Any, limits: Any, is_as_narrow: bool) -> Any:
    """Return the edges of the bins. With `is_as_narrow`, even ones may have the values' dtype."""
    if isinstance(bins, str) or values.dtype.kind in "bc":
        raise NoKernelError
    if as_array(bins).ndim:
        edges = as_array(bins)
        return checked(edges, is_sorted(edges), "ValueError: the bins must increase monotonically")
    RECORDING.get().require(index_of(bins) - 1)
    ends = (values.min(), values.max()) if limits is None else (*limits,)
    own = np.result_type(*map(sample, ends), 1.0)
    first, last = (as_array(end).astype(own) for end in ends)
    is_valid = np.isfinite(first) & np.isfinite(last) & (first <= last)
    first, last = (
        where(first == last, end + half, end) for end, half in ((first, -0.5), (last, 0.5))
    )
    dtype = np.result_type(values.dtype, *map(sample, ends), 1.0) if is_as_narrow else own
    edges = dispatch(np.linspace, first, last, on_host(bins) + 1).astype(dtype)
    return checked(
        edges, is_valid, "ValueError: the range of a histogram is not finite, or runs backwards"
    )


def _bin_of(values: Any, edges: Any) -> Any:
    """Return each value's bin, or -1 if it has none. The last bin has both its edges."""
    found = where(values == edges[-1], edges.size - 1, count_before(edges, values, "right")) - 1
    return where(found < edges.size - 1, found, -1)


@handles(np.histogram)
def _histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    values = ravel(a)
    edges = _edges(values, bins, range, True)
    counts = _totals(edges.lengths[0] - 1, _bin_of(values, edges), weights)
    counts = counts.astype(INT64 if weights is None else as_array(weights).dtype)
    return counts / np.diff(edges).astype(float) / counts.sum() if density else counts, edges


handles(np.histogram_bin_edges)(lambda a, bins=10, range=None: _edges(ravel(a), bins, range, True))


@handles(np.histogramdd)
def _histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    points = sample.T if isinstance(sample, TracedArray) else as_array(sample)
    columns = [*points] if points.ndim > 1 else [points]
    all_bins = (
        [*bins] if isinstance(bins, tuple | list) or as_array(bins).ndim else [bins] * len(columns)
    )
    limits = [None] * len(columns) if range is None else range
    edges = [_edges(*own, False) for own in zip(columns, all_bins, limits, strict=True)]
    shape = [own.size - 1 for own in edges]

    def combined(offsets: Any, axis: int) -> Any:
        own = _bin_of(columns[axis], edges[axis])
        return where((offsets < 0) | (own < 0), -1, offsets * shape[axis] + own)

    offsets = reduce(combined, (axis for axis, _ in enumerate(columns)), as_array(0))
    counts = _totals(size_of(map(index_of, shape)), offsets, weights).astype(float).reshape(shape)
    total = counts.sum()
    for axis, own in enumerate(edges if density else ()):
        counts = counts / np.diff(own)[(..., *[None] * (len(edges) - 1 - axis))]
    return counts / total if density else counts, edges


@handles(np.histogram2d)
def _histogram2d(
    x: Any, y: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    is_pair = len(bins) == 2 if isinstance(bins, tuple | list) else as_array(bins).shape == (2,)
    counts, edges = _histogramdd([x, y], bins if is_pair else [bins, bins], range, density, weights)
    return counts, *edges
