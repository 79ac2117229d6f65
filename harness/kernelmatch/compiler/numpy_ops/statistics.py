"""Statistics that skip NaN, covariances and norms, all made of plain reductions."""

from functools import partial
from typing import Any

import numpy as np

from kernelmatch.compiler.numpy_ops.elementwise import where
from kernelmatch.compiler.numpy_ops.reductions import (
    axes_of,
    extreme,
    position_of,
    quotient,
    squared_magnitude,
)
from kernelmatch.compiler.numpy_ops.views import at_least
from kernelmatch.compiler.tracing.arrays import as_array
from kernelmatch.compiler.tracing.branches import raise_unless
from kernelmatch.compiler.tracing.registry import NoKernelError, handles


def _without_nan(a: Any, neutral: Any) -> Any:
    a = as_array(a)
    return where(np.isnan(a), a.dtype.type(neutral), a) if a.dtype.kind in "fc" else a


def _nan_extreme(name: str, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    is_float = as_array(a).dtype.kind == "f"
    return extreme(f"f{name}" if is_float else f"{name}imum", a, axis, keepdims=keepdims)


def _nan_position(name: str, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    raise_unless(np.all(np.any(~np.isnan(a), axis)), ValueError("All-NaN slice encountered"))
    a = _without_nan(a, np.inf if name == "argmin" else -np.inf)
    return position_of(name, a, axis, keepdims=keepdims)


@handles(np.nanmean)
def _nanmean(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    if as_array(a).dtype.kind not in "fc":
        return np.mean(a, axis, keepdims=keepdims)
    total = np.sum(_without_nan(a, 0), axis, keepdims=keepdims)
    return quotient(total, np.sum(~np.isnan(a), axis, keepdims=keepdims))


@handles(np.nanvar)
def _nanvar(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    if as_array(a).dtype.kind not in "fc":
        return np.var(a, axis, ddof=ddof, keepdims=keepdims)
    deviations = where(np.isnan(a), 0, a - _nanmean(a, axis, keepdims=axis is not None))
    freedom = np.sum(~np.isnan(a), axis, keepdims=keepdims) - ddof
    variance = quotient(np.sum(squared_magnitude(deviations), axis, keepdims=keepdims), freedom)
    return where(freedom > 0, variance, np.nan)[()]


handles(np.nanstd)(
    lambda a, axis=None, *, ddof=0, keepdims=False: np.sqrt(
        _nanvar(a, axis, ddof=ddof, keepdims=keepdims)
    )
)
handles(np.nansum)(
    lambda a, axis=None, dtype=None, *, keepdims=False: np.sum(
        _without_nan(a, 0), axis, dtype, keepdims=keepdims
    )
)
handles(np.nanprod)(
    lambda a, axis=None, dtype=None, *, keepdims=False: np.prod(
        _without_nan(a, 1), axis, dtype, keepdims=keepdims
    )
)
handles(np.nanmin)(partial(_nan_extreme, "min"))
handles(np.nanmax)(partial(_nan_extreme, "max"))
handles(np.nanargmin)(partial(_nan_position, "argmin"))
handles(np.nanargmax)(partial(_nan_position, "argmax"))


@handles(np.cov)
def _cov(m: Any, y: Any = None, rowvar: Any = True, bias: Any = False, ddof: Any = None) -> Any:
    samples = [as_array(own) for own in (m, y) if own is not None]
    if any(own.ndim not in (1, 2) for own in samples):
        raise NoKernelError
    # NumPy's versions differ in whether they transpose a single row.
    if not rowvar and any(own.ndim == 2 and own.shape[0] == 1 for own in samples):
        raise NoKernelError
    rows: Any = np.concatenate([at_least(2, own if rowvar else own.T) for own in samples])
    rows = rows.astype(np.result_type(rows.dtype, np.float64))
    rows = rows - rows.mean(1, keepdims=True)
    freedom = rows.shape[1] - ((0 if bias else 1) if ddof is None else ddof)
    with np.errstate(divide="ignore"):
        scale = np.true_divide(1, freedom * (freedom > 0))
    return np.squeeze(np.dot(rows, rows.T.conj()) * scale)


@handles(np.corrcoef)
def _corrcoef(x: Any, y: Any = None, rowvar: Any = True) -> Any:
    covariances = _cov(x, y, rowvar)
    if covariances.dtype.kind == "c":
        raise NoKernelError
    if not covariances.ndim:
        return covariances / covariances
    deviations = np.sqrt(np.diagonal(covariances))
    return np.clip(covariances / deviations[:, None] / deviations, -1, 1)


@handles(np.linalg.norm)
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    x = as_array(x)
    x = x if x.dtype.kind in "fc" else x.astype(float)
    rank = len(axes_of(x, axis))
    if ord is None or (ord == 2 if rank == 1 else ord == "fro"):
        return np.sqrt(np.sum(squared_magnitude(x), axis, keepdims=keepdims))
    if isinstance(ord, str) or (rank != 1 and (rank != 2 or abs(ord) not in (1, np.inf))):
        raise NoKernelError
    if rank == 2:
        rows, columns = (0, 1) if axis is None else axis
        sums = np.sum(abs(x), rows if abs(ord) == 1 else columns, keepdims=True)
        return (np.max if ord > 0 else np.min)(sums, (rows, columns), keepdims=keepdims)
    if abs(ord) == np.inf:
        return (np.max if ord > 0 else np.min)(abs(x), axis, keepdims=keepdims)
    if ord == 0:
        return np.sum(x != 0, axis, x.real.dtype, keepdims=keepdims)
    total = np.sum(abs(x) ** ord, axis, keepdims=keepdims)
    return (total ** (1 / ord)).astype(x.real.dtype)
