"""Gives a worker the values that a program has set in its own modules since it imported them.

A function of a module is pickled by name, and the worker imports that module anew. That keeps what
only an import can make, such as device objects, but would miss `settings.STEPS = 500`.
"""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple

import cloudpickle

from kernelmatch.core.fingerprint import Fingerprint, FingerprintError
from kernelmatch.plugins.library_search import LibrarySearch

_last_sent: dict[tuple[str, str], str] = {}
"""A value is set once, so that loading a rival does not undo what the function has done to it."""


class _ModuleGlobal(NamedTuple):
    """A value as the user's program has it now."""

    module: str
    module_file: str | None
    name: str
    value: Any


class WithCurrentGlobals:
    """Its pickle turns into the function, in a process whose modules have this one's values."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        return _set_globals, (self._function, [*_data_globals(self._function)])


def _data_globals(function: Callable[..., Any]) -> Iterator[_ModuleGlobal]:
    search = LibrarySearch(function)
    sent_whole = {"__main__", *cloudpickle.list_registry_pickle_by_value()}
    for module in sorted(search.user_modules.intersection(sys.modules) - sent_whole):
        namespace = vars(sys.modules[module])
        for name in (name for name in search.names if name in namespace):
            value = namespace[name]
            is_data = not (
                callable(value) or isinstance(value, ModuleType) or name.startswith("__")
            )
            if is_data and _digest(value):
                yield _ModuleGlobal(module, namespace.get("__file__"), name, value)


def _set_globals(function: Callable[..., Any], values: Sequence[_ModuleGlobal]) -> Any:
    """An equal value is left in place, since other globals may share its object."""
    for module, module_file, name, value in values:
        namespace, digest = vars(import_module(module)), _digest(value)
        if namespace.get("__file__") != module_file and _holds_absolute_path(value):
            continue  # On a cluster, a path made from __file__ must lead to the worker's copy.
        if _last_sent.get((module, name)) != digest:
            _last_sent[module, name] = digest
            if name not in namespace or _digest(namespace[name]) != digest:
                namespace[name] = value
    return function


def _holds_absolute_path(value: Any) -> bool:
    fingerprint = Fingerprint()
    fingerprint.digest(value)
    return any(map(os.path.isabs, fingerprint.strings))


def _digest(value: Any) -> str:
    """Return "" for a library's object, whose state cannot be read."""
    with suppress(FingerprintError):
        return Fingerprint().digest(value)
    return ""
