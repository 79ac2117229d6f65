"""Finds out whether a reference's result depends on memory that it never wrote.

Calling it twice would not tell, because the allocator often hands out the same memory again. So a
copy of it is called, in which `np.empty` and `np.empty_like` fill their arrays with chosen values.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from kernelmatch.core.arrays import NUMERIC_KINDS, Array
from kernelmatch.core.definitions import Operation
from kernelmatch.verification.compare import identical
from kernelmatch.verification.evaluate import Evaluation, evaluate
from kernelmatch.verification.problem import Problem
from kernelmatch.verification.substitution import numpy_swap, with_stand_ins

_FILLS = (0, 1, -123_456_789, np.nan)
"""Several, since a maximum, a comparison or a product may hide any one of them."""


def reads_uninitialised(operation: Operation, problem: Problem) -> bool:
    numpy = _FillingNumpy()
    solutions: list[Evaluation | None] = []
    for fill in _FILLS:
        numpy.fill, solution = fill, None
        with suppress(Exception):  # The filling may be used as an index.
            filling = with_stand_ins(operation, numpy.swap)
            solution = evaluate(filling, problem.arrays, problem.parameters)
        if not numpy.has_filled:
            return False
        solutions.append(solution)
    solved = [solution for solution in solutions if solution]
    if len(solved) < len(solutions):
        return bool(solved)
    first = solved[0]
    if all(
        form == first.signature and all(map(identical, got, first.results)) for form, got in solved
    ):
        return False
    # A reference that sums on several threads may round differently in each call.
    return not all(form == problem.signature and problem.accepts(got) for form, got in solved)


class _FillingNumpy:
    """A stand-in for NumPy whose new arrays hold `fill`."""

    def __init__(self) -> None:
        self.fill: float = 0
        self.has_filled = False
        self.swap = numpy_swap({k: self._filling(getattr(np, k)) for k in ("empty", "empty_like")})

    def _filling(self, allocator: Callable[..., Array]) -> Callable[..., Array]:
        def allocate(*arguments: Any, **named: Any) -> Array:
            array = allocator(*arguments, **named)
            if array.dtype.kind in NUMERIC_KINDS:
                np.copyto(array, np.float64(self.fill), casting="unsafe")
                self.has_filled = True
            return array

        return allocate
