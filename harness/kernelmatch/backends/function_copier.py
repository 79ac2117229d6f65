"""Copies a function and its helpers, so that the names in them can mean other things.

The user's own functions and modules are never changed, because other backends need them as they
are. The copies also hold today's value of each global, whatever the user changes later.
"""

import builtins
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import CellType, FunctionType, ModuleType
from typing import Any

import numpy as np

from kernelmatch.core.arrays import NUMERIC_KINDS, Array
from kernelmatch.core.function_uses import code_uses


class FunctionCopier:
    """Copies a user's function, with the functions, modules and arrays that it refers to.

    The copy is `function`. A subclass overrides the `convert_` methods to change what it holds.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._package = package_name(function)
        self._copies: dict[int, Any] = {}
        self._followed_modules: set[tuple[int, tuple[str, ...]]] = set()
        self._builtins = dict(vars(builtins))
        self.files: set[str] = set()
        """The files that the copied functions came from."""
        self.function: Callable[..., Any] = self._copy_value(function, ())

    def convert_function(self, function: FunctionType) -> Any:
        """Return what takes the place of a user's function, given its copy."""
        return function

    def convert_array(self, value: Array) -> Any:
        """Return a copy, because a compiler may read it only after the user has changed it."""
        return value.copy(order="K")

    def convert_other(self, value: Any) -> Any:
        """Return what takes the place of any other value, such as a library's module."""
        return value

    def _copy_value(self, value: Any, names: tuple[str, ...]) -> Any:
        """`names` are all of the attributes that the code which holds the value could look up."""
        if isinstance(value, FunctionType) and self._is_user_code(
            value, value.__code__.co_filename
        ):
            return self._copy_function(value, self.convert_function, id(value))
        if isinstance(value, ModuleType) and self._is_user_code(value, vars(value).get("__file__")):
            return self._copy_module(value, names)
        if type(value) is np.ndarray and value.dtype.kind in NUMERIC_KINDS:
            if id(value) not in self._copies:
                self._copies[id(value)] = self.convert_array(value)
            return self._copies[id(value)]
        if type(value) in (tuple, list):
            return type(value)(self._copy_value(item, names) for item in value)
        if type(value) is dict:
            return {key: self._copy_value(item, names) for key, item in value.items()}
        if type(value) is partial:
            parts = value.func, value.args, value.keywords
            function, args, kwargs = self._copy_value(parts, names)
            return partial(function, *args, **kwargs)
        return self.convert_other(value)

    def _copy_function(
        self, function: FunctionType, convert: Callable[[FunctionType], Any], identity: int
    ) -> Any:
        """Return the converted copy, which is made only once for each `identity`."""
        if identity in self._copies:
            return self._copies[identity]
        code = function.__code__
        names = code_uses(code).names
        self.files.add(code.co_filename)
        namespace = {**function.__globals__, "__builtins__": self._builtins}
        cells = tuple(CellType() for _ in code.co_freevars)
        copy = FunctionType(code, namespace, function.__name__, None, cells)
        copy.__defaults__ = self._copy_value(function.__defaults__, names)
        copy.__kwdefaults__ = self._copy_value(function.__kwdefaults__, names)
        # It is recorded before its names are followed, since one of them may lead back to it.
        self._copies[identity] = convert(copy)
        for name in function.__globals__.keys() & names:
            namespace[name] = self._copy_value(function.__globals__[name], names)
        for cell, original in zip(cells, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # The cell is empty.
                cell.cell_contents = self._copy_value(original.cell_contents, names)
        return self._copies[identity]

    def _copy_module(self, module: ModuleType, names: tuple[str, ...]) -> ModuleType:
        copy: ModuleType = self._copies.setdefault(id(module), ModuleType(module.__name__))
        if (id(module), names) not in self._followed_modules:  # Modules may import one another.
            self._followed_modules.add((id(module), names))
            for name in vars(module).keys() & names:
                setattr(copy, name, self._copy_value(getattr(module, name), names))
        return copy

    def _is_user_code(self, value: object, file: str | None) -> bool:
        """Return whether a function or module is the user's, and not an installed library's."""
        package = package_name(value)
        if package == "numpy" or not file:
            return False
        is_installed = not {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts)
        return package == self._package or not (is_installed or package in sys.stdlib_module_names)


def package_name(value: object) -> str:
    """Return the top-level package of a module, or of the module that defines a value."""
    name = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "")
    return str(name).partition(".")[0]
