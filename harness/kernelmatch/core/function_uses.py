"""Finds what a function uses from outside itself: globals, imports and closure values.

The answers come from the bytecode, so Python's own compiler decides which names are local. Cache
keys (`fingerprint.py`) and the source shown in a report (`plugins/source/`) both rest on them.
"""

import dis
import inspect
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise
from types import CodeType, FunctionType
from typing import Any, NamedTuple

DATA_READERS = frozenset(
    {"open", "input", "eval", "exec", "globals", "__import__", "read_text", "read_bytes"}
    | {"load", "loadtxt", "loadmat", "genfromtxt", "fromfile", "fromregex"}
    | {"memmap", "open_memmap", "DataSource"}
)
"""The functions of Python, NumPy and SciPy that fetch data which is not among their arguments."""

_GLOBAL_LOADS = {"LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"}
_ATTRIBUTE_LOADS = {"LOAD_ATTR", "LOAD_METHOD"}
_COMPREHENSIONS = {"<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>"}


class GlobalRead(NamedTuple):
    """One place where code reads a global or a built-in name."""

    name: str
    attribute: str | None
    """The `b` of `name.b`, if the code takes an attribute there."""
    is_in_function: bool
    """Whether the read happens only when a function is called."""
    may_be_class_attribute: bool
    """Whether it is in a class body that assigns the same name further up."""


class Import(NamedTuple):
    """One import statement."""

    module: str
    """A relative import keeps its leading dots."""
    names: tuple[str, ...]
    """The names after `from module import`."""

    @property
    def package(self) -> str:
        """The top-level package, or an empty string for a relative import."""
        return self.module.partition(".")[0]


class CodeUses(NamedTuple):
    """What a code object uses, together with the functions and classes nested in it."""

    global_reads: tuple[GlobalRead, ...]
    imports: tuple[Import, ...]
    names: tuple[str, ...]
    """Every global, attribute and imported name that it mentions."""
    assigned_globals: frozenset[str]
    assigned_nonlocals: frozenset[str]

    @property
    def global_names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(read.name for read in self.global_reads))


@lru_cache(maxsize=1024)
def code_uses(code: CodeType) -> CodeUses:
    """Return what the code uses, in an order that is the same in every process."""
    global_reads: list[GlobalRead] = []
    imports: list[Import] = []
    names: list[str] = []
    assigned_globals: set[str] = set()
    assigned_nonlocals: set[str] = set()
    for part, is_in_function in _nested_code(code, is_in_function=False):
        instructions = [op for op in dis.get_instructions(part) if op.opname != "EXTENDED_ARG"]
        global_reads += _global_reads(part, instructions, is_in_function)
        imports += _imports(instructions)
        names += part.co_names
        for op in instructions:
            if op.opname in ("STORE_GLOBAL", "DELETE_GLOBAL"):
                assigned_globals.add(op.argval)
            elif op.opname in ("STORE_DEREF", "DELETE_DEREF") and op.argval in part.co_freevars:
                assigned_nonlocals.add(op.argval)
    return CodeUses(
        tuple(global_reads),
        tuple(imports),
        tuple(dict.fromkeys(names)),
        frozenset(assigned_globals),
        frozenset(assigned_nonlocals),
    )


def global_values(function: FunctionType) -> dict[str, Any]:
    """Return the current value of each global of its module that the function reads."""
    namespace = function.__globals__
    names = code_uses(function.__code__).global_names
    return {name: namespace[name] for name in names if name in namespace}


def closure_values(function: FunctionType) -> dict[str, Any]:
    """Return the current value of each variable that it takes from an enclosing function."""
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The variable has not been assigned yet.
            values[name] = cell.cell_contents
    return values


def _nested_code(code: CodeType, is_in_function: bool) -> Iterator[tuple[CodeType, bool]]:
    is_in_function |= _has_own_locals(code) and code.co_name not in _COMPREHENSIONS
    yield code, is_in_function
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested_code(constant, is_in_function)


def _has_own_locals(code: CodeType) -> bool:
    """Return False for a module or a class body, whose names are looked up as it runs."""
    return bool(code.co_flags & inspect.CO_NEWLOCALS)


def _global_reads(
    code: CodeType, instructions: list[dis.Instruction], is_in_function: bool
) -> Iterator[GlobalRead]:
    is_class_body = not _has_own_locals(code) and code.co_name != "<module>"
    class_attributes = set()
    # Code always ends with a return or a jump, so no load is the last instruction.
    for op, following in pairwise(instructions):
        if op.opname == "STORE_NAME" and is_class_body:
            class_attributes.add(op.argval)
        elif op.opname in _GLOBAL_LOADS:
            attribute = following.argval if following.opname in _ATTRIBUTE_LOADS else None
            yield GlobalRead(op.argval, attribute, is_in_function, op.argval in class_attributes)


def _imports(instructions: list[dis.Instruction]) -> Iterator[Import]:
    for index, op in enumerate(instructions):
        if op.opname == "IMPORT_NAME":
            # The two instructions before it push the number of leading dots and the names.
            level, names = (earlier.argval for earlier in instructions[index - 2 : index])
            yield Import("." * level + op.argval, tuple(names or ()))
