"""Telling whether every value that a function takes from outside is written in its source."""

import ast
import dis
import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from kernelmatch.core.fingerprint import is_installed
from kernelmatch.plugins.used_source import sources_of

_COMPUTING_PACKAGES = {
    *("builtins", "cmath", "functools", "_functools", "itertools", "math", "operator", "_operator"),
    *("kernelmatch", "numba", "numpy"),
}
"""Any other library may fetch data while the function runs."""
_READERS = {"open", "input", "load", "loadtxt", "genfromtxt", "fromfile", "fromregex", "memmap"}
_READERS |= {"open_memmap", "DataSource", "globals", "eval", "exec", "__import__"}
"""The ways in which those packages fetch data."""


def reads_only_literals(function: Callable[..., Any]) -> bool:
    """Its helpers count too. False wherever that is not certain."""
    return _Walk().is_code(function)


class _Walk:
    """Follows a function's globals, closure and defaults."""

    def __init__(self) -> None:
        self._seen: set[FunctionType] = set()

    def is_code(self, value: object) -> bool:
        """Whether it is a function or a library that brings in nothing but literals."""
        if isinstance(value, ModuleType):
            return _only_computes(value.__name__)
        if isinstance(value, FunctionType):
            return self._is_literal_function(value)
        if isinstance(value, partial):
            return all(map(self.is_code, (value.func, *value.args, *value.keywords.values())))
        if isinstance(value, np.ufunc | np.dtype):
            return True
        # A callable without a name is an object with data of its own, such as a polynomial.
        if not (callable(value) and hasattr(value, "__name__")) or value.__name__ in _READERS:
            return False
        # A method brings its object, and a wrapper brings the function in it.
        held = (getattr(value, name, None) for name in ("__self__", "__wrapped__", "pyfunc"))
        kind = value if isinstance(value, type) else type(value)
        is_library = _only_computes(kind.__module__)
        return is_library and all(self.is_code(part) for part in held if part is not None)

    def _is_literal_function(self, function: FunctionType) -> bool:
        if function in self._seen:
            return True
        self._seen.add(function)
        module = str(function.__globals__.get("__name__"))
        if _only_computes(module):
            inner = (value for _, value in _closure_of(function) if callable(value))
            return function.__name__ not in _READERS and all(map(self.is_code, inner))
        steps = [*_instructions(function.__code__)]
        names = {step.argval for step in steps if step.opcode in dis.hasname}
        imports = (step.argval for step in steps if step.opname == "IMPORT_NAME")
        if names & _READERS or not all(map(_only_computes, imports)):
            return False
        used = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
        arguments = inspect.signature(function, follow_wrapped=False).parameters.values()
        outside = [
            *((name, function.__globals__[name]) for name in used & function.__globals__.keys()),
            *((arg.name, arg.default) for arg in arguments if arg.default is not arg.empty),
            *vars(function).items(),
            *_closure_of(function),
        ]
        literals = set(_literals_in(function))
        return all(
            (name, repr(value)) in literals or self.is_code(value)
            for name, value in _through_modules(outside, names)
        )


def _through_modules(values: list[tuple[str, Any]], names: set[str]) -> Iterator[tuple[str, Any]]:
    """A module of the user's stands for those of its attributes that the function names."""
    for name, value in values:
        is_users = isinstance(value, ModuleType) and not is_installed(value.__name__)
        if is_users and (taken := names & vars(value).keys()):
            yield from ((attribute, vars(value)[attribute]) for attribute in taken)
        else:
            yield name, value


def _only_computes(module: str) -> bool:
    return module.partition(".")[0] in _COMPUTING_PACKAGES


def _closure_of(function: FunctionType) -> Iterator[tuple[str, Any]]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The variable has no value.
            yield name, cell.cell_contents


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _literals_in(function: FunctionType) -> Iterator[tuple[str, str]]:
    """Each name that its stored source gives a literal, with that value's repr."""
    for source in sources_of(function):
        with suppress(SyntaxError):  # A kernel file, or a lambda without the brackets around it.
            for node in ast.walk(ast.parse(source.text)):
                for name, value in _bindings_in(node):
                    with suppress(ValueError, TypeError):
                        yield name, repr(ast.literal_eval(value))


def _bindings_in(node: ast.AST) -> Iterator[tuple[str, ast.expr]]:
    match node:
        case ast.Assign(targets=targets, value=value):
            yield from ((ast.unparse(target), value) for target in targets)
        case ast.AnnAssign(target=target, value=ast.expr() as value):
            yield ast.unparse(target), value
        case ast.arguments():
            positional = reversed([*node.posonlyargs, *node.args])
            pairs = [
                *zip(positional, reversed(node.defaults), strict=False),
                *zip(node.kwonlyargs, node.kw_defaults, strict=True),
            ]
            yield from ((argument.arg, default) for argument, default in pairs if default)
