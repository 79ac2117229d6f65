"""Reductions over any axes, and the statistics that are made of them."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from kernelmatch.compiler.ir.index import ONE, size_of
from kernelmatch.compiler.ir.values import BOOL
from kernelmatch.compiler.kernels.reducers import identity
from kernelmatch.compiler.numpy_ops.elementwise import deliver, where
from kernelmatch.compiler.tracing import build
from kernelmatch.compiler.tracing.arrays import MaskSelection, TracedArray, as_array
from kernelmatch.compiler.tracing.branches import raise_unless
from kernelmatch.compiler.tracing.numbers import HostNumber
from kernelmatch.compiler.tracing.recording import RECORDING
from kernelmatch.compiler.tracing.registry import Handler, NoKernelError, accepts, handles


def axes_of(a: TracedArray, axis: Any) -> tuple[int, ...]:
    return tuple(sorted(normalize_axis_tuple(range(a.ndim) if axis is None else axis, a.ndim)))


def reduce(name: str, a: Any, axis: Any, dtype: Any, keepdims: Any = False) -> Any:
    """Reduce with one of the IR's reducers. A selection is reduced at full size."""
    a, recording = as_array(a), RECORDING.get()
    if np.dtype(dtype).kind == "c" and name not in ("add", "multiply"):
        raise NoKernelError
    if name.startswith("arg"):
        a.compact()
    axes, selection = axes_of(a, axis), a.selection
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


def _reduction(*functions: Any) -> Callable[[Handler], Handler]:
    """Register a handler, and let it take an `out=` of its result's dtype."""

    def register(handler: Handler) -> Handler:
        signature = inspect.signature(handler)

        @handles(*functions)
        def with_out(*args: Any, out: Any = None, **kwargs: Any) -> Any:
            if not accepts(signature, args, kwargs):
                raise NoKernelError
            result = handler(*args, **kwargs)
            if out is not None and out.dtype != result.dtype:
                raise NoKernelError  # NumPy would reduce in the dtype of `out`.
            return deliver(result, out)

        return handler

    return register


def _under(a: Any, mask: Any, neutral: Any) -> Any:
    """Apply a reduction's `where=`."""
    if mask is True:
        return as_array(a)
    return where(mask, a, as_array(neutral).astype(as_array(a).dtype))


