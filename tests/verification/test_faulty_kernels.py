"""Each kind of fault is caught and named, in every library that is present."""

import re
from functools import cache

import pytest
from sample_plugins import faulty

import kernelmatch as km
from kernelmatch.verification.verifier import WrongResultError, verify_probes

MESSAGES = {
    "one_element": r"one wrong element, on a 61x67 probe: 1 of 4087 .*\[30, 33\]",
    "border": "wrong values on the border.*: 61 of 4087",
    "tail": "wrong values in the tail.*: 3 of 4087",
    "misplaced_nan": "NaN or infinity misplaced.*got nan",
    "imprecise": "precision below the stated tolerance",
    "unwritten": r"output left unwritten in the tail.*: 1 of 4087 .*\[60, 66\]",
    "accumulates": "output accumulated from call to call",
    "overruns": "wrote past the end of the output.*: 265 elements",
    "underruns": "wrote before the start of the output.*: 1 elements",
    "overruns_input": "wrote past the end of input x",
    "changes_input": r"changed input x.*\[0, 0\]",
    "fails_at_1x1": "on a 1x1 probe",
    "fails_on_negatives": "on the edge case 'negatives'",
    "cached": "a result cached from an earlier call",
    "wears_out": "right at first but wrong after many calls",
    "aside": "work left on another stream or thread",
}
SLOW_TO_SHOW = ("wears_out", "aside")


@cache
def library_of(backend):
    if not backend.has_mutable_arrays:
        pytest.skip("its arrays cannot be written to, so test_immutable_arrays.py has its kernels")
    if backend.name == "torch" and backend.device.is_gpu:
        pytest.importorskip("cupy", reason="PyTorch's faulty kernels are launched by CuPy")
    return faulty.LIBRARIES[backend.record.name](backend.device)


def require_named_with_evidence(backend, fault):
    kernel = faulty.make_kernel(library_of(backend), fault)
    with pytest.raises(WrongResultError, match=MESSAGES[fault]) as caught:
        verify_probes(backend, faulty.triple, kernel)
    assert re.search(r"\d+ .*elements; worst .*got .*wanted .*bound", str(caught.value))


@pytest.mark.parametrize("fault", [fault for fault in MESSAGES if fault not in SLOW_TO_SHOW])
def test_a_fault_is_named_with_its_evidence(backend, fault):
    require_named_with_evidence(backend, fault)


@pytest.mark.parametrize("fault", SLOW_TO_SHOW)
def test_a_fault_that_is_slow_to_show_is_named_too(backend, fault, real_waits):
    require_named_with_evidence(backend, fault)


@pytest.mark.parametrize("style", ["right", "synchronises"])
def test_a_right_kernel_is_not_flagged(backend, style, real_waits):
    kernel, calls = faulty.make_kernel(library_of(backend), style), []
    verify_probes(backend, faulty.triple, lambda out, x: (calls.append(out.shape), kernel(out, x)))
    assert {(1, 1), (1, 263), (263, 1), (61, 67)} <= set(calls)


@pytest.mark.slow
def test_a_run_survives_faults_on_the_device(backend):
    name = backend.record.name
    if name == "opencv":
        pytest.skip("its faulty kernels are NumPy's")
    library_of(backend)
    # Either leaves 112 elements for the last block. A GPU's kernel must outlast its launch.
    size = "2504x3326" if backend.device.is_gpu else "200x254"
    run = km.run(
        plugins=faulty.__file__,
        backends=name,
        implementations=["overruns", "illegal_address", "synchronises", "right"],
        sizes=size,
        scopes=["kernel", "roundtrip"],
    )
    cases = {case.implementation: case for case in run.cases}
    assert [case.status for case in cases.values()] == ["wrong", "failed", "ok", "ok"]
    assert f"past the end of the output, on generated at {size}: 400 " in cases["overruns"].reason
    assert not cases["overruns"].timings and not cases["illegal_address"].timings
    marked = ["includes_host_time" in cases[n].timings["kernel"].flags for n in list(cases)[2:]]
    assert marked == [backend.device.is_gpu, False]


def test_an_endless_kernel_is_stopped(backend):
    if not backend.device.is_gpu:
        pytest.skip("tested with NumPy among the process faults")
    library_of(backend)
    run = km.verify(
        plugins=faulty.__file__,
        backends=backend.record.name,
        implementations=["endless", "right"],
        timeout=8,
    )
    assert [case.status for case in run.cases] == ["failed", "ok"]
    assert "timed out after 8 s" in run.cases[0].reason
