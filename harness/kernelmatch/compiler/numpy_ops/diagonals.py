"""Diagonals and triangles of matrices."""

from typing import Any

import numpy as np

from kernelmatch.compiler.ir.index import choice
from kernelmatch.compiler.ir.values import placeholders
from kernelmatch.compiler.numpy_ops.creation import as_shape, diagonal_offsets
from kernelmatch.compiler.numpy_ops.elementwise import where
from kernelmatch.compiler.numpy_ops.views import moveaxis, ravel
from kernelmatch.compiler.tracing import build
from kernelmatch.compiler.tracing.arrays import TracedArray, as_array
from kernelmatch.compiler.tracing.builtin_stand_ins import on_host
from kernelmatch.compiler.tracing.conversions import index_of
from kernelmatch.compiler.tracing.recording import RECORDING
from kernelmatch.compiler.tracing.registry import NoKernelError, handles


@handles(np.diagonal)
def _diagonal(a: Any, offset: Any = 0, axis1: int = 0, axis2: int = 1) -> Any:
    a, shift = moveaxis(as_array(a), (axis1, axis2), (-2, -1)), index_of(offset)
    top, left = choice(shift, shift * 0, -shift), choice(shift, shift, shift * 0)
    rows, columns = a.lengths[-2] - top, a.lengths[-1] - left
    length = choice(columns - rows, rows, columns)
    if RECORDING.get().example(length) < 0:
        raise NoKernelError
    for room in rows, columns:
        RECORDING.get().require(room)
    shape = (*a.lengths[:-2], length)
    *batch, position = placeholders(shape)
    result = TracedArray(build.move(a.read(), shape, (*batch, position + top, position + left)))
    result.root.may_overlap(a.root)  # NumPy gives a view.
    return result


@handles(np.trace)
def _trace(a: Any, offset: Any = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Any:
    return np.sum(_diagonal(a, offset, axis1, axis2), -1, dtype)


@handles(np.diag)
def _diag(v: Any, k: Any = 0) -> Any:
    v, k = as_array(v), on_host(k)
    if v.ndim == 2:
        return _diagonal(v, k)
    if v.ndim != 1:
        raise NoKernelError
    by_column = np.pad(v, ((abs(k) + k) // 2, (abs(k) - k) // 2))
    return where(diagonal_offsets(*by_column.lengths * 2) == k, by_column, v.dtype.type(0))  # type: ignore[attr-defined]


handles(np.diagflat)(lambda v, k=0: _diag(ravel(v), k))


@handles(np.fill_diagonal)
def _fill_diagonal(a: Any, val: Any) -> None:
    if a.ndim != 2 or as_array(val).ndim > 1:
        raise NoKernelError
    is_diagonal, recording = diagonal_offsets(*a.lengths) == 0, RECORDING.get()
    if not as_array(val).ndim:
        a[is_diagonal] = val
    elif recording.example(as_array(val).lengths[0] - a.lengths[1]):
        raise NoKernelError  # NumPy repeats the values, or leaves some out.
    else:
        recording.equate(as_array(val).lengths[0], a.lengths[1])
        a[...] = where(is_diagonal, as_array(val).astype(a.dtype), a)


@handles(np.tri)
def _tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    return (diagonal_offsets(*as_shape((N, N if M is None else M))) <= k).astype(dtype)


handles(np.triu)(lambda m, k=0: where(_offsets_in(m) >= k, m, m.dtype.type(0)))
handles(np.tril)(lambda m, k=0: where(_offsets_in(m) <= k, m, m.dtype.type(0)))


def _offsets_in(matrices: Any) -> Any:
    return diagonal_offsets(*(matrices.lengths[-2:] * 2)[:2])
