"""Finds and builds the built-in implementations for the tests in this folder."""

import pytest
from backend_names import built

from kernelmatch.core.ids import ImplementationId
from kernelmatch.verification.guarded_buffers import GuardedBuffers
from kernelmatch.verification.verifier import Verifier

on_gpu_libraries = pytest.mark.parametrize(
    "backend", ["pycuda", "pyopencl", "cupy", "numba-cuda"], indirect=True
)


def kernels_on(catalog, operation, backend, names=None):
    """Return the backend's kernels by name, or only those in `names`. Skip if there are none."""
    kernels = {
        implementation.name: built(implementation, backend)
        for implementation in catalog.implementations_of(operation)
        if implementation.backend == backend.name and (not names or implementation.name in names)
    }
    if not kernels:
        pytest.skip(f"{backend.name} has no such implementation of {operation}")
    return kernels


def tuned_implementation(catalog, operation, backend):
    return catalog.implementation(ImplementationId(operation, backend.name, "tuned"))


def assert_right(backend, kernel, problem):
    Verifier(backend, kernel).check(GuardedBuffers(backend, problem))
