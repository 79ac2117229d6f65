"""`scipy.linalg`'s norm, and its structured matrices, which are gathers from a vector."""

from typing import Any

import numpy as np
from scipy import linalg

from kernelmatch.compiler.numpy_ops.creation import diagonal_offsets
from kernelmatch.compiler.tracing.arrays import as_array
from kernelmatch.compiler.tracing.branches import raise_unless
from kernelmatch.compiler.tracing.registry import NoKernelError, handles


@handles(linalg.norm)
def _norm(
    a: Any, ord: Any = None, axis: Any = None, keepdims: Any = False, check_finite: Any = True
) -> Any:
    array: Any = as_array(a)
    if array.dtype.kind not in "fc" or not array.ndim or (axis is None and array.ndim > 1 and ord):
        raise NoKernelError
    if check_finite:
        raise_unless(np.isfinite(array).all(), ValueError("array must not contain infs or NaNs"))
    if array.ndim > 1 or axis is not None or keepdims or ord not in (None, 2):
        return np.linalg.norm(array, ord, axis, keepdims)
    # BLAS scales a vector so that its squares cannot overflow, and SciPy gives a Python float.
    scale = np.max(abs(array), initial=np.finfo(array.dtype).tiny)
    scale = np.where(np.isfinite(scale), scale, 1)
    return (scale * np.linalg.norm(array / scale)).item()


def _vector(c: Any) -> Any:
    if as_array(c).ndim != 1:
        raise NoKernelError
    return as_array(c)


@handles(linalg.toeplitz)
def _toeplitz(c: Any, r: Any = None) -> Any:
    column = _vector(c)
    row = _vector(r) if r is not None else column.conj() if column.dtype.kind == "c" else column
    diagonals = np.concatenate([column[::-1], row[1:]])
    return diagonals[diagonal_offsets(*column.lengths, *row.lengths) + (column.size - 1)]


@handles(linalg.circulant)
def _circulant(c: Any) -> Any:
    column = _vector(c)
    return column[-diagonal_offsets(*column.lengths * 2)]
