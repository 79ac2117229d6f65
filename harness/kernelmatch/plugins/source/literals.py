"""Checks that every value which a function takes from outside is a literal in its source.

A port holds those values as constants. Its source goes into a run file only if they are literals,
because any other value may be the user's data.
"""

import ast
import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from kernelmatch.core.fingerprint import is_installed
from kernelmatch.core.function_uses import DATA_READERS, closure_values, code_uses, global_values
from kernelmatch.plugins.source.used_source import used_source

_COMPUTING_PACKAGES = {
    *("builtins", "cmath", "functools", "_functools", "itertools", "math", "operator", "_operator"),
    *("kernelmatch", "numba", "numpy"),
}
"""These fetch data only through `DATA_READERS`. Any other library may do so anywhere."""


def reads_only_literals(function: Callable[..., Any]) -> bool:
    """Return True only if that is certain, for the function and for all of its helpers."""
    return _is_pure_code(function, set())


def _is_pure_code(value: object, visited: set[FunctionType]) -> bool:
    """Return whether the value is a function or a library that brings in nothing but literals."""
    if isinstance(value, ModuleType):
        return _only_computes(value.__name__)
    if isinstance(value, FunctionType):
        return value in visited or _is_pure_function(value, visited)
    if isinstance(value, np.ufunc | np.dtype):
        return True
    if isinstance(value, partial):
        parts = [value.func, *value.args, *value.keywords.values()]
        return all(_is_pure_code(part, visited) for part in parts)
    # A callable without a name is an object with data of its own, such as a polynomial.
    if not (callable(value) and hasattr(value, "__name__")) or value.__name__ in DATA_READERS:
        return False
    value_class = value if isinstance(value, type) else type(value)
    # A method brings its object, and a wrapper brings the function inside it.
    parts = [getattr(value, name, None) for name in ("__self__", "__wrapped__", "pyfunc")]
    return _only_computes(value_class.__module__) and all(
        _is_pure_code(part, visited) for part in parts if part is not None
    )


def _is_pure_function(function: FunctionType, visited: set[FunctionType]) -> bool:
    visited.add(function)
    if _only_computes(str(function.__globals__.get("__name__"))):
        # A library's decorator holds the user's function in its closure.
        wrapped = filter(callable, closure_values(function).values())
        is_reader = function.__name__ in DATA_READERS
        return not is_reader and all(_is_pure_code(inner, visited) for inner in wrapped)
    uses = code_uses(function.__code__)
    if DATA_READERS.intersection(uses.names):
        return False
    if not all(_only_computes(statement.package) for statement in uses.imports):
        return False
    parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
    outside_values = [
        *global_values(function).items(),
        *closure_values(function).items(),
        *((param.name, param.default) for param in parameters if param.default is not param.empty),
        *vars(function).items(),
    ]
    literals = set(_literals_in_source(function))
    return all(
        (name, repr(value)) in literals or _is_pure_code(value, visited)
        for name, value in _expand_user_modules(outside_values, uses.names)
    )


def _expand_user_modules(
    values: Iterable[tuple[str, Any]], mentioned: Iterable[str]
) -> Iterator[tuple[str, Any]]:
    """Replace each module of the user's with those of its attributes that the function mentions."""
    for name, value in values:
        is_user_module = isinstance(value, ModuleType) and not is_installed(value.__name__)
        if is_user_module and (attributes := vars(value).keys() & mentioned):
            yield from ((attribute, vars(value)[attribute]) for attribute in attributes)
        else:
            yield name, value


def _only_computes(module: str) -> bool:
    return module.partition(".")[0] in _COMPUTING_PACKAGES


def _literals_in_source(function: FunctionType) -> Iterator[tuple[str, str]]:
    """Yield each name that the stored source sets to a literal, with the value's repr."""
    for source in used_source(function):
        with suppress(SyntaxError):  # It is a kernel file, or a lambda cut out of its brackets.
            for node in ast.walk(ast.parse(source.text)):
                for name, value in _assigned_expressions(node):
                    with suppress(ValueError, TypeError):
                        yield name, repr(ast.literal_eval(value))


def _assigned_expressions(node: ast.AST) -> Iterator[tuple[str, ast.expr]]:
    """Yield the names and values of an assignment, or of a function's defaults."""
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
