"""Finds out whether a reference's result depends on memory that it never wrote.

Calling it twice would not tell, because the allocator often hands out the same memory again. So a
copy of it is called, in which `np.empty` and `np.empty_like` fill their arrays with chosen values.
"""

import builtins
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from kernelmatch.backends.rebinding import Rebinder
from kernelmatch.base.arrays import NUMERIC_KINDS, Array
from kernelmatch.model.definitions import Link, Operation
from kernelmatch.operations.compare import identical
from kernelmatch.operations.evaluate import Solution, evaluate
from kernelmatch.operations.problem import Problem

_FILLS = (0, 1, -123_456_789, np.nan)
"""Several, since a maximum, a comparison or a product may hide any one of them."""


def reads_uninitialised(operation: Operation, problem: Problem) -> bool:
    numpy = _FillingNumpy()
    solutions: list[Solution | None] = []
    for fill in _FILLS:
        numpy.fill, solution = fill, None
        with suppress(Exception):  # The filling may be used as an index.
            solution = evaluate(numpy.used_by(operation), problem.arrays, problem.parameters)
        if not numpy.has_filled:
            return False
        solutions.append(solution)
    solved = [solution for solution in solutions if solution]
    if len(solved) < len(solutions):
        return bool(solved)
    first = solved[0]
    if all(form == first.form and all(map(identical, got, first.results)) for form, got in solved):
        return False
    # A reference that sums on several threads may round differently in each call.
    return not all(form == problem.form and problem.accepts(got) for form, got in solved)


class _FillingNumpy:
    """A stand-in for NumPy whose new arrays hold `fill`."""

    def __init__(self) -> None:
        self.fill: float = 0
        self.has_filled = False
        self._module = ModuleType("numpy")
        allocators = {name: self._filling(getattr(np, name)) for name in ("empty", "empty_like")}
        vars(self._module).update({**vars(np), **allocators})
        self._stand_ins: dict[int, Any] = {id(getattr(np, k)): v for k, v in allocators.items()}
        self._stand_ins[id(np)] = self._module

    def used_by(self, operation: Operation) -> Operation:
        return replace(operation, reference=_Swapper(operation.reference, self.swapped).function)

    def swapped(self, value: Any) -> Any:
        if isinstance(value, Link):
            return replace(value, operation=self.used_by(value.operation))
        return self._stand_ins.get(id(value), value)

    def _filling(self, allocator: Callable[..., Array]) -> Callable[..., Array]:
        def allocate(*arguments: Any, **named: Any) -> Array:
            array = allocator(*arguments, **named)
            if array.dtype.kind in NUMERIC_KINDS:
                np.copyto(array, np.float64(self.fill), casting="unsafe")
                self.has_filled = True
            return array

        return allocate


class _Swapper(Rebinder):
    """Copies a reference and its helpers, with the values that they name swapped."""

    def __init__(self, function: Callable[..., Any], swapped: Callable[[Any], Any]) -> None:
        self._swapped = swapped
        super().__init__(function)
        self._builtins["__import__"] = lambda *a, **k: swapped(builtins.__import__(*a, **k))

    def other(self, value: Any) -> Any:
        return self._swapped(value)

    def _is_users(self, value: object, file: str | None) -> bool:
        """Our own wrappers are followed too, and the function inside names the user's package."""
        if isinstance(value, FunctionType):
            package = str(value.__module__).partition(".")[0]
            if package == "kernelmatch":
                return "<locals>" in value.__qualname__
            if self._package == "kernelmatch":
                self._package = package
        return super()._is_users(value, file)
