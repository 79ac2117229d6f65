"""Copies an operation's reference, with substitutes for some library objects that it uses."""

import builtins
from collections.abc import Callable, Mapping
from dataclasses import replace
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from kernelmatch.backends.function_copier import FunctionCopier
from kernelmatch.core.definitions import ChainStage, Operation

Substitution = Callable[[Any], Any]
"""Returns a value's substitute, or else the value itself."""


def with_substitutes(operation: Operation, substitution: Substitution) -> Operation:
    """Return a copy of the operation, in which the reference of any stage is copied too."""

    def substitute(value: Any) -> Any:
        if isinstance(value, ChainStage):
            return replace(value, operation=with_substitutes(value.operation, substitution))
        return substitution(value)

    reference = _SubstitutingCopier(operation.reference, substitute).function
    return replace(operation, reference=reference)


def numpy_substitution(functions: Mapping[str, Callable[..., Any]]) -> Substitution:
    """Return a substitution for NumPy's functions of these names, however they were imported."""
    module = ModuleType("numpy")
    vars(module).update({**vars(np), **functions})
    substitutes: dict[int, Any] = {id(getattr(np, name)): new for name, new in functions.items()}
    substitutes[id(np)] = module
    return lambda value: substitutes.get(id(value), value)


class _SubstitutingCopier(FunctionCopier):
    """Copies a reference and its helpers, substituting the values that they name or import."""

    def __init__(self, function: Callable[..., Any], substitution: Substitution) -> None:
        self._substitution = substitution
        super().__init__(function)
        self._builtins["__import__"] = self._import

    def _import(self, *args: Any, **kwargs: Any) -> Any:
        return self._substitution(builtins.__import__(*args, **kwargs))

    def convert_other(self, value: Any) -> Any:
        return self._substitution(value)

    def _is_user_code(self, value: object, file: str | None) -> bool:
        """Follow our own wrappers too. The function inside one gives the user's package."""
        if isinstance(value, FunctionType):
            package = str(value.__module__).partition(".")[0]
            if package == "kernelmatch":
                return "<locals>" in value.__qualname__
            if self._package == "kernelmatch":
                self._package = package
        return super()._is_user_code(value, file)
