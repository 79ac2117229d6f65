"""The tuned kernels are right in the other configurations that they declare."""

from dataclasses import replace
from itertools import product

import pytest
from backend_names import opened
from kernel_catalog import last_configuration, shipped_catalog

import kernelmatch as km
from kernelmatch.verification.verifier import verify_probes

TUNED = {
    str(name): implementation
    for name, implementation in shipped_catalog().implementations.items()
    if implementation.name == "tuned"
    and implementation.backend in ("pycuda", "pyopencl", "cupy", "numba-cuda")
}
WITH_SPACES = [name for name, tuned in TUNED.items() if tuned.space]


@pytest.mark.slow
@pytest.mark.parametrize("name", WITH_SPACES)
def test_configurations_are_right(name):
    """A GPU tries all of them. OpenCL compiles slowly for a CPU, which tries only the last."""
    tuned = TUNED[name]
    backend, operation = opened(tuned.backend), shipped_catalog().operation(tuned.operation)
    if not backend.device.is_gpu:
        verify_probes(backend, operation, last_configuration(tuned)(backend.device))
        return
    for values in product(*tuned.space.values()):
        configured = replace(tuned, configuration=dict(zip(tuned.space, values, strict=True)))
        try:
            kernel = configured(backend.device)
        except km.Unsupported:
            assert configured.configuration != tuned.configuration
        else:
            verify_probes(backend, operation, kernel)


def test_only_the_default_block_shrinks_to_fit():
    device = km.Device("small", True, 1, max_threads_per_block=64)
    assert device.block_size(256, default=256) == 64
    assert device.block_size(32, default=256) == 32
    with pytest.raises(km.Unsupported, match="small allows 64 threads"):
        device.block_size(128, default=256)


@pytest.mark.parametrize("operation", ["histogram2d", "most_saturated"])
def test_the_largest_defaults_are_right_on_a_small_device(operation):
    backend = opened("pyopencl")
    small = replace(backend.device, max_threads_per_block=8, shared_memory=32 << 10)
    verify_probes(
        backend, shipped_catalog().operation(operation), TUNED[f"{operation}/pyopencl/tuned"](small)
    )