def _total(
    ufunc: np.ufunc,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    a = _under(a, where, ufunc.identity)
    dtype = ufunc.reduce(np.ones(1, a.dtype), dtype=dtype).dtype
    result = reduce(ufunc.__name__, a, axis, dtype, keepdims)
    return result if initial is None else ufunc(result, as_array(initial).astype(dtype))


_sum = _reduction(np.sum)(partial(_total, np.add))
_reduction(np.prod)(partial(_total, np.multiply))


def _count(a: TracedArray, axis: Any, keepdims: Any, mask: Any) -> Any:
    """Return the number of elements that go into each result."""
    if mask is not True:
        return _sum(np.broadcast_to(as_array(mask), a.shape), axis, keepdims=keepdims)
    axes = axes_of(a, axis)
    if not a.selection:
        return HostNumber.of_index(size_of(a.lengths[n] for n in axes))
    mask, trailing = a.selection
    selected, shape = a.ndim - 1 - trailing, a.window.shape
    lengths = (*shape[:selected], ONE, *shape[len(shape) - trailing :])
    others = HostNumber.of_index(size_of(lengths[n] for n in axes))
    if selected not in axes:
        return others
    return _sum(TracedArray(mask)) * others if len(axes) > 1 else _sum(TracedArray(mask))


def quotient(total: Any, count: Any) -> Any:
    if isinstance(count, TracedArray) and total.dtype.kind in "fc":
        count = count.astype(np.finfo(total.dtype).dtype)
    return (total / count).astype(total.dtype, copy=False)


@_reduction(np.mean)
def _mean(
    a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False, where: Any = True
) -> Any:
    a = as_array(a)
    dtype = np.ones(1, a.dtype).mean(dtype=dtype).dtype
    total = _sum(a, axis, dtype, keepdims=keepdims, where=where)
    return quotient(total, _count(a, axis, keepdims, where))


def squared_magnitude(a: Any) -> Any:
    return a.real * a.real + a.imag * a.imag if a.dtype.kind == "c" else a * a


def _spread(
    is_root: bool,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: Any = 0,
    keepdims: Any = False,
    where: Any = True,
) -> Any:
    a = as_array(a)
    if dtype is not None and (np.dtype(dtype).kind != "f" or a.dtype.kind == "c"):
        raise NoKernelError
    squares = squared_magnitude(a - _mean(a, axis, dtype, keepdims=axis is not None, where=where))
    freedom = _count(a, axis, keepdims, where)
    if ddof != 0:
        freedom = (freedom - ddof) * (freedom > ddof)
    variance = quotient(_sum(squares, axis, dtype, keepdims=keepdims, where=where), freedom)
    return np.sqrt(variance) if is_root else variance


_reduction(np.var)(partial(_spread, False))
_reduction(np.std)(partial(_spread, True))


@handles(np.average)
def _weighted_mean(a: Any, axis: Any = None, weights: Any = None, *, keepdims: Any = False) -> Any:
    a = as_array(a)
    if weights is None:
        return _mean(a, axis, keepdims=keepdims)
    weights = as_array(weights)
    if weights.ndim != a.ndim:
        weights = weights[
            tuple(slice(None) if n in axes_of(a, axis) else None for n in range(a.ndim))
        ]
    dtype = np.result_type(a.dtype, weights.dtype, *(["f8"] if a.dtype.kind in "biu" else []))
    total = _sum(weights, axis, dtype, keepdims=keepdims)
    raise_unless(np.all(total != 0), ZeroDivisionError("Weights sum to zero, can't be normalized"))
    return _sum(np.multiply(a, weights, dtype=dtype), axis, keepdims=keepdims) / total


@handles(np.count_nonzero)
def _count_nonzero(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return _sum(as_array(a).astype(BOOL), axis, keepdims=keepdims)


def extreme(
    name: str,
    a: Any,
    axis: Any = None,
    *,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    a = as_array(a)
    if initial is not None:
        found = reduce(name, _under(a, where, initial), axis, a.dtype, keepdims)
        return getattr(np, name)(found, as_array(initial).astype(a.dtype))
    if where is not True:
        raise NoKernelError
    if a.selection and a.ndim - 1 - a.selection.trailing in axes_of(a, axis):
        error = ValueError(f"zero-size array to reduction operation {name} which has no identity")
        raise_unless(np.any(TracedArray(a.selection.mask)), error)
    return reduce(name, a, axis, a.dtype, keepdims)


def _logical(
    name: str, a: Any, axis: Any = None, *, keepdims: Any = False, where: Any = True
) -> Any:
    return reduce(name, _under(a, where, name == "minimum"), axis, BOOL, keepdims)


def position_of(name: str, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    a = as_array(a)
    if axis is not None:
        return reduce(name, a, axis, a.dtype, keepdims)
    position = reduce(name, np.ravel(a), 0, a.dtype)
    return position[(None,) * a.ndim] if keepdims else position


_reduction(np.min, np.amin)(partial(extreme, "minimum"))
_reduction(np.max, np.amax)(partial(extreme, "maximum"))
_reduction(np.all)(partial(_logical, "minimum"))
_reduction(np.any)(partial(_logical, "maximum"))
handles(np.argmin)(partial(position_of, "argmin"))
handles(np.argmax)(partial(position_of, "argmax"))
handles(np.ptp)(
    lambda a, axis=None, *, keepdims=False: (
        np.max(a, axis, keepdims=keepdims) - np.min(a, axis, keepdims=keepdims)
    )
)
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
        lambda array, axis=0, *, _f=_function, **options: _f(as_array(array), axis, **options)
    )
