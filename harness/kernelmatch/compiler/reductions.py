"""Reductions of traced arrays. Each is a stage of its own, whose result later stages load."""

from functools import partial
from typing import Any

import numpy as np

from kernelmatch.compiler.arrays import TracedArray
from kernelmatch.compiler.fields import Values, combined, stored
from kernelmatch.compiler.functions import handles
from kernelmatch.compiler.graph import (
    BOOL,
    LAYER,
    Storage,
    Sweep,
    index_of,
    node,
    select,
    variable,
)
from kernelmatch.compiler.host import HostNumber
from kernelmatch.compiler.linear import Linear
from kernelmatch.compiler.record import RECORDING
from kernelmatch.compiler.refusal import Refusal
from kernelmatch.compiler.ufuncs import MEANINGS, identity

_NOUNS = {"add": "total", "minimum": "least", "maximum": "most"}


def _is_whole(a: TracedArray, axis: Any) -> bool:
    """Whether the reduction is over everything, and not over the leading axis."""
    if axis is None:
        return True
    axes = sorted(range(a.ndim)[each] for each in (axis if isinstance(axis, tuple) else (axis,)))
    if axes not in ([0], [*range(a.ndim)]):
        raise Refusal("a reduction over an axis other than the first")
    return len(axes) == a.ndim


def _reduce(
    name: str, a: TracedArray, axis: Any, dtype: Any, keepdims: Any, check: str = ""
) -> TracedArray:
    recording, values = RECORDING.get(), a.read().cast(dtype)
    start, shape = identity(name, values.dtype), values.shape
    if a.chosen_by:
        values = combined(lambda mask, each: select(mask, each, start), dtype, a.chosen_by, values)
    is_whole = _is_whole(a, axis)
    for length in shape if is_whole else shape[:1]:
        recording.require(length - 1)
    target = Storage(_NOUNS[name], () if is_whole else shape[1:], values.dtype, is_scratch=True)
    if not shape:
        made: Values = values
    elif is_whole:
        made = stored(target)
        recording.sweeps.append(Sweep(shape, [target], [values.at(index_of(shape))], name, check))
    else:
        term = values.at((Linear.of(LAYER), *index_of(target.shape)))
        step = MEANINGS[name](variable("folded", values.dtype), term)
        folded = node("fold", values.dtype, start, step, detail=shape[0])
        made = stored(target)
        recording.sweeps.append(Sweep(target.shape, [target], [folded]))
    if keepdims:
        return TracedArray(made)[(*[None] * (a.ndim - len(target.shape)), ...)].copy()
    return TracedArray(made, is_number=is_whole)


@handles(np.sum)
def _sum(a: TracedArray, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Any:
    return _reduce("add", a, axis, np.ones(1, a.dtype).sum(dtype=dtype).dtype, keepdims)


def _count(a: TracedArray, axis: Any) -> Any:
    if a.chosen_by:
        return _sum(TracedArray(a.chosen_by))
    return a.size if _is_whole(a, axis) else HostNumber.of_length(a.lengths[0])


def _average(total: Any, count: Any) -> Any:
    is_whole = total.dtype.kind != "f"
    if isinstance(count, TracedArray) and not is_whole:
        count = count.astype(total.dtype)
    return (total / count).astype(total.dtype, copy=False)


@handles(np.mean)
def _mean(a: TracedArray, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Any:
    dtype = np.ones(1, a.dtype).mean(dtype=dtype).dtype
    return _average(_reduce("add", a, axis, dtype, keepdims), _count(a, axis))


@handles(np.var)
def _var(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    deviation = a - _mean(a, axis)
    freedom = _count(a, axis)
    if ddof != 0:
        freedom = (freedom - ddof) * (freedom > ddof)
    return _average(_sum(deviation * deviation, axis, keepdims=keepdims), freedom)


@handles(np.std)
def _std(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    return np.sqrt(_var(a, axis, ddof=ddof, keepdims=keepdims))


@handles(np.count_nonzero)
def _count_nonzero(a: TracedArray, axis: Any = None, *, keepdims: Any = False) -> Any:
    return _sum(a.astype(BOOL), axis, keepdims=keepdims)


def _extreme(name: str, dtype: Any, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    if a.chosen_by and dtype is None:  # Unlike `all` and `any`, it has no answer for no elements.
        check = f"np.{name}.reduce(np.zeros(int({{}})))"
        _reduce("maximum", TracedArray(a.chosen_by), None, BOOL, False, check)
    return _reduce(name, a, axis, a.dtype if dtype is None else dtype, keepdims)


handles(np.min, np.amin)(partial(_extreme, "minimum", None))
handles(np.max, np.amax)(partial(_extreme, "maximum", None))
handles(np.all)(partial(_extreme, "minimum", BOOL))
handles(np.any)(partial(_extreme, "maximum", BOOL))
