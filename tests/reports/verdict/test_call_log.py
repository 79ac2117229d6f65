"""The verdict names borrowed calls and serial loops, and says when a loop rules out the GPU."""

import pytest
from made_up_runs import case
from verdict_helpers import NUMBA, NUMPY, on_gpu, reason_with, verdict_of

LOOP = "the loop at mine.py line 7 runs in one thread"
CALLS = ("cuBLAS for np.dot, mine.py line 3", "cuFFT for np.fft.fft, mine.py line 4")
SLOW = {"kernel": 0.5, "resident": 0.5, "roundtrip": 0.52, "roundtrip_pinned": 0.51}


def test_a_loop_rules_out_a_gpu_that_loses_even_on_resident_data():
    ports = [on_gpu(f"{name}/ported", serial_loops=(LOOP,), **SLOW) for name in ("cupy", "pycuda")]
    verdict = verdict_of(NUMPY, case("numba-cpu/ported", 8e-3, serial_loops=(LOOP,)), *ports)
    assert reason_with(verdict, LOOP) == f"A serial loop rules out the GPU: {LOOP}."


@pytest.mark.parametrize(
    "gpu_cases",
    [
        [on_gpu("cupy/ported", serial_loops=(LOOP,))],
        [on_gpu("cupy/ported", serial_loops=(LOOP,), **SLOW), on_gpu("cupy/tuned")],
    ],
    ids=["only the transfer loses", "other code needs no such loop"],
)
def test_otherwise_the_loop_is_only_named(gpu_cases):
    assert reason_with(verdict_of(NUMPY, NUMBA, *gpu_cases), LOOP) == f"In cupy/ported, {LOOP}."


def test_the_verdict_has_one_line_on_borrowing_and_the_notes_have_every_call():
    ports = [
        on_gpu("pycuda/ported", borrowed=CALLS, roundtrip=3e-3),
        on_gpu("cupy/ported", borrowed=CALLS, roundtrip=1e-3),
    ]
    verdict = verdict_of(NUMPY, *ports)
    wanted = f"cupy/ported borrows {CALLS[0]}, and makes 1 more library call."
    assert reason_with(verdict, "borrows") == wanted
    (note,) = verdict.operation.primary.notes
    assert note == f"pycuda/ported, cupy/ported: borrows {CALLS[0]}; {CALLS[1]}"
