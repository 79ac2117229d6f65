"""Shortens statements before they are stored, so that their unused parts stay private.

`CONFIG = {"gain": 2, "password": "..."}` is stored as `CONFIG = ...`, and a class with only the
members that are used.
"""

import ast
import copy
import textwrap
from numbers import Number
from pathlib import PurePath

import numpy as np

from kernelmatch.core.fingerprint import is_installed
from kernelmatch.plugins.source.namespace import SourceNamespace
from kernelmatch.plugins.source.syntax import Assignment

_COMPOUND_EXPRESSIONS = (ast.Call, ast.Dict, ast.List, ast.Set, ast.Tuple)
_SINGLE_VALUE_TYPES = (Number, str, bytes, np.ndarray, np.generic, np.dtype, PurePath)


def may_hold_unused_settings(namespace: SourceNamespace, statement: Assignment) -> bool:
    """Return True if it assigns a container or a call, unless that is known to be one value."""
    value = statement.value
    if value is None or isinstance(value, ast.Lambda):
        return False
    if not any(isinstance(part, _COMPOUND_EXPRESSIONS) for part in ast.walk(value)):
        return False
    match statement:
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            last_binding = namespace.binding_of(name, None)
            if last_binding and last_binding.node is statement and name in namespace.values:
                return not _is_single_value(namespace.values[name])
    try:
        return not _is_numeric_table(ast.literal_eval(value))
    except (ValueError, TypeError):
        return True


def without_value(statement: Assignment) -> Assignment:
    """Return a copy that assigns `...`."""
    elided = copy.copy(statement)
    elided.value = ast.Constant(...)
    return elided


def without_members(node: ast.ClassDef) -> ast.ClassDef:
    """Return a copy whose body is `...`."""
    header = copy.copy(node)
    header.body = [ast.Expr(ast.Constant(...))]
    return header


def class_text(node: ast.ClassDef, member_texts: list[str]) -> str:
    header = ast.unparse(without_members(node)).strip().rpartition("\n")[0]
    body = textwrap.indent("\n\n".join(member_texts) or "...", "    ")
    return f"{header}\n{body}"


def _is_single_value(value: object) -> bool:
    # An object of the user's own class has fields, even if it can be called.
    is_function = callable(value) and is_installed(type(value).__module__)
    return is_function or isinstance(value, _SINGLE_VALUE_TYPES) or _is_numeric_table(value)


def _is_numeric_table(value: object) -> bool:
    # The exact type is tested because the numbers of a named tuple are separate settings.
    if isinstance(value, list | tuple) and type(value) in (list, tuple):
        return all(map(_is_numeric_table, value))
    return isinstance(value, Number)
