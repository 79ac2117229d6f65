"""Pickles the definitions and functions of a script or notebook, to send them to a worker."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import cloudpickle

from kernelmatch.core.chain import Chain
from kernelmatch.core.definitions import Definition, Implementation, Operation, decorated_function
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.plain_functions import PlainFunction, parse_stages
from kernelmatch.core.source_pickler import dumps_with_source
from kernelmatch.core.tracebacks import DEFINITIONS_GLOBAL
from kernelmatch.plugins.library_search import LibrarySearch
from kernelmatch.plugins.module_globals import WithCurrentGlobals


@contextmanager
def pickling_by_value(values: Sequence[object]) -> Iterator[None]:
    """Have cloudpickle send the code and the current globals of the modules that these use.

    Otherwise a worker would import those modules anew, and miss globals that were set since.
    """
    names = LibrarySearch(*values).user_modules - cloudpickle.list_registry_pickle_by_value()
    with ExitStack() as undo:
        for module in [sys.modules[name] for name in names if name in sys.modules]:
            cloudpickle.register_pickle_by_value(module)
            undo.callback(cloudpickle.unregister_pickle_by_value, module)
        yield


def pickle_definitions(definitions: list[Any]) -> bytes:
    """Pickle the definitions, with those from the same script or notebook that they need."""
    for definition in definitions:
        if not isinstance(definition, Definition):
            raise KernelmatchError(
                f"{definition!r} is not an operation, implementation or dataset; "
                "pass its name, or decorate it with @km.operation or @km.implementation"
            )
    try:
        return dumps_with_source(_with_related_definitions(definitions))
    except Exception as error:
        raise KernelmatchError(
            f"these definitions cannot be sent to a worker ({error}); create device objects "
            "such as contexts and modules inside the implementation's function"
        ) from None


def pickle_function(function: Callable[..., Any], with_globals: bool = False) -> PlainFunction:
    """`with_globals` also sends the present values of the user's modules that it reads."""
    name = function_name(function)
    try:
        pickled = dumps_with_source(WithCurrentGlobals(function) if with_globals else function)
    except Exception as error:
        raise KernelmatchError(
            f"{name} cannot be sent to a worker ({error}); keep open files, locks and device "
            "objects out of the globals that it uses, or name it in its file, as FILE.py:NAME"
        ) from None
    return PlainFunction(name, pickled=pickled)


def chain_stages_of(
    target: Any,
    to_plain_function: Callable[[Callable[..., Any]], PlainFunction],
    folder: Path = Path(),
) -> list[str | PlainFunction]:
    """Return the stages of a chain, or the single name or function that `target` is."""
    stages: list[str | PlainFunction] = []
    for stage in target.stages if isinstance(target, Chain) else [target]:
        if isinstance(stage, str):
            stages += parse_stages(stage, folder)
        elif isinstance(stage, Definition):
            stages.append(stage.name)
        else:
            stages.append(to_plain_function(stage))
    return stages


def is_plain_function(target: object) -> bool:
    return callable(target) and not isinstance(target, Definition)


def function_name(function: Callable[..., Any]) -> str:
    """Return the name of a function or a partial. A lambda is called "function"."""
    name = getattr(getattr(function, "func", function), "__name__", "")
    return name if name.isidentifier() else "function"


def _with_related_definitions(given: list[Definition]) -> list[Definition]:
    """Add what the same script or notebook defines and the given ones cannot run without.

    An operation passed with none of its implementations brings them all, and an implementation
    brings its operation. A cell that was run again has defined things twice, and the last counts.
    """
    nearby: list[Definition] = []
    for function in map(decorated_function, given):
        nearby += getattr(function, "__globals__", {}).get(DEFINITIONS_GLOBAL, [])
    implemented = {found.operation for found in given if isinstance(found, Implementation)}
    declared = {found.name for found in given if isinstance(found, Operation)}
    chosen: dict[str, Definition] = {}
    for definition in (*nearby, *given):
        if isinstance(definition, Implementation):
            key, is_needed = definition.full_name, definition.operation in declared - implemented
        elif isinstance(definition, Operation):
            key, is_needed = definition.name, definition.name in implemented
        else:
            key = f"{definition.name} for {definition.operations}"
            is_needed = set(definition.operations) <= declared | implemented
        if definition in given or (is_needed and not _is_deleted(definition)):
            chosen[key] = definition
    return list(chosen.values())


def _is_deleted(definition: Definition) -> bool:
    """Return whether the user has removed it with `del`, as one does with a notebook's draft."""
    function = decorated_function(definition)
    name = getattr(function, "__qualname__", "")
    return name.isidentifier() and name not in getattr(function, "__globals__", {})
