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
from kernelmatch.verification.substitution import numpy_substitution, with_substitutes

_FILL_VALUES = (0, 1, -123_456_789, np.nan)
"""There are several, because a maximum, a comparison or a product may hide any one of them."""


def reads_uninitialised(operation: Operation, problem: Problem) -> bool:
    allocators = _FillingAllocators()
    runs: list[Evaluation] = []
    for value in _FILL_VALUES:
        allocators.fill_value = value
        with suppress(Exception):  # The reference may use the fill value as an index.
            filling = with_substitutes(operation, allocators.substitution)
            runs.append(evaluate(filling, problem.arrays, problem.parameters))
        if not allocators.were_called:
            return False
    if len(runs) < len(_FILL_VALUES):
        return bool(runs)  # If only some fill values make it raise, then it reads them.
    first = runs[0]
    if all(
        run.signature == first.signature and all(map(identical, run.results, first.results))
        for run in runs
    ):
        return False
    # A reference that sums on several threads may round differently in each call.
    return not all(
        run.signature == problem.signature and problem.accepts(run.results) for run in runs
    )


class _FillingAllocators:
    """Substitutes for `np.empty` and `np.empty_like` whose new arrays hold `fill_value`."""

    def __init__(self) -> None:
        self.fill_value: float = 0
        self.were_called = False
        self.substitution = numpy_substitution(
            {"empty": self._filling(np.empty), "empty_like": self._filling(np.empty_like)}
        )

    def _filling(self, allocator: Callable[..., Array]) -> Callable[..., Array]:
        def allocate(*args: Any, **kwargs: Any) -> Array:
            array = allocator(*args, **kwargs)
            if array.dtype.kind in NUMERIC_KINDS:
                np.copyto(array, np.float64(self.fill_value), casting="unsafe")
                self.were_called = True
            return array

        return allocate
