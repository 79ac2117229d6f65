"""Kernels may have several outputs, update inputs, return results or numbers, or take no array."""

from functools import cache

import numpy as np
import pytest
from backend_names import opened
from numpy.testing import assert_allclose
from sample_plugins import shapes
from verifying import sample_each_scope, verify_with_parameters

import kernelmatch as km
from kernelmatch.core.scopes import FIRST_CALL, JOB, RESIDENT, SCOPES
from kernelmatch.measuring.samplers import SAMPLERS
from kernelmatch.verification.buffers import CompiledKernel
from kernelmatch.verification.guarded_buffers import GuardedBuffers
from kernelmatch.verification.problem import solve
from kernelmatch.verification.verifier import WrongResultError

HIDDEN_WORK = "work left on another stream or thread|right on some calls"
FAULTS = {
    "both/second_wrong": "wrong values, on a probe of size 4099: in out1, 4099 of 4099",
    "both/second_short": "output left unwritten in the tail.*in out1, 1 of 4099",
    "both/second_overruns": "wrote past the end of output out1",
    "both/second_cached": "a result cached from an earlier call.*in out1",
    "both/returns_one": "returned 1 result.*the reference returns 2",
    "add_to/rebinds": "left y unchanged",
    "add_to/overruns": "wrote past the end of input y",
    "add_to/changes_x": "changed input x.*only to the inputs that the reference `updates`",
    "add_to/cached": "wrong values|cached",
    "add_to/ignores_gain": "ignores gain, on a probe of size 4099 with gain=1.5",
    "add_to/aside": HIDDEN_WORK,
    "add_and_tell/forgets_y": "left y unchanged",
    "triple/forgets_to_declare": "returned its result and left `out` unwritten.*returns=True",
    "triple/returns_short": "1 of 4099 elements; worst at .4098.",
    "triple/returns_longer": r"returned the wrong shape.*\(4100,\).*\(4099,\)",
    "triple/returns_doubles": "returned the wrong dtype.*float64.*float32",
    "triple/returns_reused": "returned the same memory as its last call",
    "triple/returns_cached": "a result cached from an earlier call",
    "triple/returns_lazily": "returned something other than an array.*generator",
    "triple/returns_aside": f"{HIDDEN_WORK}|wrong values",
    "same/returns_its_input": "returned a view of an input",
    "first/returns_another": "one wrong element",
    "multiples/returns_swapped": "one wrong element.*in out0",
    "ramp/ignores_step": "ignores step",
}
ALL = [f"{op}/{name}" for op, kernels in shapes.kernels(None).items() for name in kernels]
RIGHT = [case for case in ALL if case not in FAULTS]
SCOPES_WITHOUT_FILES = [scope for scope in SCOPES if scope != JOB]


@cache
def library_of(backend):
    if not backend.has_mutable_arrays:
        pytest.skip("its arrays cannot be written to, so test_immutable_arrays.py has its kernels")
    if backend.name not in shapes.LIBRARIES:
        pytest.skip("its arrays are NumPy's")
    return shapes.LIBRARIES[backend.name](backend.device)


def operation_and_kernel(backend, case):
    operation, name = case.split("/")
    kernel = shapes.kernels(library_of(backend))[operation][name]
    return getattr(shapes, operation), CompiledKernel(kernel, name.startswith("returns"))


def timed_scope_count(backend, scopes):
    """A backend that works in host memory has no upload and no download."""
    return len(scopes) - 2 if backend.shares_host_memory else len(scopes)


@pytest.mark.parametrize("case", RIGHT)
def test_a_right_kernel_passes_and_stays_right_in_every_scope(backend, case):
    operation, kernel = operation_and_kernel(backend, case)
    notes, probes = verify_with_parameters(backend, operation, kernel)
    assert notes == []
    samples = list(sample_each_scope(backend, probes, kernel))
    assert len(samples) == timed_scope_count(backend, SAMPLERS) and min(samples) > 0


@pytest.mark.parametrize("case", [case for case in FAULTS if not case.endswith("aside")])
def test_a_fault_is_named(backend, case):
    with pytest.raises(WrongResultError, match=FAULTS[case]):
        verify_with_parameters(backend, *operation_and_kernel(backend, case))


@pytest.mark.parametrize("case", [case for case in FAULTS if case.endswith("aside")])
def test_work_on_another_stream_or_thread_is_named(backend, case, real_waits):
    with pytest.raises(WrongResultError, match=FAULTS[case]):
        verify_with_parameters(backend, *operation_and_kernel(backend, case))


@pytest.mark.slow
def test_a_run_times_each_shape_in_every_scope(backend):
    library_of(backend)
    if backend.name != "numpy" and not backend.device.is_gpu:
        pytest.skip("on a CPU, its kernels are sampled in this process, and one of them in a run")
    names = [case.replace("/", f"/{backend.name}/") for case in RIGHT]
    options = {"implementations": names, "scopes": [*SAMPLERS], "sizes": 4097, "preset": "sweep"}
    run = km.run(plugins=shapes.__file__, **options)
    cases = {f"{case.operation}/{case.implementation}": case for case in run.cases}
    declined = cases.pop("triple/only_multiples_of_16")
    assert (declined.status, declined.timings) == ("unavailable", {})
    assert declined.reason == "unsupported: needs a multiple of 16" and run.ok
    outcomes = {(case.reason, len(case.timings)) for case in cases.values()}
    assert outcomes == {("", timed_scope_count(backend, SAMPLERS))}


def test_the_last_timed_result_is_kept_for_the_verifier_to_poison():
    x, made = np.ones(5, np.float32), []
    buffers = GuardedBuffers(opened("numpy"), solve(shapes.triple, "ones", km.Inputs((x,))))
    call = buffers.bind_problem(
        CompiledKernel(lambda x: made.append(3 * x) or made[-1], returns=True)
    )
    SAMPLERS[RESIDENT](buffers, call)()
    assert buffers.returned is made[-1]


@pytest.mark.slow
def test_a_kernel_that_updates_and_returns_is_timed_from_its_first_call_on(backend):
    library_of(backend)
    name, scopes = f"add_and_tell/{backend.name}/returns", SCOPES_WITHOUT_FILES
    options = {"implementations": name, "scopes": scopes, "sizes": 4097, "preset": "sweep"}
    (case,) = km.run(plugins=shapes.__file__, **options).cases
    assert case.reason == "" and FIRST_CALL in case.timings
    assert len(case.timings) == timed_scope_count(backend, scopes)


@pytest.mark.parametrize("case", RIGHT)
def test_apply_gives_the_references_results_and_spares_the_callers_arrays(backend, case):
    library_of(backend)
    name, implementation = case.split("/")
    operation, rng = getattr(shapes, name), np.random.default_rng(1)
    given = [shapes.line(48, rng) for _ in operation.input_names]
    copies = [array.copy() for array in given]
    size = {} if given else {"n": 48}
    choice = {"backend": backend.name, "implementation": implementation}
    got = km.apply(name, *given, plugins=shapes.__file__, **choice, **size)
    assert all(map(np.array_equal, given, copies))
    returned = operation(*copies, **size)
    updated = copies[: len(operation.updates)]
    wanted = returned
    if updated:
        wanted = updated[0] if returned is None else (returned, *updated)
    assert_allclose(got, wanted, rtol=1e-6, atol=1e-6)
    assert isinstance(got, tuple) == (name in ("both", "add_and_tell"))
