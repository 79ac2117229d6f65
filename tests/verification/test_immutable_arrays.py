"""JAX's kernels return what they update, and are verified and timed like any others."""

import numpy as np
import pytest
from backend_names import opened
from numpy.testing import assert_allclose
from sample_plugins import shapes
from verifying import sample_each_scope, verify_with_parameters

import kernelmatch as km
from kernelmatch.core.scopes import JOB, SCOPES
from kernelmatch.measuring.samplers import SAMPLERS
from kernelmatch.verification.buffers import CompiledKernel
from kernelmatch.verification.guarded_buffers import GuardedBuffers
from kernelmatch.verification.probes import probes_for
from kernelmatch.verification.verifier import WrongResultError

FAULTS = {
    "both/one": "returned 1 result.*the reference returns 2",
    "add_to/returns_nothing": "returned 0 results.*cannot be written to, so it must return y",
    "add_to/unchanged": "left y unchanged.*Return its new values",
    "add_to/ignores_gain": "ignores gain",
    "add_and_tell/forgets_y": "returned 1 result.*must return out, y",
    "add_and_tell/swapped": "wrong values",
    "triple/doubles": "returned the wrong dtype.*float64.*float32",
    "triple/on_the_host": "returned something other than an array.*ndarray",
    "triple/cached": "a result cached from an earlier call",
    "same/its_input": "returned a view of an input",
}
RIGHT = [*(f"{operation}/right" for operation in shapes.jax_kernels(None)), "add_to/donates"]


@pytest.fixture
def backend():
    return opened("jax")


def operation_and_kernel(case, returns=True):
    operation, name = case.split("/")
    kernel = shapes.jax_kernels(pytest.importorskip("jax"))[operation][name]
    return getattr(shapes, operation), CompiledKernel(kernel, returns)


@pytest.mark.parametrize("case", FAULTS)
def test_a_fault_is_named(backend, case):
    with pytest.raises(WrongResultError, match=FAULTS[case]):
        verify_with_parameters(backend, *operation_and_kernel(case))


def test_a_kernel_that_takes_out_is_told_what_to_do(backend):
    with pytest.raises(km.KernelmatchError, match=r"cannot be written to.*returns=True"):
        verify_with_parameters(backend, *operation_and_kernel("triple/fills_out", returns=False))


@pytest.mark.slow
@pytest.mark.parametrize("case", RIGHT)
def test_a_right_kernel_passes_and_stays_right_in_every_scope(backend, case):
    operation, kernel = operation_and_kernel(case)
    notes, probes = verify_with_parameters(backend, operation, kernel)
    assert notes == []
    samples = list(sample_each_scope(backend, probes, kernel))
    assert len(samples) == len(SAMPLERS) and min(samples) > 0


@pytest.mark.slow
def test_a_kernel_that_updates_and_returns_is_timed_from_its_first_call_on(backend):
    scopes = [scope for scope in SCOPES if scope != JOB]
    options = {"scopes": scopes, "sizes": 4097, "preset": "sweep"}
    run = km.run(plugins=shapes.__file__, implementations="add_and_tell/jax/right", **options)
    (case,) = run.cases
    assert (case.reason, set(case.timings)) == ("", set(scopes))
    assert ("includes_host_time" in case.timings["kernel"].flags) == backend.device.is_gpu


def test_apply_gives_the_outputs_and_the_updates(backend):
    y, x = shapes.lines(48, np.random.default_rng(1))
    choice = {"backend": "jax", "implementation": "right"}
    before, after = km.apply("add_and_tell", y, x, plugins=shapes.__file__, **choice)
    assert_allclose([before, after], [y, y + x], rtol=1e-6)


@pytest.mark.parametrize("scope", ["kernel", "resident"])
def test_a_sample_ends_with_the_work_and_no_cache_can_know_its_input(backend, scope):
    import jax

    seen = []

    @jax.jit
    def slow(x):
        return jax.lax.fori_loop(0, 2000, lambda _, values: jax.numpy.sin(values), x)

    buffers = GuardedBuffers(backend, probes_for(shapes.triple).ordinary)
    call = buffers.bind_problem(
        CompiledKernel(lambda x: (seen.append(x), slow(x))[1], returns=True)
    )
    sampler = SAMPLERS[scope](buffers, call)
    for _ in range(2):
        sampler()
        assert buffers.returned.is_ready()
    assert seen[-1] is not seen[-2]
