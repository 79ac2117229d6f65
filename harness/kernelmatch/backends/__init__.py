"""One file for each library, which loads that library only when it is opened."""

import sys
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache
from importlib import import_module
from typing import Any

from kernelmatch.backends.abilities.interop import library_of
from kernelmatch.backends.base import Backend
from kernelmatch.core.errors import UnavailableError
from kernelmatch.core.libraries import BACKENDS
from kernelmatch.core.text import require_among


@cache
def backend_class(name: str) -> type[Backend]:
    require_among("backend", [name], BACKENDS)
    module = import_module(f"{__name__}.{name.replace('-', '_')}_backend")
    found = (each for each in vars(module).values() if isinstance(each, type))
    return next(each for each in found if issubclass(each, Backend) and each.name == name)


def open_backend(name: str, device: str | None = None) -> Backend:
    """The backend on the chosen device, opened once a process. Raises UnavailableError."""
    return _open(backend_class(name), device)


@cache
def _open(kind: type[Backend], device: str | None) -> Backend:
    kind.require_prerequisites()
    try:
        return kind(device)
    except UnavailableError:
        raise
    except Exception as error:
        raise kind.explain_error(f"{type(error).__name__}: {error}") from error


def cold_cache_environment(new_folder: Callable[[], object]) -> dict[str, str]:
    """The environment in which every compiler's disk cache is empty."""
    caches = {
        k: v for name in BACKENDS for k, v in backend_class(name).cold_cache_variables.items()
    }
    return {name: value or str(new_folder()) for name, value in caches.items()}


def library_variable_prefixes() -> tuple[str, ...]:
    return "CUPY_", "JAX_", "NUMBA_", "NVCC_", "POCL_", "PYCUDA_", "PYOPENCL_", "XLA_"


def backend_class_of(array: object) -> type[Backend] | None:
    return backend_class(name) if (name := library_of(array)) in BACKENDS else None


def to_library_of(like: Any, result: Any) -> Any:
    home = {"torch": "torch", "jax": "jax.numpy"}.get(library_of(like))
    if not (home and library_of(like) != library_of(result) and hasattr(result, "__dlpack__")):
        return result
    with sys.modules["jax"].enable_x64(True) if home == "jax.numpy" else nullcontext():
        return sys.modules[home].from_dlpack(result)
