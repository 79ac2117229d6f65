"""Copies an operation's reference, with stand-ins for some of the library objects that it names."""

import builtins
from collections.abc import Callable, Mapping
from dataclasses import replace
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from kernelmatch.backends.function_copier import FunctionCopier
from kernelmatch.core.definitions import ChainStage, Operation

Swap = Callable[[Any], Any]
"""Returns a value's stand-in, or else the value."""


def with_stand_ins(operation: Operation, swap: Swap) -> Operation:
    def swapped(value: Any) -> Any:
        if isinstance(value, ChainStage):
            return replace(value, operation=with_stand_ins(value.operation, swap))
        return swap(value)

    return replace(operation, reference=_Swapper(operation.reference, swapped).function)


def numpy_swap(functions: Mapping[str, Callable[..., Any]]) -> Swap:
    """Replaces these functions of NumPy, whether they were imported by name or through it."""
    module = ModuleType("numpy")
    vars(module).update({**vars(np), **functions})
    stand_ins: dict[int, Any] = {id(getattr(np, name)): new for name, new in functions.items()}
    stand_ins[id(np)] = module
    return lambda value: stand_ins.get(id(value), value)


class _Swapper(FunctionCopier):
    """Copies a reference and its helpers, with the values that they name swapped."""

    def __init__(self, function: Callable[..., Any], swapped: Callable[[Any], Any]) -> None:
        self._swapped = swapped
        super().__init__(function)
        self._builtins["__import__"] = lambda *a, **k: swapped(builtins.__import__(*a, **k))

    def convert_other(self, value: Any) -> Any:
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
