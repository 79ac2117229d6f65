"""Finds the generators that a function's code can reach, without calling it."""

import dis
import random
import sys
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import lru_cache, partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from kernelmatch.core.definitions import Operation
from kernelmatch.core.fingerprint import is_installed, package_of
from kernelmatch.core.flat_function import FlatFunction
from kernelmatch.core.function_uses import closure_values, code_uses, global_values
from kernelmatch.core.randomness.generators import (
    CONSTRUCTORS,
    GLOBAL_GENERATORS,
    canonical,
    constructor_name,
    generator_of,
    is_generator,
)
from kernelmatch.core.structure import entries_of, is_container

_VARIABLE_LOADS = {"LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF"}
_ATTRIBUTE_LOADS = {"LOAD_ATTR", "LOAD_METHOD"}
_CONSTRUCTION_METHODS = ("__new__", "__init__", "__post_init__")
_SEEDING_NAMES = {"seed", *(name.rpartition(".")[2] for name in CONSTRUCTORS)}
_MAX_ITEMS_SEARCHED = 4096
_NEVER_THE_USERS = {"numpy", "scipy", "numba", "kernelmatch", *sys.stdlib_module_names}


@dataclass
class RandomUses:
    """What a function may draw from, apart from its parameters."""

    generators: dict[str, Any] = field(default_factory=dict)
    """They are named after the variables that hold them, in the same order in every process."""
    seeds: bool = False
    """Whether it makes or seeds a generator, which may take a seed from the operating system."""
    seeding_files: set[str] = field(default_factory=set)
    """The files of the functions that name a constructor or a `seed` function."""
    uses_numbas_generator: bool = False
    """Whether jitted code names `np.random` or `random`, which there mean Numba's own."""
    user_packages: set[str] = field(default_factory=set)
    names: set[str] = field(default_factory=lambda: {"__call__"})
    """The globals and attributes that its code mentions."""


def find_random_uses(
    function: object, given: Collection[str] = (), user_packages: Collection[str] = ()
) -> RandomUses:
    """Search the function, its helpers, and those attributes of its objects that they name.

    The arguments that are `given` in every call have their defaults left out.
    """
    return _Search(given, user_packages).run(function)


def is_our_wrapper(function: FunctionType) -> bool:
    """Return whether we made it around a function of the user's, or wrote it to call one."""
    code = function.__code__
    is_made = "<locals>" in code.co_qualname or code.co_filename.startswith("<")
    return is_made and str(function.__globals__.get("__name__")).startswith("kernelmatch.")


def is_users(module: str, user_packages: set[str]) -> bool:
    return module.partition(".")[0] in user_packages or not is_installed(module)


