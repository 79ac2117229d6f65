"""JAX's kernels, which return what they update, under the one verifier and on an honest clock."""

import numpy as np
import pytest
from backend_names import opened
from numpy.testing import assert_allclose
from sample_plugins import shapes

import kernelmatch as km
from kernelmatch.core.scopes import FIRST_CALL, JOB, SCOPES
from kernelmatch.measuring.samplers import SAMPLERS
from kernelmatch.verification.buffers import CompiledKernel
from kernelmatch.verification.guarded_buffers import GuardedBuffers
from kernelmatch.verification.probes import probes_for
from kernelmatch.verification.verifier import Verifier, WrongResultError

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


def verify(backend, case, returns=True):
    operation, name = case.split("/")
    kernel = shapes.jax_kernels(pytest.importorskip("jax"))[operation][name]
    verifier = Verifier(backend, CompiledKernel(kernel, returns))
    return verifier.verify_parameters(
        verifier.verify_probes(probes_for(getattr(shapes, operation)))
    )


@pytest.mark.parametrize("case", FAULTS)
def test_a_fault_is_named(backend, case):
    with pytest.raises(WrongResultError, match=FAULTS[case]):
        verify(backend, case)


def test_a_kernel_that_takes_out_is_told_what_to_do(backend):
    with pytest.raises(km.KernelmatchError, match=r"cannot be written to.*returns=True"):
        verify(backend, "triple/fills_out", returns=False)


def test_each_shape_is_verified_and_timed_in_every_scope(backend):
    names = [each.replace("/", "/jax/") for each in RIGHT]
    scopes = [each for each in SCOPES if each not in (FIRST_CALL, JOB)]
    options = {"implementations": names, "scopes": scopes, "sizes": 4097, "preset": "sweep"}
    run = km.run(plugins=shapes.__file__, **options)
    assert [(case.reason, len(case.timings)) for case in run.cases] == [("", 8)] * len(RIGHT)
    flagged = {"includes_host_time" in case.timings["kernel"].flags for case in run.cases}
    assert flagged == {backend.device.is_gpu}


def test_a_first_call_may_update_and_return(backend):
    name = "add_and_tell/jax/right"
    run = km.run(plugins=shapes.__file__, implementations=name, scopes=FIRST_CALL)
    assert [(case.reason, *case.timings) for case in run.cases] == [("", FIRST_CALL)]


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
        return jax.lax.fori_loop(0, 2000, lambda _, each: jax.numpy.sin(each), x)

    rig = GuardedBuffers(backend, probes_for(shapes.triple).ordinary)
    call = rig.bind_problem(CompiledKernel(lambda x: (seen.append(x), slow(x))[1], returns=True))
    sampler = SAMPLERS[scope](rig, call)
    for _ in range(2):
        sampler()
        assert rig.returned.is_ready()
    assert seen[-1] is not seen[-2]
