"""One file for each library, which loads that library only when it is opened."""

from collections.abc import Callable
from functools import cache
from importlib import import_module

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
