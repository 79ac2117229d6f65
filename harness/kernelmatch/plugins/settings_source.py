"""Telling which assignments hold several settings, of which a function may use only some."""

import ast
import copy
from numbers import Number
from pathlib import PurePath

import numpy as np

from kernelmatch.core.fingerprint import is_installed
from kernelmatch.plugins.bindings import LexicalScope

Assignment = ast.Assign | ast.AnnAssign | ast.AugAssign

_COMPOUND = (ast.Call, ast.Dict, ast.List, ast.Set, ast.Tuple)
_SINGLE = (Number, str, bytes, np.ndarray, np.generic, np.dtype, PurePath)


def may_hold_unused_parts(scope: LexicalScope, statement: Assignment) -> bool:
    """True of a container or a call, unless it is known to give a single thing."""
    value = statement.value
    if value is None or isinstance(value, ast.Lambda):
        return False
    if not any(isinstance(part, _COMPOUND) for part in ast.walk(value)):
        return False
    match statement:
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            last = scope.binding_of(name, None)
            if last and last.node is statement and name in scope.values:
                return not _is_single(scope.values[name])
    try:
        return not _is_numeric(ast.literal_eval(value))
    except (ValueError, TypeError):
        return True


def text_without_value(statement: Assignment) -> str:
    bare = copy.copy(statement)
    bare.value = ast.Constant(...)
    return ast.unparse(bare)


def _is_single(value: object) -> bool:
    """An object of the user's own class has fields, even if it can be called."""
    is_function = callable(value) and is_installed(type(value).__module__)
    return is_function or isinstance(value, _SINGLE) or _is_numeric(value)


def _is_numeric(value: object) -> bool:
    """A named tuple is not, since its numbers are separate settings."""
    if isinstance(value, list | tuple) and type(value) in (list, tuple):
        return all(map(_is_numeric, value))
    return isinstance(value, Number)
