"""Serves a library's imitation of SciPy, such as `cupyx.scipy`, where a function names SciPy."""

import sys
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np

from kernelmatch.backends.abilities.numpy_compiler import RefusedError
from kernelmatch.backends.function_copier import package_name

_MAX_HOST_ELEMENTS = 256
"""SciPy itself may compute a constant of this size, such as a window or a structuring element."""


class ScipySwapper:
    """Finds the counterparts of SciPy's modules and functions in the package that imitates it."""

    def __init__(
        self, package: str, to_device: Callable[[Any], Any], wrap_member: Callable[[Any], Any]
    ) -> None:
        self._package, self._to_device, self._wrap_member = package, to_device, wrap_member

    def swap(self, value: Any) -> Any:
        """Return the counterpart of a value, or the value itself if it is not SciPy's."""
        if isinstance(value, ModuleType):
            return _SwappedScipyModule(value, self) if package_name(value) == "scipy" else value
        # A ufunc may not say which module it is from.
        if callable(value) and (package_name(value) == "scipy" or isinstance(value, np.ufunc)):
            parts, name = str(getattr(value, "__module__", "")).split("."), _name_of(value)
            modules = (".".join(parts[:length]) for length in range(2, len(parts) + 1))
            for module in (*modules, "scipy.special"):
                if (
                    module.startswith("scipy.")
                    and vars(sys.modules.get(module, sys)).get(name) is value
                ):
                    return self.member(sys.modules[module], name)
        return value

    def member(self, module: ModuleType, name: str) -> Any:
        original = getattr(module, name)
        if isinstance(original, ModuleType) or not callable(original):
            return self.swap(original)
        imitation = module.__name__.replace("scipy", self._package, 1)
        try:
            return self._wrap_member(getattr(import_module(imitation), name))
        except (ModuleNotFoundError, AttributeError):
            message = f"{module.__name__}.{name} is not in {self._package}"
        except ImportError as error:  # It may need a library that is missing, such as cuBLAS.
            cause = str(error).partition("\n")[0]
            message = f"{imitation} cannot be imported ({cause})"
        is_function = not isinstance(original, type) and not hasattr(original, "rvs")
        return self._for_constants(original, message) if is_function else original

    def _for_constants(self, function: Callable[..., Any], message: str) -> Callable[..., Any]:
        """Return SciPy's own function, which refuses any call that is more than a constant."""

        def moved(result: Any) -> Any:
            if type(result) in (tuple, list):
                return type(result)(map(moved, result))
            if isinstance(result, np.ndarray) and result.size > _MAX_HOST_ELEMENTS:
                raise RefusedError(f"{message}, so it would run on the host")
            return self._to_device(result) if isinstance(result, np.ndarray) else result

        def call(*args: Any, **kwargs: Any) -> Any:
            if any(getattr(value, "ndim", 0) for value in (*args, *kwargs.values())):
                raise RefusedError(message)
            return moved(function(*args, **kwargs))

        return call


class _SwappedScipyModule:
    """Stands for one of SciPy's modules."""

    def __init__(self, module: ModuleType, swapper: ScipySwapper) -> None:
        self.__module, self.__swapper = module, swapper

    def __getattr__(self, name: str) -> Any:
        setattr(self, name, member := self.__swapper.member(self.__module, name))
        return member


def _name_of(function: Any) -> str:
    return str(getattr(function, "__name__", ""))
