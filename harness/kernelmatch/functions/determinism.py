"""Refuse a function whose results differ from call to call, though its generators are reseeded."""

import numpy as np

from kernelmatch.core.arrays import Array
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.randomness.search import find_random_uses
from kernelmatch.functions.loading import Function

_MAX_ROUNDING_EPSILONS = 64


def require_deterministic(
    name: str, function: Function, first: list[Array], second: list[Array]
) -> list[str]:
    """Raise if two calls' results differ by more than rounding. Return a note if they do differ."""
    if [(a.shape, a.dtype) for a in first] == [(b.shape, b.dtype) for b in second]:
        pairs = list(zip(first, second, strict=True))
        if all(np.array_equal(a, b, equal_nan=True) for a, b in pairs):
            return []
        if all(_equal_but_for_rounding(a, b) for a, b in pairs):
            return [f"{name} is not deterministic: two calls on the same inputs differ by rounding"]
    fix = (
        "fill all of any np.empty, and if a library or `spawn` makes its random numbers, give "
        "that a seed or a generator that is an argument"
    )
    if find_random_uses(function).uses_numbas_generator:
        fix = "Numba has a generator of its own, so draw from a np.random.Generator argument"
    raise KernelmatchError(
        f"{name} is not deterministic: two calls on the same inputs give different results, so "
        f"nothing can be verified; {fix}"
    )


def _equal_but_for_rounding(first: Array, second: Array) -> bool:
    if first.dtype.kind not in "fc":
        return np.array_equal(first, second)
    largest = np.abs(first[np.isfinite(first)]).max(initial=0)
    atol = _MAX_ROUNDING_EPSILONS * np.finfo(first.dtype).eps * largest
    return np.allclose(first, second, rtol=0, atol=atol, equal_nan=True)
