"""Reductions over any axes, and the statistics that are made of them."""

from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from kernelmatch.compiler.ir.index import ONE, size_of
from kernelmatch.compiler.ir.values import BOOL
from kernelmatch.compiler.kernels.reducers import identity
from kernelmatch.compiler.numpy_ops.elementwise import where
from kernelmatch.compiler.tracing import build
from kernelmatch.compiler.tracing.arrays import MaskSelection, TracedArray, as_array
from kernelmatch.compiler.tracing.branches import raise_unless
from kernelmatch.compiler.tracing.numbers import HostNumber
from kernelmatch.compiler.tracing.recording import RECORDING
from kernelmatch.compiler.tracing.registry import NoKernelError, handles


def _axes(a: TracedArray, axis: Any) -> tuple[int, ...]:
    return tuple(sorted(normalize_axis_tuple(range(a.ndim) if axis is None else axis, a.ndim)))


def reduce(name: str, a: Any, axis: Any, dtype: Any, keepdims: Any = False) -> Any:
    """Reduce with one of the IR's reducers. A selection is reduced at full size."""
    a, recording = as_array(a), RECORDING.get()
    if np.dtype(dtype).kind == "c" and name not in ("add", "multiply"):
        raise NoKernelError
    if name.startswith("arg"):
        a.compact()
    axes, selection = _axes(a, axis), a.selection
    value, full_axes = build.cast(a.read_full_size(), dtype), axes
    if selection:
        selected, extra = a.ndim - 1 - selection.trailing, len(selection.mask.shape) - 1
        full_axes = tuple(n + extra if n >= selected else n for n in axes)
        if selected in axes:
            neutral = build.constant(np.asarray(identity(name, value.dtype)))
            value = build.apply("where", value.dtype, selection.spread(), value, neutral)
            full_axes, selection = (
                tuple(sorted({*full_axes, *range(selected, selected + extra)})),
                None,
            )
        else:
            selection = MaskSelection(
                selection.mask, selection.trailing - sum(n > selected for n in axes)
            )
    for own in full_axes:
        length = value.shape[own]
        if own and len(full_axes) < len(value.shape):
            recording.fix_if_short(length)
        has_identity = name in ("add", "multiply") or value.dtype == BOOL
        recording.require(
            length if has_identity and recording.is_runtime(length.names) else length - 1
        )
    value = build.reduce(name, value, full_axes) if full_axes else value
    result = TracedArray(value, None, selection, is_number=not value.shape)
    if keepdims:
        return result[tuple(None if n in axes else slice(None) for n in range(a.ndim))].copy()
    return result


def _under(a: Any, mask: Any, neutral: Any) -> Any:
    """Apply a reduction's `where=`."""
    return as_array(a) if mask is True else where(mask, a, as_array(a).dtype.type(neutral))


@handles(np.sum)
def _sum(
    a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False, where: Any = True
) -> Any:
    a = _under(a, where, 0)
    return reduce("add", a, axis, np.ones(1, a.dtype).sum(dtype=dtype).dtype, keepdims)


