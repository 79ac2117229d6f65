"""The backends by kind, and helpers that open one or build a kernel for it."""

import os
from functools import cache

import pytest

from kernelmatch.backends import backend_class, open_backend
from kernelmatch.backends.cuda.base import CudaBackend
from kernelmatch.backends.pyopencl_backend import UNKNOWN_CPU
from kernelmatch.core.errors import UnavailableError
from kernelmatch.core.libraries import BACKENDS

HOST_BACKENDS = tuple(name for name, library in BACKENDS.items() if library.is_host)
CUDA_BACKENDS = tuple(name for name in BACKENDS if issubclass(backend_class(name), CudaBackend))
OPTIONAL_BACKENDS = ("torch", "jax")
"""They have no built-in implementations, and only CI installs them."""
BUILT_IN_BACKENDS = tuple(name for name in BACKENDS if name not in OPTIONAL_BACKENDS)


def opened(name):
    """Return the backend. Skip the test if it is unavailable, except where CI installs it."""
    try:
        backend = open_backend(name)
        if name == "pyopencl" and not backend.device.is_gpu:
            _require_compiler(backend)
    except UnavailableError as error:
        if name in ("pyopencl", *OPTIONAL_BACKENDS) and os.environ.get("CI"):
            pytest.fail(f"{name}: {error}, and CI must not skip this", pytrace=False)
        pytest.skip(f"{name}: {error}")
    backend.activate()
    return backend


@cache
def _require_compiler(backend):
    """PoCL opens even on a CPU that it is too old for. Only that fault is a reason to skip."""
    try:
        backend.self_test()
    except UnavailableError as error:
        if error.cause == UNKNOWN_CPU.cause:
            raise
        pytest.fail(str(error))


def built(implementation, backend):
    """Return the kernel, which reuses whatever Numba has compiled for it in any test so far."""
    return backend.code_cache.wrap(implementation(backend.device))