class _Search:
    """One walk through the values that a function can reach."""

    def __init__(self, given: Collection[str], user_packages: Collection[str]) -> None:
        self._given = given
        self._uses = RandomUses(user_packages={*user_packages})
        self._seen: dict[tuple[int, bool], object] = {}
        self._attributes: list[tuple[str, Any]] = []
        """These belong to objects that were reached, but no code has named them yet."""
        self._is_in_numba = False
        self._holds_module = False
        """Whether `np.random` or `random` is passed around, so that any member may be used."""

    def run(self, function: object) -> RandomUses:
        self._visit_entry_point(function)
        while named := [pair for pair in self._attributes if self._may_be_used(*pair)]:
            self._attributes = [pair for pair in self._attributes if not self._may_be_used(*pair)]
            for name, value in named:
                self._visit(value, name)
        self._uses.seeds |= self._holds_module and not self._uses.names.isdisjoint(_SEEDING_NAMES)
        if "rvs" in self._uses.names:  # SciPy's distributions draw from np.random by default.
            self._add(np.random, "")
        return self._uses

    def _may_be_used(self, attribute: str, value: Any) -> bool:
        is_operator = attribute.startswith("__") and attribute not in _CONSTRUCTION_METHODS
        return (is_operator and isinstance(value, FunctionType)) or attribute in self._uses.names

    def _visit_entry_point(self, value: Any, name: str = "function") -> None:
        """The function that the user named is their code, even if its package is installed."""
        if isinstance(value, FunctionType | MethodType):
            self._uses.user_packages |= {package_of(value)} - _NEVER_THE_USERS
        self._visit(value, name)

    def _visit(self, value: Any, name: str) -> None:
        key = id(value), self._is_in_numba
        is_data = type(value) in (list, tuple, dict) and len(value) > _MAX_ITEMS_SEARCHED
        if is_data or issubclass(type(value), int | float | str | np.ndarray) or key in self._seen:
            return
        self._seen[key] = value
        if is_generator(value):
            self._holds_module |= isinstance(value, ModuleType)
            self._add(value, name)
        elif constructor_name(value):
            self._uses.seeds = True
        elif (generator := generator_of(value)) is not None:
            self._uses.seeds |= value.__name__ == "seed"
            self._add(generator, name)
        elif isinstance(value, FunctionType):
            self._visit_function(value)
        elif isinstance(value, FlatFunction):
            self._visit_entry_point(value.function)
            self._visit(value.constants, name)
            for node in value.structure.nodes:
                self._note_members(node.kind)
        elif isinstance(value, Operation):
            self._visit(value.reference, name)
        else:
            self._visit_object(value, name)

    def _visit_object(self, value: Any, name: str) -> None:
        if isinstance(value, MethodType):
            self._visit((value.__func__, value.__self__), name)
        elif isinstance(value, partial):
            self._visit((value.func, value.args, value.keywords), name)
        elif isinstance(value, ModuleType):
            if is_users(value.__name__, self._uses.user_packages):
                self._attributes += [pair for pair in vars(value).items() if pair[0][:2] != "__"]
        elif isinstance(value, type):
            self._note_members(value, is_called=True)
        elif isinstance(value, property):
            self._visit((value.fget, value.fset), name)
        elif any(is_container(value, package) for package in ("", *self._uses.user_packages)):
            self._note_members(type(value))
            for (is_attribute, key), item in entries_of(value).items():
                if is_attribute:
                    self._attributes.append((key, item))
                else:
                    self._visit(item, key if isinstance(key, str) else name)
        elif package_of(type(value)) == "numba" and hasattr(value, "py_func"):
            was_in_numba, self._is_in_numba = self._is_in_numba, True
            self._visit(value.py_func, name)
            self._is_in_numba = was_in_numba
        elif package_of(type(value)) in ("builtins", "functools", "numpy"):
            # It may be a cached function, a static method, a cached property or np.vectorize.
            for attribute in ("__wrapped__", "func", "pyfunc"):
                self._visit(getattr(value, attribute, None), name)

    def _note_members(self, kind: type, is_called: bool = False) -> None:
        for base in kind.__mro__:
            if is_users(base.__module__, self._uses.user_packages):
                members = vars(base)
                self._attributes += members.items()
                for name in _CONSTRUCTION_METHODS if is_called else ():
                    self._visit(members.get(name), name)

    def _visit_function(self, function: FunctionType) -> None:
        is_ours, module = is_our_wrapper(function), str(function.__globals__.get("__name__"))
        if not (is_ours or is_users(module, self._uses.user_packages)):
            self._visit(getattr(function, "__wrapped__", None), function.__name__)
            return
        code, variables = function.__code__, global_values(function) | closure_values(function)
        uses, given = code_uses(code), self._given
        if not _SEEDING_NAMES.isdisjoint(uses.names):
            self._uses.seeding_files.add(code.co_filename)
        self._given = given if is_ours else ()
        self._uses.names.update(() if is_ours else uses.names)
        for name, *attributes in _dotted_names(code):
            value = variables.get(name)
            while attributes and isinstance(value, ModuleType):
                name = attributes.pop(0)
                value = self._member(value, name)
            (self._visit_entry_point if is_ours else self._visit)(value, name)
        positional = reversed(code.co_varnames[: code.co_argcount])
        defaults = zip(positional, reversed(function.__defaults__ or ()), strict=False)
        for name, value in (*defaults, *(function.__kwdefaults__ or {}).items()):
            self._visit(None if name in given else value, name)
        for imported in uses.imports:
            if imported.package == "random":
                self._visit(random, "")
            elif imported.package == "numpy" and any("random" in name for name in uses.names):
                self._visit(np.random, "")

    def _member(self, module: ModuleType, name: str) -> Any:
        """Return None for another library's member, since one like `sys.modules` leads anywhere."""
        member = np.random if module is np and name == "random" else vars(module).get(name)
        if isinstance(member, ModuleType) or module in GLOBAL_GENERATORS.values():
            return member
        is_own = module is not np and is_users(module.__name__, self._uses.user_packages)
        return member if is_own else None

    def _add(self, generator: Any, name: str) -> None:
        generator, found = canonical(generator), self._uses.generators
        if self._is_in_numba and isinstance(generator, ModuleType):
            self._uses.uses_numbas_generator = True
        elif not any(generator is other for other in found.values()):
            own = [key for key, module in GLOBAL_GENERATORS.items() if module is generator]
            while name in found or name in GLOBAL_GENERATORS:
                name += "_"
            found[own[0] if own else name] = generator


@lru_cache(maxsize=1024)
def _dotted_names(code: CodeType) -> list[tuple[str, ...]]:
    """Return each variable that the code may read from outside, with the attributes after it."""
    return list(dict.fromkeys(_read_names(code)))


def _read_names(code: CodeType) -> Iterator[tuple[str, ...]]:
    parts: list[str] = []
    for op in dis.get_instructions(code):
        if parts and op.opname in _ATTRIBUTE_LOADS:
            parts.append(op.argval)
        elif op.opname != "EXTENDED_ARG":
            yield from [tuple(parts)] if parts else []
            parts = [op.argval] if op.opname in _VARIABLE_LOADS else []
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _read_names(constant)