@handles(np.prod)
def _prod(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Any:
    a = as_array(a)
    return reduce("multiply", a, axis, np.ones(1, a.dtype).prod(dtype=dtype).dtype, keepdims)


def _count(a: TracedArray, axis: Any) -> Any:
    """Return the number of elements that go into each result."""
    axes = _axes(a, axis)
    if not a.selection:
        return HostNumber.of_index(size_of(a.lengths[n] for n in axes))
    mask, trailing = a.selection
    selected, shape = a.ndim - 1 - trailing, a.window.shape
    lengths = (*shape[:selected], ONE, *shape[len(shape) - trailing :])
    others = HostNumber.of_index(size_of(lengths[n] for n in axes))
    if selected not in axes:
        return others
    return _sum(TracedArray(mask)) * others if len(axes) > 1 else _sum(TracedArray(mask))


def _average(total: Any, count: Any) -> Any:
    if isinstance(count, TracedArray) and total.dtype.kind in "fc":
        count = count.astype(np.finfo(total.dtype).dtype)
    return (total / count).astype(total.dtype, copy=False)


@handles(np.mean)
def _mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Any:
    a = as_array(a)
    dtype = np.ones(1, a.dtype).mean(dtype=dtype).dtype
    return _average(reduce("add", a, axis, dtype, keepdims), _count(a, axis))


def _squared_magnitude(a: Any) -> Any:
    return a.real * a.real + a.imag * a.imag if a.dtype.kind == "c" else a * a


@handles(np.var)
def _var(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    a = as_array(a)
    squares, freedom = (
        _squared_magnitude(a - _mean(a, axis, keepdims=axis is not None)),
        _count(a, axis),
    )
    if ddof != 0:
        freedom = (freedom - ddof) * (freedom > ddof)
    return _average(_sum(squares, axis, keepdims=keepdims), freedom)


@handles(np.std)
def _std(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    return np.sqrt(_var(a, axis, ddof=ddof, keepdims=keepdims))


@handles(np.average)
def _weighted_mean(a: Any, axis: Any = None, weights: Any = None, *, keepdims: Any = False) -> Any:
    a = as_array(a)
    if weights is None:
        return _mean(a, axis, keepdims=keepdims)
    weights = as_array(weights)
    if weights.ndim != a.ndim:
        weights = weights[
            tuple(slice(None) if n in _axes(a, axis) else None for n in range(a.ndim))
        ]
    dtype = np.result_type(a.dtype, weights.dtype, *(["f8"] if a.dtype.kind in "biu" else []))
    total = _sum(weights, axis, dtype, keepdims=keepdims)
    raise_unless(np.all(total != 0), ZeroDivisionError("Weights sum to zero, can't be normalized"))
    return _sum(np.multiply(a, weights, dtype=dtype), axis, keepdims=keepdims) / total


@handles(np.count_nonzero)
def _count_nonzero(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return _sum(as_array(a).astype(BOOL), axis, keepdims=keepdims)


def _extreme(name: str, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    a = as_array(a)
    if a.selection and a.ndim - 1 - a.selection.trailing in _axes(a, axis):
        error = ValueError(f"zero-size array to reduction operation {name} which has no identity")
        raise_unless(np.any(TracedArray(a.selection.mask)), error)
    return reduce(name, a, axis, a.dtype, keepdims)


def _logical(name: str, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return reduce(name, a, axis, BOOL, keepdims)


def _position(name: str, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    a = as_array(a)
    if axis is not None:
        return reduce(name, a, axis, a.dtype, keepdims)
    position = reduce(name, np.ravel(a), 0, a.dtype)
    return position[(None,) * a.ndim] if keepdims else position


handles(np.min, np.amin)(partial(_extreme, "minimum"))
handles(np.max, np.amax)(partial(_extreme, "maximum"))
handles(np.all)(partial(_logical, "minimum"))
handles(np.any)(partial(_logical, "maximum"))
handles(np.argmin)(partial(_position, "argmin"))
handles(np.argmax)(partial(_position, "argmax"))
handles(np.ptp)(lambda a, axis=None: np.max(a, axis) - np.min(a, axis))
handles(np.trace)(lambda a: _sum(np.diagonal(a), -1))
handles(np.allclose)(lambda a, b, *args, **kwargs: np.all(np.isclose(a, b, *args, **kwargs)))

for _ufunc, _function in (
    (np.add, np.sum),
    (np.multiply, np.prod),
    (np.minimum, np.min),
    (np.maximum, np.max),
    (np.logical_and, np.all),
    (np.logical_or, np.any),
):
    handles(_ufunc.reduce)(
        lambda array, axis=0, *, keepdims=False, _f=_function: _f(
            as_array(array), axis, keepdims=keepdims
        )
    )


def _without_nan(a: Any, neutral: Any) -> Any:
    a = as_array(a)
    return where(np.isnan(a), a.dtype.type(neutral), a) if a.dtype.kind in "fc" else a


def _nan_extreme(name: str, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    is_float = as_array(a).dtype.kind == "f"
    return _extreme(f"f{name}" if is_float else f"{name}imum", a, axis, keepdims=keepdims)


def _nan_position(name: str, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    raise_unless(np.all(np.any(~np.isnan(a), axis)), ValueError("All-NaN slice encountered"))
    a = _without_nan(a, np.inf if name == "argmin" else -np.inf)
    return _position(name, a, axis, keepdims=keepdims)


@handles(np.nanmean)
def _nanmean(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    if as_array(a).dtype.kind not in "fc":
        return _mean(a, axis, keepdims=keepdims)
    total = _sum(_without_nan(a, 0), axis, keepdims=keepdims)
    return _average(total, _sum(~np.isnan(a), axis, keepdims=keepdims))


@handles(np.nanvar)
def _nanvar(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    if as_array(a).dtype.kind not in "fc":
        return _var(a, axis, ddof=ddof, keepdims=keepdims)
    deviations = where(np.isnan(a), 0, a - _nanmean(a, axis, keepdims=axis is not None))
    freedom = _sum(~np.isnan(a), axis, keepdims=keepdims) - ddof
    variance = _average(_sum(_squared_magnitude(deviations), axis, keepdims=keepdims), freedom)
    return where(freedom > 0, variance, np.nan)[()]


handles(np.nanstd)(
    lambda a, axis=None, *, ddof=0, keepdims=False: np.sqrt(
        _nanvar(a, axis, ddof=ddof, keepdims=keepdims)
    )
)
handles(np.nansum)(
    lambda a, axis=None, dtype=None, *, keepdims=False: _sum(
        _without_nan(a, 0), axis, dtype, keepdims=keepdims
    )
)
handles(np.nanprod)(
    lambda a, axis=None, dtype=None, *, keepdims=False: _prod(
        _without_nan(a, 1), axis, dtype, keepdims=keepdims
    )
)
handles(np.nanmin)(partial(_nan_extreme, "min"))
handles(np.nanmax)(partial(_nan_extreme, "max"))
handles(np.nanargmin)(partial(_nan_position, "argmin"))
handles(np.nanargmax)(partial(_nan_position, "argmax"))


@handles(np.linalg.norm)
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    x = as_array(x)
    x = x if x.dtype.kind in "fc" else x.astype(float)
    is_vector = len(_axes(x, axis)) == 1
    if ord is None or (ord == 2 if is_vector else ord == "fro"):
        return np.sqrt(_sum(_squared_magnitude(x), axis, keepdims=keepdims))
    if not is_vector or ord not in (1, np.inf):
        raise NoKernelError
    return (np.sum if ord == 1 else np.max)(abs(x), axis, keepdims=keepdims)
