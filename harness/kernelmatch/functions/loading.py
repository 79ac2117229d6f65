"""Load the plain function that a user named, and say where it is written."""

import inspect
import pickle
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

from kernelmatch.core.definitions import Definition
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.flat_function import FlatFunction, users_function
from kernelmatch.core.plain_functions import PlainFunction
from kernelmatch.core.plugin_cwd import in_plugin_cwd
from kernelmatch.core.text import suggest_names
from kernelmatch.plugins.load_cache import load_cached
from kernelmatch.plugins.loader import load_module
from kernelmatch.plugins.pickling import pickle_function

Function = Callable[..., Any]


def load_function(plain: PlainFunction) -> Function:
    """Import the function from its file, or unpickle it if it was passed as an object."""
    return FunctionLoader().load(plain)


class FunctionLoader:
    """Loads functions so that those of one file share one import, and so its classes."""

    def __init__(self) -> None:
        self._modules: dict[Path, ModuleType] = {}
        self._unpickled: dict[bytes, Function] = {}

    def load(self, plain: PlainFunction) -> Function:
        if not plain.path:
            if plain.pickled not in self._unpickled:
                self._unpickled[plain.pickled] = pickle.loads(plain.pickled)
            return self._unpickled[plain.pickled]
        path = Path(plain.path)
        if not path.is_file():
            raise KernelmatchError(
                f"{path} does not exist; give a file and its function, FILE.py:NAME"
            )
        if path.resolve() not in self._modules:
            self._modules[path.resolve()] = load_module(path)
        return _function_in(self._modules[path.resolve()], plain.own_name, path)


def _function_in(module: ModuleType, name: str, path: Path) -> Function:
    """The name may be that of a method, as in Sim.step."""
    first, *attributes = name.split(".")
    found = vars(module).get(first)
    for attribute in attributes:
        found = getattr(found, attribute, None)
    if issubclass(type(found), Definition):
        raise KernelmatchError(
            f"{name} in {path.name} is already part of a plug-in; use --plugin {path.name}"
        )
    if not callable(found):
        functions_in_file = [
            key
            for key, value in vars(module).items()
            if inspect.isfunction(value) and value.__module__ == module.__name__
        ]
        suggestion = suggest_names(name, functions_in_file)
        raise KernelmatchError(f"{path.name} has no function {name!r}; {suggestion}")
    function: Function = found
    return function


def pickle_if_flat(function: Function) -> bytes:
    """Return what `unpickle_if_flat` needs, since only the analysis knows a flat one's results."""
    return pickle_function(function).pickled if isinstance(function, FlatFunction) else b""


def unpickle_if_flat(pickled: bytes, function: Function) -> Function:
    """The user's `function` must be loaded first, since the pickle may name what its file holds."""
    flat: Function = pickle.loads(pickled) if pickled else function
    return flat


def load_function_cached(plain: PlainFunction) -> Function:
    """Return the same function object until its file, or a neighbour that it imports, is edited."""
    path = Path(plain.path).resolve()
    in_file = PlainFunction(plain.own_name, str(path))
    with in_plugin_cwd():
        return load_cached(in_file, [path], lambda: load_function(in_file))


def with_absolute_path(plain: PlainFunction) -> PlainFunction:
    """Resolve the function's path. Do this before importing any user's file, which may chdir."""
    return replace(plain, path=str(Path(plain.path).resolve())) if plain.path else plain


def source_location(name: str, function: Function) -> str:
    """Return text such as "ndvi (mine.py line 3)", or only the name if there is no Python code."""
    code = getattr(inspect.unwrap(users_function(function)), "__code__", None)
    return f"{name} ({Path(code.co_filename).name} line {code.co_firstlineno})" if code else name
