"""Reductions of consecutive segments, as `ufunc.reduceat` makes them."""

from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from kernelmatch.compiler.ir.index import Index, Shape
from kernelmatch.compiler.numpy_ops.creation import positions_along
from kernelmatch.compiler.numpy_ops.element_loops import for_each, read_index
from kernelmatch.compiler.numpy_ops.gathers import OUT_OF_BOUNDS, checked
from kernelmatch.compiler.numpy_ops.views import moveaxis
from kernelmatch.compiler.tracing import build
from kernelmatch.compiler.tracing.arrays import as_array, sample
from kernelmatch.compiler.tracing.loops import run_loop
from kernelmatch.compiler.tracing.registry import NoKernelError, handles


def _reduceat(ufunc: np.ufunc, array: Any, indices: Any, axis: Any = 0) -> Any:
    array, starts = as_array(array), as_array(indices)
    if starts.ndim != 1 or starts.dtype.kind not in "iu" or not array.ndim:
        raise NoKernelError
    axis, dtype = normalize_axis_index(axis, array.ndim), ufunc.reduceat(sample(array), [0]).dtype
    terms = moveaxis(array.astype(dtype), axis, -1)
    length, last = terms.shape[-1], starts.size - 1
    starts = checked(starts.astype(int), (starts >= 0) & (starts < length), OUT_OF_BOUNDS)
    stops = np.where(positions_along(starts.lengths, 0) < last, np.roll(starts, -1), length)
    result = terms[..., starts]

    def reduce_segment(index: Shape) -> None:
        start, stop = (read_index(own.element(index[-1:]).read(), "end") for own in (starts, stops))

        def step(position: Index) -> None:
            cell, term = result.element(index), terms.element((*index[:-1], start + 1 + position))
            cell.write(build.apply(ufunc.__name__, dtype, cell.read(), term.read()))

        run_loop(stop - start - 1, step)

    for_each(result.lengths, reduce_segment)
    return moveaxis(result, -1, axis)


for _ufunc in np.add, np.maximum, np.minimum:
    handles(_ufunc.reduceat)(partial(_reduceat, _ufunc))
