"""An array's values at one moment, as a function from an index to an expression."""

from collections.abc import Callable
from typing import Any

import numpy as np

from kernelmatch.compiler.graph import Dtype, Node, Storage, cast, constant, load, node, portable
from kernelmatch.compiler.host import NUMBERS, HostNumber
from kernelmatch.compiler.linear import Lengths
from kernelmatch.compiler.record import RECORDING
from kernelmatch.compiler.refusal import Refusal
from kernelmatch.compiler.views import Window, broadcast, narrowed, require_fit

_MOST_STEPS = 20_000
TOO_LONG = "a function that unrolls to so many steps"


class Values:
    def __init__(self, shape: Lengths, dtype: Dtype, element: Callable[[Lengths], Node]) -> None:
        self.shape, self.dtype, self.name = shape, portable(dtype), ""
        self._element = element
        self._found: dict[Lengths, Node] = {}
        _count_step()

    def at(self, index: Lengths) -> Node:
        """The index may be that of a shape to which these broadcast."""
        index = narrowed(index, self.shape)
        if index not in self._found:
            _count_step()
            self._found[index] = self._element(index)
        if self.name:
            RECORDING.get().names.setdefault(self._found[index], self.name)
        return self._found[index]

    def cast(self, dtype: Dtype) -> "Values":
        dtype = portable(dtype)
        return self if dtype == self.dtype else combined(lambda a: cast(a, dtype), dtype, self)

    def seen_through(self, window: Window) -> "Values":
        if window == Window.whole(self.shape):
            return self
        return Values(window.shape, self.dtype, lambda index: self.at(window.outward(index)))

    def overwritten(self, window: Window, new: "Values") -> "Values":
        require_fit(new.shape, window.shape)
        if any(walk and abs(walk[1]) > 1 for walk in window.walks):
            raise Refusal("assignment to a slice with a step")

        def element(index: Lengths) -> Node:
            inner, bounds = window.inward(index, self.shape)
            if any(not each.terms and each.constant < 0 for each in bounds):
                return self.at(index)
            if not (bounds := tuple(each for each in bounds if each.terms)):
                return new.at(inner)
            return node("region", self.dtype, new.at(inner), self.at(index), detail=bounds)

        return Values(self.shape, self.dtype, element)


def _count_step() -> None:
    recording = RECORDING.get()
    recording.steps += 1
    if recording.steps > _MOST_STEPS:
        raise Refusal(TOO_LONG)


def stored(storage: Storage) -> Values:
    return Values(storage.shape, storage.dtype, lambda index: load(storage, index))


def combined(meaning: Callable[..., Node], dtype: Dtype, *operands: Values) -> Values:
    shape = broadcast(*(each.shape for each in operands))
    return Values(shape, dtype, lambda index: meaning(*[each.at(index) for each in operands]))


def uniform(number: Any, dtype: Dtype) -> Values:
    dtype = portable(dtype)
    if isinstance(number, np.ndarray) and not number.ndim:
        number = number[()]
    if isinstance(number, HostNumber):
        is_typed = isinstance(number.example, np.generic)
        value = cast(
            number.as_argument(portable(number.example.dtype) if is_typed else dtype), dtype
        )
    elif isinstance(number, NUMBERS):
        value = constant(number, dtype)
    elif isinstance(number, np.ndarray | list | tuple):
        raise Refusal("an array that is not made from the arguments")
    else:
        raise Refusal(f"an operand of type {type(number).__name__}")
    return Values((), dtype, lambda index: value)
