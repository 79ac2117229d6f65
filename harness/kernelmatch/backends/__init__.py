"""Backends: one module or package for each library, behind the interface in base.py.

A backend imports its library only when it is opened, so all of them load on any machine.
"""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

from kernelmatch.backends.abilities.interop import library_of
from kernelmatch.backends.base import Backend, DeviceArray
from kernelmatch.core.errors import UnavailableError
from kernelmatch.core.libraries import BACKENDS
from kernelmatch.core.text import require_among


@cache
def backend_class(name: str) -> type[Backend]:
    """Return the class of the backend with this name, without importing its library."""
    require_among("backend", [name], BACKENDS)
    module = import_module(f"{__name__}.{name.replace('-', '_')}_backend")
    classes = (value for value in vars(module).values() if isinstance(value, type))
    return next(cls for cls in classes if issubclass(cls, Backend) and cls.name == name)


def open_backend(name: str, device: str | None = None) -> Backend:
    """Return the backend on the chosen device, opening it only once in a process.

    Raise UnavailableError, with the cause and its fix, if it cannot be opened.
    """
    return _open(backend_class(name), device)


@cache
def _open(cls: type[Backend], device: str | None) -> Backend:
    cls.diagnosis.require_prerequisites()
    try:
        return cls(device)
    except UnavailableError:
        raise
    except Exception as error:
        raise cls.diagnosis.explain_error(f"{type(error).__name__}: {error}") from error


def cold_cache_environment(new_folder: Callable[[], object]) -> dict[str, str]:
    """Return the environment variables under which every compiler's disk cache is empty."""
    variables: dict[str, str | None] = {}
    for name in BACKENDS:
        variables |= backend_class(name).cold_cache_variables
    return {variable: value or str(new_folder()) for variable, value in variables.items()}


@cache
def library_variable_prefixes() -> tuple[str, ...]:
    """Return the prefixes of the environment variables that can change a library's results."""
    return tuple(prefix for name in BACKENDS for prefix in backend_class(name).variable_prefixes)


def backend_class_of(array: object) -> type[Backend] | None:
    """Return the backend that is named after the array's library, if there is one."""
    library = library_of(array)
    return backend_class(library) if library in BACKENDS else None


def to_library_of(example: Any, result: DeviceArray) -> Any:
    """Return `result` as an array of the library that `example` is from, where that is offered."""
    cls = backend_class_of(example)
    if cls and library_of(result) != cls.name and hasattr(result, "__dlpack__"):
        return cls.interop_class.from_other_library(result)
    return result
