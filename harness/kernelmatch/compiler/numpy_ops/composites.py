"""Conveniences that NumPy itself writes with a few simpler calls."""

import operator
from functools import reduce
from typing import Any

import numpy as np

from kernelmatch.compiler.ir.values import BOOL
from kernelmatch.compiler.numpy_ops.elementwise import where
from kernelmatch.compiler.numpy_ops.searching import is_among
from kernelmatch.compiler.numpy_ops.taking import unravelled_arrays
from kernelmatch.compiler.numpy_ops.views import at_least, moveaxis, reshape
from kernelmatch.compiler.tracing.arrays import as_array, sample
from kernelmatch.compiler.tracing.branches import raise_unless
from kernelmatch.compiler.tracing.iteration import folded
from kernelmatch.compiler.tracing.recording import MAX_UNROLLED
from kernelmatch.compiler.tracing.registry import NoKernelError, handles


def few_elements(array: Any) -> list[Any]:
    """Return the elements of a vector that is short in every call, such as a list of weights."""
    vector = as_array(array)
    is_constant = vector.ndim == 1 and not vector.lengths[0].terms
    if not (is_constant and 0 < vector.lengths[0].constant <= MAX_UNROLLED):
        raise NoKernelError
    return [*vector]


@handles(np.select)
def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    dtype = np.result_type(*map(sample, (*choicelist, default)))
    result = as_array(default).astype(dtype)
    for condition, chosen in reversed([*zip(condlist, choicelist, strict=True)]):
        result = where(condition, as_array(chosen).astype(dtype), result)
    return result


@handles(np.choose, np.ndarray.choose)
def _choose(a: Any, choices: Any, *, mode: Any = "raise") -> Any:
    a = as_array(a)
    is_few = isinstance(choices, tuple | list) and 0 < len(choices) <= MAX_UNROLLED
    if not is_few or a.dtype.kind not in "biu" or mode not in ("raise", "wrap", "clip"):
        raise NoKernelError
    a, count = a.astype(int), len(choices)
    if mode == "raise":
        raise_unless(np.all((a >= 0) & (a < count)), ValueError("invalid entry in choice array"))
    a = a % count if mode == "wrap" else a
    return _select([a <= n for n in range(count)], choices, choices[-1])[()]


@handles(np.piecewise)
def _piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Any:
    x = as_array(x)
    if not (x.ndim and isinstance(condlist, tuple | list)):
        raise NoKernelError
    masks: list[Any] = [as_array(condition).astype(BOOL) for condition in condlist]
    if any(mask.ndim != x.ndim for mask in masks) or len(funclist) - len(masks) not in (0, 1):
        raise NoKernelError
    result = np.zeros_like(x)
    for mask, piece in zip([*masks, ~reduce(operator.or_, masks)], funclist, strict=False):
        result[mask] = piece(x[mask], *args, **kw) if callable(piece) else piece
    return result


@handles(np.isin)
def _isin(element: Any, test_elements: Any, *, invert: Any = False) -> Any:
    element, table = as_array(element), as_array(test_elements)
    if table.ndim == 1 and not table.lengths[0].terms and 0 < table.size <= MAX_UNROLLED:
        found = reduce(operator.or_, (element == other for other in table))
    else:
        found = is_among(element, table)
    return ~found if invert else found


@handles(np.putmask)
def _putmask(a: Any, mask: Any, values: Any) -> None:
    if as_array(values).ndim or as_array(mask).ndim != a.ndim:
        raise NoKernelError
    a[as_array(mask).astype(BOOL)] = values


@handles(np.array_equal)
def _array_equal(a1: Any, a2: Any) -> Any:
    a1, a2 = as_array(a1), as_array(a2)
    return a1.shape == a2.shape and np.all(a1 == a2)


@handles(np.polyval)
def _polyval(p: Any, x: Any) -> Any:
    p, x = as_array(p), as_array(x)
    if p.ndim != 1:
        raise NoKernelError
    start = np.zeros_like(x, np.result_type(p.dtype, x.dtype))
    is_few = not p.lengths[0].terms and p.lengths[0].constant <= MAX_UNROLLED
    return (reduce if is_few else folded)(lambda total, term: total * x + term, p, start)[()]


@handles(np.sinc)
def _sinc(x: Any) -> Any:
    angle = np.multiply(np.pi, x)
    angle = where(angle, angle, np.finfo(angle.dtype).eps)
    return np.sin(angle) / angle


@handles(np.trapezoid)
def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    y = moveaxis(as_array(y), axis, -1)
    if as_array(dx).ndim or (x is not None and as_array(x).ndim not in (1, y.ndim)):
        raise NoKernelError
    x = x if x is None or as_array(x).ndim == 1 else moveaxis(as_array(x), axis, -1)
    widths = dx if x is None else np.diff(as_array(x))
    return (widths * (y[..., 1:] + y[..., :-1]) / 2.0).sum(-1)


@handles(np.kron)
def _kron(a: Any, b: Any) -> Any:
    rank = max(as_array(a).ndim, as_array(b).ndim)
    a, b = at_least(rank, a), at_least(rank, b)
    blocks = a[(slice(None), None) * rank] * b[(None, slice(None)) * rank]
    return reshape(blocks, [*map(operator.mul, a.shape, b.shape)])


@handles(np.unravel_index)
def _unravel_index(indices: Any, shape: Any) -> Any:
    if as_array(indices).ndim or not isinstance(shape, tuple):
        return unravelled_arrays(indices, shape)
    offset, size = as_array(indices).as_number(), reduce(operator.mul, shape)
    raise_unless((offset >= 0) & (offset < size), ValueError("an index is out of bounds"))
    positions = []
    for length in shape[:0:-1]:
        offset, position = divmod(offset, length)
        positions.append(position)
    return (offset, *positions[::-1])
