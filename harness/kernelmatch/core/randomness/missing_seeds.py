"""Copies a function so that a generator that it makes without a seed gets one during a check.

`default_rng()` asks the operating system, which no reseeding reaches. NumPy and the user's modules
are left as they are, and the copy shares every value that does not lead to such a call.
"""

import builtins
import random
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from kernelmatch.core.definitions import Operation
from kernelmatch.core.flat_function import FlatFunction
from kernelmatch.core.function_uses import code_uses, global_values
from kernelmatch.core.randomness.converted_draws import (
    Conversion,
    ConvertingGenerator,
    converting,
    with_converted_result,
)
from kernelmatch.core.randomness.generators import constructor_name, generator_of
from kernelmatch.core.randomness.search import find_random_uses, is_users
from kernelmatch.core.structure import WATCHED_CLASS

SEEDS: ContextVar[Iterator[int] | None] = ContextVar("seeds", default=None)
"""During a check, this gives the seed of each generator that is made."""
_SEED_KEYWORDS = ("seed", "entropy", "a", "x")


def with_missing_seeds(
    function: Callable[..., Any], convert: Conversion | None = None
) -> Callable[..., Any]:
    """Return the copy, or the function itself if it makes and seeds no generator.

    With `convert`, the copy also passes what it draws from those that it names through that.
    """
    uses = find_random_uses(function)
    needs_copy = uses.seeds or (convert and uses.generators)
    return _SeedingCopier(uses.user_packages, convert).copy(function) if needs_copy else function


class _SeedSupplier:
    """Stands for a constructor or a `seed` function, and replaces a seed of None."""

    def __init__(self, original: Any, convert: Conversion | None) -> None:
        self.original, self._convert = original, convert

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if seeds := SEEDS.get():
            seed, keyword = next(seeds), next((k for k in _SEED_KEYWORDS if k in kwargs), None)
            if keyword:
                kwargs[keyword] = seed if kwargs[keyword] is None else kwargs[keyword]
            elif (not args or args[0] is None) and "key" not in kwargs:
                args = seed, *args[1:]
        args = tuple(a.original if type(a) is ConvertingGenerator else a for a in args)
        return converting(self.original(*args, **kwargs), self._convert)

    def __instancecheck__(self, value: object) -> bool:
        return isinstance(value, self.original)

    def __or__(self, other: Any) -> Any:
        return self.original | getattr(other, "original", other)

    __ror__ = __or__


class _ModuleView(ModuleType):
    """Stands for a module, and gives a copy of each member that needs one."""

    def __init__(self, module: ModuleType, copy: Callable[[Any], Any]) -> None:
        super().__init__(module.__name__)
        self.__module, self.__copy = module, copy

    def __getattr__(self, name: str) -> Any:
        member = getattr(self.__module, name)
        copy = self.__copy(member)
        if callable(member) or isinstance(member, ModuleType):  # Any other may be rebound.
            setattr(self, name, copy)
        return copy


class _SeedingCopier:
    """Copies the functions on the way to a constructor or a `seed` function."""

    def __init__(self, user_packages: set[str], convert: Conversion | None) -> None:
        self._packages, self._convert = user_packages, convert
        self._copies: dict[int, tuple[Any, Any]] = {}
        """The original is held beside its copy, so that its id stays its own."""
        self._builtins = {**vars(builtins), "__import__": self._import}

    def copy(self, value: Any) -> Any:
        if not (callable(value) or isinstance(value, ModuleType)):
            return converting(value, self._convert)
        if id(value) not in self._copies:
            self._copies[id(value)] = value, self._new_copy(value)
        return self._copies[id(value)][1]

    def _import(self, *args: Any, **kwargs: Any) -> Any:
        return self.copy(builtins.__import__(*args, **kwargs))

    def _new_copy(self, value: Any) -> Any:
        if isinstance(value, ModuleType):
            name = value.__name__
            is_viewed = name in (np.__name__, np.random.__name__, random.__name__)
            is_viewed |= is_users(name, self._packages)
            return _ModuleView(value, self.copy) if is_viewed else value
        if constructor_name(value) or (generator_of(value) and value.__name__ == "seed"):
            return _SeedSupplier(value, self._convert)
        if self._convert and generator_of(value):
            return with_converted_result(value, self._convert)
        if isinstance(value, FlatFunction):
            constants = {name: self.copy(leaf) for name, leaf in value.constants.items()}
            nodes = tuple(
                replace(node, kind=self.copy(node.kind)) for node in value.structure.nodes
            )
            structure, function = replace(value.structure, nodes=nodes), self.copy(value.function)
            return replace(value, function=function, structure=structure, constants=constants)
        if isinstance(value, type) and is_users(value.__module__, self._packages):
            return self._subclass(value)
        if isinstance(value, Operation):
            return replace(value, reference=self.copy(value.reference))
        if isinstance(value, MethodType) and isinstance(value.__func__, FunctionType):
            return MethodType(self.copy(value.__func__), value.__self__)
        if type(value) is partial:
            return partial(self.copy(value.func), *value.args, **value.keywords)
        return self._copy_function(value) if self._needs_copy(value) else value

    def _needs_copy(self, value: Any) -> bool:
        if not isinstance(value, FunctionType):
            return False
        uses = find_random_uses(value, (), self._packages)
        return uses.seeds or bool(self._convert and uses.generators)

    def _subclass(self, kind: type) -> type:
        """Return a class with copies of the methods that need them, which passes for the user's."""
        members = {
            name: member for base in kind.__mro__[::-1] for name, member in vars(base).items()
        }
        methods = {name: member for name, member in members.items() if self._needs_copy(member)}
        if not methods:
            return kind
        checks = {"__instancecheck__": lambda _, value: isinstance(value, kind)}
        metaclass = type("SeedingClass", (type(kind),), checks)
        namespace = {"__slots__": (), "__module__": kind.__module__, WATCHED_CLASS: kind}
        subclass: type = metaclass(kind.__name__, (kind,), namespace)
        self._copies[id(kind)] = kind, subclass  # A method may name its class.
        for name, method in methods.items():
            setattr(subclass, name, self.copy(method))
        return subclass

    def _copy_function(self, function: FunctionType) -> FunctionType:
        code, namespace = function.__code__, dict(function.__globals__)
        if code_uses(code).imports:
            namespace["__builtins__"] = self._builtins
        old_cells = function.__closure__ or ()
        # Any other cell stays shared, since the function or its neighbours may assign to it.
        cells = tuple(
            CellType() if _holds_code(cell) and name != "__class__" else cell
            for name, cell in zip(code.co_freevars, old_cells, strict=True)
        )
        copy = FunctionType(code, namespace, function.__name__, None, cells)
        self._copies[id(function)] = function, copy  # A name in it may lead back to it.
        namespace |= {name: self.copy(value) for name, value in global_values(function).items()}
        for cell, old in zip(cells, old_cells, strict=True):
            if cell is not old:
                cell.cell_contents = self.copy(old.cell_contents)
        copy.__defaults__ = tuple(map(self.copy, function.__defaults__ or ()))
        copy.__kwdefaults__ = {k: self.copy(v) for k, v in (function.__kwdefaults__ or {}).items()}
        vars(copy).update(vars(function))
        return copy


def _holds_code(cell: CellType) -> bool:
    try:
        return callable(cell.cell_contents) or isinstance(cell.cell_contents, ModuleType)
    except ValueError:  # The variable has not been assigned yet.
        return False
