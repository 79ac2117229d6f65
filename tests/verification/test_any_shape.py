"""Several outputs, updates, returned results, scalars and no inputs, in every library present."""

from functools import cache

import numpy as np
import pytest
from backend_names import opened
from numpy.testing import assert_allclose
from sample_plugins import shapes

import kernelmatch as km
from kernelmatch.core.scopes import FIRST_CALL, JOB, RESIDENT, SCOPES
from kernelmatch.measuring.samplers import SAMPLERS
from kernelmatch.verification.buffers import CompiledKernel
from kernelmatch.verification.guarded_buffers import GuardedBuffers
from kernelmatch.verification.probes import probes_for
from kernelmatch.verification.problem import solve
from kernelmatch.verification.verifier import Verifier, WrongResultError

UNSEEN = "work left on another stream or thread|right on some calls"
FAULTS = {
    "both/second_wrong": "wrong values, on a probe of size 4099: in out1, 4099 of 4099",
    "both/second_short": "output left unwritten in the tail.*in out1, 1 of 4099",
    "both/second_overruns": "wrote past the end of output out1",
    "both/second_cached": "a result cached from an earlier call.*in out1",
    "both/returns_one": "returned 1 result.*the reference returns 2",
    "add_to/rebinds": "left y unchanged",
    "add_to/overruns": "wrote past the end of input y",
    "add_to/changes_x": "changed input x.*only to the inputs that the operation `updates`",
    "add_to/cached": "wrong values|cached",
    "add_to/ignores_gain": "ignores gain, on a probe of size 4099 with gain=1.5",
    "add_to/aside": UNSEEN,
    "add_and_tell/forgets_y": "left y unchanged",
    "triple/forgets_to_declare": "returned its result and left `out` unwritten.*returns=True",
    "triple/returns_short": "1 of 4099 elements; worst at .4098.",
    "triple/returns_longer": r"returned the wrong shape.*\(4100,\).*\(4099,\)",
    "triple/returns_doubles": "returned the wrong dtype.*float64.*float32",
    "triple/returns_reused": "returned the same memory as its last call",
    "triple/returns_cached": "a result cached from an earlier call",
    "triple/returns_lazily": "returned something other than an array.*generator",
    "triple/returns_aside": f"{UNSEEN}|wrong values",
    "same/returns_its_input": "returned a view of an input",
    "first/returns_another": "one wrong element",
    "multiples/returns_swapped": "one wrong element.*in out0",
    "ramp/ignores_step": "ignores step",
}
EVERY = [f"{op}/{name}" for op, own in shapes.kernels(None).items() for name in own]
RIGHT = [each for each in EVERY if each not in FAULTS]


@cache
def library_of(backend):
    if not backend.has_mutable_arrays:
        pytest.skip("its arrays cannot be written to, so test_immutable_arrays.py has its kernels")
    if backend.name not in shapes.LIBRARIES:
        pytest.skip("its arrays are NumPy's")
    return shapes.LIBRARIES[backend.name](backend.device)


def verify(backend, case):
    operation, name = case.split("/")
    kernel = shapes.kernels(library_of(backend))[operation][name]
    verifier = Verifier(backend, CompiledKernel(kernel, name.startswith("returns")))
    return verifier.verify_parameters(
        verifier.verify_probes(probes_for(getattr(shapes, operation)))
    )


@pytest.mark.parametrize("case", RIGHT)
def test_a_right_kernel_passes(backend, case):
    assert verify(backend, case) == []


@pytest.mark.parametrize("case", FAULTS)
def test_a_fault_is_named(backend, case):
    with pytest.raises(WrongResultError, match=FAULTS[case]):
        verify(backend, case)


def test_each_shape_is_timed_in_every_scope(backend):
    library_of(backend)
    names = [each.replace("/", f"/{backend.name}/") for each in RIGHT]
    scopes = [each for each in SCOPES if each not in (FIRST_CALL, JOB)]
    options = {"implementations": names, "scopes": scopes, "sizes": 4097, "preset": "sweep"}
    run = km.run(plugins=shapes.__file__, **options)
    cases = {f"{case.operation}/{case.implementation}": case for case in run.cases}
    declined = cases.pop("triple/only_multiples_of_16")
    assert (declined.status, declined.timings) == ("unavailable", {})
    assert declined.reason == "unsupported: needs a multiple of 16" and run.ok
    wanted = len(scopes) - 2 * backend.shares_host_memory
    assert {(case.reason, len(case.timings)) for case in cases.values()} == {("", wanted)}


def test_the_last_timed_result_is_kept_for_the_verifier_to_poison():
    x, made = np.ones(5, np.float32), []
    rig = GuardedBuffers(opened("numpy"), solve(shapes.triple, "ones", km.Inputs((x,))))
    call = rig.bind_problem(CompiledKernel(lambda x: made.append(3 * x) or made[-1], returns=True))
    SAMPLERS[RESIDENT](rig, call)()
    assert rig.returned is made[-1]


def test_a_first_call_may_update_and_return(backend):
    library_of(backend)
    name = f"add_and_tell/{backend.name}/returns"
    run = km.run(plugins=shapes.__file__, implementations=name, scopes=FIRST_CALL)
    assert [(case.reason, *case.timings) for case in run.cases] == [("", FIRST_CALL)]


@pytest.mark.parametrize("case", RIGHT)
def test_apply_gives_the_references_results_and_spares_the_callers_arrays(backend, case):
    library_of(backend)
    name, implementation = case.split("/")
    operation, rng = getattr(shapes, name), np.random.default_rng(1)
    given = [shapes.line(48, rng) for _ in operation.input_names]
    copies, size = [each.copy() for each in given], {} if given else {"n": 48}
    choice = {"backend": backend.name, "implementation": implementation}
    got = km.apply(name, *given, plugins=shapes.__file__, **choice, **size)
    assert all(map(np.array_equal, given, copies))
    returned = operation(*copies, **size)
    updated = copies[: len(operation.updates)]
    wanted = returned if not updated else updated[0] if returned is None else (returned, *updated)
    assert_allclose(got, wanted, rtol=1e-6, atol=1e-6)
    assert isinstance(got, tuple) == (name in ("both", "add_and_tell"))
