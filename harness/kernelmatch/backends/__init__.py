"""One lazily imported module for each library, behind `Backend`."""

from __future__ import annotations

from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING

from kernelmatch.base.errors import KernelmatchError, UnavailableError
from kernelmatch.model.names import BACKENDS, suggest

if TYPE_CHECKING:
    from kernelmatch.backends.base import Backend

_CLASSES = {
    "numpy": ("host_base", "NumpyBackend"),
    "numba-cpu": ("host_base", "NumbaCpuBackend"),
    "opencv": ("host_base", "OpenCVBackend"),
    "pycuda": ("pycuda_backend", "PyCudaBackend"),
    "pyopencl": ("pyopencl_backend", "OpenCLBackend"),
    "cupy": ("cupy_backend", "CuPyBackend"),
    "numba-cuda": ("numba_cuda_backend", "NumbaCudaBackend"),
}


def open_backend(name: str, device: str | None = None) -> Backend:
    """The backend on the chosen device, opened once a process. Raises UnavailableError."""
    if name not in BACKENDS:
        raise KernelmatchError(f"there is no backend {name!r}; {suggest(name, BACKENDS)}")
    return _open(name, device)


@cache
def _open(name: str, device: str | None) -> Backend:
    from kernelmatch.backends.diagnosis import explain_failure, require_prerequisites

    require_prerequisites(name)
    module, class_name = _CLASSES[name]
    try:
        backend: Backend = getattr(import_module(f"{__name__}.{module}"), class_name)(device)
    except UnavailableError:
        raise
    except Exception as error:
        raise explain_failure(name, f"{type(error).__name__}: {error}") from error
    return backend
