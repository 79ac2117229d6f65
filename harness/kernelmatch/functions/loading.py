"""The function that a user named, and where they wrote it."""

import inspect
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

from kernelmatch.core.definitions import Definition
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.plain_functions import PlainFunction
from kernelmatch.core.text import suggest_names
from kernelmatch.plugins.loader import load_module

Function = Callable[..., Any]


def load_function(plain: PlainFunction) -> Function:
    if not plain.path:
        carried: Function = pickle.loads(plain.pickled)
        return carried
    path = Path(plain.path)
    if not path.is_file():
        raise KernelmatchError(f"{path} does not exist; give a file and its function, FILE.py:NAME")
    module, wanted = load_module(path), plain.name_in_file or plain.name
    found = vars(module).get(wanted)
    if issubclass(type(found), Definition):
        raise KernelmatchError(
            f"{wanted} in {path.name} is already part of a plug-in; use --plugin {path.name}"
        )
    if not callable(found):
        own = [
            name
            for name, each in vars(module).items()
            if inspect.isfunction(each) and each.__module__ == module.__name__
        ]
        raise KernelmatchError(
            f"{path.name} has no function {wanted!r}; {suggest_names(wanted, own)}"
        )
    function: Function = found
    return function


def source_location(name: str, function: Function) -> str:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return f"{name} ({Path(code.co_filename).name} line {code.co_firstlineno})" if code else name
