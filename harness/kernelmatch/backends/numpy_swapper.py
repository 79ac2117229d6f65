"""Copies a function so that, wherever it names NumPy, it gets a library that imitates NumPy."""

import builtins
import sys
from collections.abc import Callable
from functools import reduce
from types import MethodType, ModuleType
from typing import Any

import numpy as np

from kernelmatch.backends.function_copier import FunctionCopier, package_name
from kernelmatch.backends.scipy_swapper import ScipySwapper
from kernelmatch.core.arrays import Array
from kernelmatch.core.randomness.generators import constructor_name, generator_of, is_generator
from kernelmatch.core.structure import Flattener, is_container, rebuild

_STAYS_NUMPYS = frozenset({"errstate", "seterr", "geterr", "dtype", "finfo", "iinfo"})
"""These do no arithmetic. Anything else that a library lacks is an error, or it would run on the
host."""
_NUMPY_MODULES = ("numpy", "numpy.linalg", "numpy.fft", "numpy.lib.stride_tricks")


class NumpySwapper(FunctionCopier):
    """Copies a function with `library` in NumPy's place, and its global arrays on the device."""

    def __init__(
        self,
        function: Callable[..., Any],
        library: ModuleType,
        to_device: Callable[[Any], Any],
        wrap_member: Callable[[Any], Any] = lambda member: member,
        scipy_package: str = "scipy",
    ) -> None:
        """`wrap_member` is applied to each of the library's functions and constants."""
        self._scipy = ScipySwapper(scipy_package, to_device, wrap_member)
        self._numpy = _SwappedModule("numpy", library, wrap_member)
        self._to_device = to_device
        super().__init__(function)
        self._builtins["__import__"] = self._import

    def convert_array(self, value: Array) -> Any:
        return self._to_device(value)

    def convert_other(self, value: Any) -> Any:
        if is_generator(value) or generator_of(value) is not None or constructor_name(value):
            return NO_DRAWS
        path = _path_in_numpy(value)
        if not path:
            return self._with_arrays_on_device(self._scipy.swap(value))
        try:
            return reduce(getattr, path.split(".")[1:], self._numpy)
        except AttributeError as error:
            return _MissingMember(str(error))

    def _with_arrays_on_device(self, value: Any) -> Any:
        """Return a copy of an object that holds arrays, such as a global configuration."""
        if isinstance(value, type | MethodType) or not is_container(value):
            return value
        if id(value) not in self._copies:
            flattener = Flattener(lambda leaf: not is_container(leaf), lambda leaf: False)
            part, leaves = flattener.add(value, "value"), flattener.leaves
            swapped = {
                k: self._copy_value(v, ())
                for k, v in leaves.items()
                if type(v) is np.ndarray or is_generator(v)
            }
            nodes = tuple(flattener.nodes)
            self._copies[id(value)] = (
                rebuild(part, nodes, leaves | swapped, {}, {}) if swapped else value
            )
        return self._copies[id(value)]

    def _import(self, name: str, *args: Any, **kwargs: Any) -> Any:
        """Serve the import statements that are inside a function."""
        module = builtins.__import__(name, *args, **kwargs)
        members = tuple(member for member in vars(module) if not member.startswith("__"))
        return self._copy_value(module, members)


class _SwappedModule:
    """Stands for one of NumPy's modules, and serves the members of another library's module."""

    def __init__(self, path: str, module: ModuleType, wrap_member: Callable[[Any], Any]) -> None:
        self.__path, self.__module, self.__wrap_member = path, module, wrap_member

    def __getattr__(self, name: str) -> Any:
        path = f"{self.__path}.{name}"
        if name in _STAYS_NUMPYS:
            member = getattr(np, name)
        elif path == "numpy.random":
            member = NO_DRAWS
        elif not hasattr(self.__module, name):
            raise AttributeError(f"{path} is not in {self.__module.__name__}")
        elif isinstance(member := getattr(self.__module, name), ModuleType):
            member = _SwappedModule(path, member, self.__wrap_member)
        else:
            member = self.__wrap_member(member)
        setattr(self, name, member)
        return member


class _MissingMember:
    """Stands for what the library lacks. It raises when used, so the error has the user's line."""

    def __init__(self, message: str) -> None:
        self._message = message

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise AttributeError(self._message)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(self._message)


NO_DRAWS = _MissingMember("it draws random numbers, and this library would not repeat NumPy's")
"""This stands for any generator. A compiler would turn its numbers into constants."""


def _path_in_numpy(value: object) -> str:
    """Return a dotted name such as "numpy.linalg.norm", or "" if the value is not NumPy's own."""
    is_from_numpy = package_name(value) == "numpy"
    if isinstance(value, ModuleType):
        return value.__name__ if is_from_numpy else ""
    if callable(value) or is_from_numpy:
        for module in _NUMPY_MODULES:
            for name, member in vars(sys.modules.get(module, np)).items():
                if member is value and not name.startswith("_"):
                    return f"{module}.{name}"
    if callable(value) and is_from_numpy:
        return f"{value.__module__}.{getattr(value, '__name__', 'vectorize')}"
    return ""
