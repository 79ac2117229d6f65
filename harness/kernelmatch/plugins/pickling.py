"""Sending definitions from a script or a notebook to a worker, with their source."""

from __future__ import annotations

import io
import linecache
import marshal
from collections.abc import Callable
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

import cloudpickle

from kernelmatch.core.chain import Chain
from kernelmatch.core.definitions import Definition, Implementation, Operation, decorated_function
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.plain_functions import PlainFunction, parse_stages
from kernelmatch.core.tracebacks import DEFINITIONS_GLOBAL


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """cloudpickle drops a function's file name, and a cell has no file, so errors and reports
    would have no line to show. A worker is the same interpreter, so marshal is safe."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):
            return _restored, (marshal.dumps(value), linecache.getlines(value.co_filename))
        try:
            return super().reducer_override(value)
        except NameError:
            # cloudpickle evaluates annotations, which from Python 3.14 on may name nothing.
            if not isinstance(value, FunctionType):
                raise
            return super().reducer_override(_without_annotations(value))


def _without_annotations(function: FunctionType) -> FunctionType:
    copy = FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
    for name in (
        "__name__",
        "__qualname__",
        "__module__",
        "__doc__",
        "__defaults__",
        "__kwdefaults__",
        "__dict__",
    ):
        setattr(copy, name, getattr(function, name))
    return copy


def _restored(marshalled: bytes, lines: list[str]) -> CodeType:
    code: CodeType = marshal.loads(marshalled)
    if lines:
        linecache.cache[code.co_filename] = (0, None, lines, code.co_filename)
    return code


def pickle_definitions(given: list[Any]) -> bytes:
    for each in given:
        if not isinstance(each, Definition):
            raise KernelmatchError(
                f"{each!r} is not an operation, implementation or dataset; "
                "pass its name, or decorate it with @km.operation or @km.implementation"
            )
    stream = io.BytesIO()
    try:
        _Pickler(stream).dump(_with_their_companions(given))
    except Exception as error:
        raise KernelmatchError(
            f"these definitions cannot be sent to a worker ({error}); create device objects "
            "such as contexts and modules inside the implementation's function"
        ) from None
    return stream.getvalue()


def pickle_function(function: Callable[..., Any]) -> PlainFunction:
    name = function_name(function)
    stream = io.BytesIO()
    try:
        _Pickler(stream).dump(function)
    except Exception as error:
        raise KernelmatchError(
            f"{name} cannot be sent to a worker ({error}); keep open files, locks and device "
            "objects out of the globals that it uses"
        ) from None
    return PlainFunction(name, pickled=stream.getvalue())


def chain_stages_of(
    given: Any, plain: Callable[[Callable[..., Any]], PlainFunction], folder: Path = Path()
) -> list[str | PlainFunction]:
    """The stages of a chain, or the one name or function that stands alone."""
    row: list[str | PlainFunction] = []
    for each in given.stages if isinstance(given, Chain) else [given]:
        if isinstance(each, str):
            row += parse_stages(each, folder)
        else:
            row.append(each.name if isinstance(each, Definition) else plain(each))
    return row


def is_plain_function(given: object) -> bool:
    return callable(given) and not isinstance(given, Definition)


def function_name(function: Callable[..., Any]) -> str:
    name = getattr(getattr(function, "func", function), "__name__", "")
    return name if name.isidentifier() else "function"


def _with_their_companions(given: list[Definition]) -> list[Definition]:
    """Add what the same script or notebook defines and the given ones cannot run without.

    An operation passed with none of its implementations brings them all, and an implementation
    brings its operation. A cell that was run again has defined things twice: the last counts.
    """
    functions = [decorated_function(each) for each in given]
    nearby = [
        d for f in functions for d in getattr(f, "__globals__", {}).get(DEFINITIONS_GLOBAL, [])
    ]
    implemented = {each.operation for each in given if isinstance(each, Implementation)}
    declared = {each.name for each in given if isinstance(each, Operation)}
    chosen: dict[str, Definition] = {}
    for each in (*nearby, *given):
        if isinstance(each, Implementation):
            key, needed = each.full_name, each.operation in declared - implemented
        elif isinstance(each, Operation):
            key, needed = each.name, each.name in implemented
        else:
            key = f"{each.name} for {each.operations}"
            needed = set(each.operations) <= declared | implemented
        if each in given or (needed and not _is_deleted(each)):
            chosen[key] = each
    return list(chosen.values())


def _is_deleted(definition: Definition) -> bool:
    function = decorated_function(definition)
    name = getattr(function, "__qualname__", "")
    return name.isidentifier() and name not in getattr(function, "__globals__", {})
