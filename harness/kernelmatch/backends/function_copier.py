"""Copying a function and its helpers, so that the names in them mean another library's things.

The user's own functions and modules are never changed: the other routes need them as they are.
"""

import builtins
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial, reduce
from pathlib import Path
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from kernelmatch.core.arrays import NUMERIC_KINDS, Array

_NO_ARITHMETIC = frozenset({"errstate", "seterr", "geterr", "dtype", "finfo", "iinfo"})
"""These stay NumPy's. Whatever else a library lacks is an error, since NumPy runs on the host."""
_PARTS_OF_NUMPY = ("numpy", "numpy.linalg", "numpy.fft", "numpy.random", "numpy.lib.stride_tricks")


class FunctionCopier:
    """Copies the user's functions. A subclass says what becomes of them, and of other values."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._package = _package_of(function)
        self._copies: dict[int, Any] = {}
        self._arrays: dict[int, Any] = {}
        self._followed: set[tuple[int, tuple[str, ...]]] = set()
        self._builtins = dict(vars(builtins))
        self.files: set[str] = set()
        """Those that the copied functions came from."""
        self.function: Callable[..., Any] = self._rebound(function, ())

    def convert_function(self, function: FunctionType) -> Any:
        return function

    def convert_array(self, value: Array) -> Any:
        """A copy, because a compiler may read it only after the user has changed the original."""
        return value.copy(order="K")

    def convert_other(self, value: Any) -> Any:
        return value

    def _rebound(self, value: Any, names: tuple[str, ...]) -> Any:
        """`names` are all that the code which holds the value could look up in it."""
        if isinstance(value, FunctionType) and self._is_users(value, value.__code__.co_filename):
            return self._copies[id(value)] if id(value) in self._copies else self._copy(value)
        if isinstance(value, ModuleType) and self._is_users(value, vars(value).get("__file__")):
            return self._copy_module(value, names)
        if type(value) is np.ndarray and value.dtype.kind in NUMERIC_KINDS:
            if id(value) not in self._arrays:
                self._arrays[id(value)] = self.convert_array(value)
            return self._arrays[id(value)]
        if type(value) in (tuple, list):
            return type(value)(self._rebound(each, names) for each in value)
        if type(value) is dict:
            return {key: self._rebound(each, names) for key, each in value.items()}
        if type(value) is partial:
            function, given, named = self._rebound((value.func, value.args, value.keywords), names)
            return partial(function, *given, **named)
        return self.convert_other(value)

    def _copy(self, function: FunctionType) -> Any:
        code, names = function.__code__, tuple(_names_in(function.__code__))
        self.files.add(code.co_filename)
        scope = {**function.__globals__, "__builtins__": self._builtins}
        cells = tuple(CellType() for _ in code.co_freevars)
        copy = FunctionType(code, scope, function.__name__, None, cells)
        copy.__defaults__ = self._rebound(function.__defaults__, names)
        copy.__kwdefaults__ = self._rebound(function.__kwdefaults__, names)
        # Before its names are followed, since one of them may lead back to it.
        self._copies[id(function)] = self.convert_function(copy)
        for name in function.__globals__.keys() & names:
            scope[name] = self._rebound(scope[name], names)
        for cell, original in zip(cells, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # The cell is empty.
                cell.cell_contents = self._rebound(original.cell_contents, names)
        return self._copies[id(function)]

    def _copy_module(self, module: ModuleType, names: tuple[str, ...]) -> ModuleType:
        copy: ModuleType = self._copies.setdefault(id(module), ModuleType(module.__name__))
        if (id(module), names) not in self._followed:  # Modules may import one another.
            self._followed.add((id(module), names))
            for name in vars(module).keys() & names:
                setattr(copy, name, self._rebound(getattr(module, name), names))
        return copy

    def _is_users(self, value: object, file: str | None) -> bool:
        package = _package_of(value)
        if package == "numpy" or not file:
            return False
        is_installed = not {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts)
        return package == self._package or not (is_installed or package in sys.stdlib_module_names)


class NumpySwapper(FunctionCopier):
    """Puts a library that imitates NumPy in its place."""

    def __init__(
        self,
        function: Callable[..., Any],
        library: ModuleType,
        to_device: Callable[[Any], Any],
        adapt: Callable[[Any], Any] = lambda found: found,
    ) -> None:
        self._numpy, self._to_device = _Imitation("numpy", library, adapt), to_device
        super().__init__(function)
        self._builtins["__import__"] = self._import

    def convert_array(self, value: Array) -> Any:
        return self._to_device(value)

    def convert_other(self, value: Any) -> Any:
        if not (path := _path_in_numpy(value)):
            return value
        try:
            return reduce(getattr, path.split(".")[1:], self._numpy)
        except AttributeError as error:
            return _Missing(str(error))

    def _import(self, name: str, *arguments: Any, **named: Any) -> Any:
        """For an import inside a function."""
        module = builtins.__import__(name, *arguments, **named)
        return self._rebound(module, tuple(each for each in vars(module) if each[:2] != "__"))


class _Imitation:
    """One of NumPy's modules, as another library has it."""

    def __init__(self, name: str, module: ModuleType, adapt: Callable[[Any], Any]) -> None:
        self.__name, self.__module, self.__adapt = name, module, adapt

    def __getattr__(self, name: str) -> Any:
        path = f"{self.__name}.{name}"
        if name in _NO_ARITHMETIC:
            found = getattr(np, name)
        elif not hasattr(self.__module, name):
            raise AttributeError(f"{path} is not in {self.__module.__name__}")
        elif isinstance(found := getattr(self.__module, name), ModuleType):
            found = _Imitation(path, found, self.__adapt)
        else:
            found = self.__adapt(found)
        setattr(self, name, found)
        return found


class _Missing:
    """Raises where it is used, so that the error has the user's line."""

    def __init__(self, message: str) -> None:
        self._message = message

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        raise AttributeError(self._message)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(self._message)


def _path_in_numpy(value: object) -> str:
    """Such as "numpy.linalg.norm"; empty for what is not NumPy's own."""
    if isinstance(value, ModuleType):
        return value.__name__ if _package_of(value) == "numpy" else ""
    if callable(value) or _package_of(value) == "numpy":
        for part in _PARTS_OF_NUMPY:
            for name, each in vars(sys.modules.get(part, np)).items():
                if each is value and not name.startswith("_"):
                    return f"{part}.{name}"
    is_numpys = callable(value) and _package_of(value) == "numpy"
    return f"{value.__module__}.{getattr(value, '__name__', 'vectorize')}" if is_numpys else ""


def _package_of(value: object) -> str:
    name = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "")
    return str(name).partition(".")[0]


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield from _names_in(each)
