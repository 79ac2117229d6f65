"""Builds a CUDA implementation against the fakes and calls it, with no GPU."""

from functools import cache
from importlib import import_module

import numpy as np
import pytest
from kernel_catalog import skip_unless

try:
    from cuda_compilers import H100, SMALL_CARD, KernelError, Session, nvrtc_ptx

    nvrtc_ptx("", (), H100.architecture)
    FAKES = {
        backend: import_module(f"fake_{backend.replace('-', '_')}")
        for backend in ("pycuda", "cupy", "numba-cuda")
    }
except (ImportError, RuntimeError) as error:
    skip_unless(False, f"compiling CUDA kernels needs the cuda12 or cuda13 extra ({error})")

from kernelmatch.verification.probes import probes_for

__all__ = ["FAKES", "H100", "SMALL_CARD", "KernelError", "dry_run"]


@cache
def _problems(operation):
    probes = probes_for(operation)
    return probes.ordinary, *probes.awkward_shapes, *probes.edge_cases


def dry_run(operation, implementation, card):
    """Return a Session with what was compiled and launched, or raise KernelError."""
    fake, session, problems = FAKES[implementation.backend], Session(card), _problems(operation)
    with pytest.MonkeyPatch.context() as patch, np.errstate(all="ignore"):
        fake.install(session, patch)
        kernel = implementation(card.device)
        for problem in problems:
            outputs = [np.zeros(spec.shape, spec.dtype) for spec in problem.signature.outputs]
            kernel(*map(fake.to_device, [*outputs, *problem.arrays]), **problem.parameters)
    return session
