"""Conveniences that NumPy itself writes with a few simpler calls."""

import operator
from functools import reduce
from typing import Any

import numpy as np

from kernelmatch.compiler.ir.values import BOOL
from kernelmatch.compiler.numpy_ops.elementwise import where
from kernelmatch.compiler.numpy_ops.views import at_least, moveaxis, reshape
from kernelmatch.compiler.tracing.arrays import as_array, sample
from kernelmatch.compiler.tracing.branches import raise_unless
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


@handles(np.isin)
def _isin(element: Any, test_elements: Any, *, invert: Any = False) -> Any:
    element = as_array(element)
    found = reduce(operator.or_, (element == other for other in few_elements(test_elements)))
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
    coefficients, x = few_elements(p), as_array(x)
    return reduce(lambda total, term: total * x + term, coefficients, np.zeros_like(x))


@handles(np.sinc)
def _sinc(x: Any) -> Any:
    angle = np.multiply(np.pi, x)
    angle = where(angle, angle, np.finfo(angle.dtype).eps)
    return np.sin(angle) / angle


@handles(np.trapezoid)
def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    y = moveaxis(as_array(y), axis, -1)
    if any(
        as_array(spacing).ndim > most for spacing, most in ((dx, 0), (0 if x is None else x, 1))
    ):
        raise NoKernelError
    widths = dx if x is None else np.diff(as_array(x))
    return (widths * (y[..., 1:] + y[..., :-1]) / 2.0).sum(-1)


@handles(np.kron)
def _kron(a: Any, b: Any) -> Any:
    rank = max(as_array(a).ndim, as_array(b).ndim)
    a, b = at_least(rank, a), at_least(rank, b)
    blocks = a[(slice(None), None) * rank] * b[(None, slice(None)) * rank]
    return reshape(blocks, [*map(operator.mul, a.shape, b.shape)])


def _weighted_neighbours(a: Any, weights: list[Any], mode: Any) -> Any:
    """Correlate a vector with weights that are fewer than its elements."""
    a, reach = as_array(a), len(weights) - 1
    widths = {"full": (reach, reach), "same": (len(weights) // 2, reach // 2), "valid": (0, 0)}
    if mode not in widths or a.ndim != 1 or a.shape[0] <= reach:
        raise NoKernelError
    padded = np.pad(a, widths[mode])
    terms = (weight * padded[n : n - reach or None] for n, weight in enumerate(weights))
    return reduce(operator.add, terms)


@handles(np.convolve)
def _convolve(a: Any, v: Any, mode: Any = "full") -> Any:
    return _weighted_neighbours(a, few_elements(v)[::-1], mode)


@handles(np.correlate)
def _correlate(a: Any, v: Any, mode: Any = "valid") -> Any:
    weights = [np.conj(w) if w.dtype.kind == "c" else w for w in few_elements(v)]
    return _weighted_neighbours(a, weights, mode)


@handles(np.unravel_index)
def _unravel_index(indices: Any, shape: Any) -> Any:
    if as_array(indices).ndim or not isinstance(shape, tuple):
        raise NoKernelError
    offset, size = as_array(indices).as_number(), reduce(operator.mul, shape)
    raise_unless((offset >= 0) & (offset < size), ValueError("an index is out of bounds"))
    positions = []
    for length in shape[:0:-1]:
        offset, position = divmod(offset, length)
        positions.append(position)
    return (offset, *positions[::-1])
