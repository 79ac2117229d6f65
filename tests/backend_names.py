import os

import pytest

from kernelmatch.backends import backend_class, open_backend
from kernelmatch.backends.cuda_base import CudaBackend
from kernelmatch.base.errors import UnavailableError
from kernelmatch.model.libraries import BACKENDS

HOST_BACKENDS = tuple(name for name, each in BACKENDS.items() if each.is_host)
CUDA_BACKENDS = tuple(name for name in BACKENDS if issubclass(backend_class(name), CudaBackend))
OPTIONAL_BACKENDS = ("torch", "jax")
"""They have no built-in implementations, and only CI installs them."""
BUILT_IN_BACKENDS = tuple(name for name in BACKENDS if name not in OPTIONAL_BACKENDS)


def opened(name):
    """Skip without it, except where CI installs it."""
    try:
        backend = open_backend(name)
    except UnavailableError as error:
        if name in OPTIONAL_BACKENDS and os.environ.get("CI"):
            pytest.fail(f"{name}: {error.cause}, and CI must not skip this", pytrace=False)
        pytest.skip(f"{name}: {error.cause}")
    backend.activate()
    return backend


def built(implementation, backend):
    """Its kernel, with the code that Numba has compiled for it in any test so far."""
    code = backend.code_cache()
    return code.around(code.around(implementation)(backend.device))
