"""A verdict opens with the right answer, decided in the right scope."""

import pytest
from made_up_runs import case, timing
from verdict_helpers import (
    NUMBA,
    NUMPY,
    findings_on,
    lines_of,
    on_gpu,
    reason_with,
    verdict_of,
)

USE = "Use the GPU, with cupy/tuned"
STAY = "Stay on the CPU, with numba-cpu/plain (16 threads): 2.0x as fast as NumPy."


def test_a_verdict_leads_with_the_call_and_says_how_the_gpu_could_win():
    assert lines_of(verdict_of(NUMPY, NUMBA, on_gpu(roundtrip=10e-3, roundtrip_pinned=9e-3))) == [
        f"log10: {STAY}",
        "At 1024x1024, a call takes 8.00 ms: 2.0x as fast as NumPy (16.0 ms).",
        "The GPU takes 10.0 ms with transfer: 1.2x as slow as the best CPU code.",
        "The GPU repays its transfer from 2 calls on resident data (cupy/tuned, 50.0 µs a call).",
    ]


@pytest.mark.parametrize(
    ("seconds", "text", "quoted"),
    [
        ({"roundtrip": 2e-3}, f"{USE}: 8.0x as fast as NumPy.", "2.00 ms with transfer"),
        ({"roundtrip": 7.5e-3}, STAY, "level with the best CPU code"),
        ({"roundtrip": timing(5e-3, noise=0.9)}, STAY, "too noisy to tell from the best CPU code"),
        (
            {"roundtrip_staged": 4e-3},
            "Use the GPU, with cupy/tuned in km.apply; a plain copy does not win.",
            "4.00 ms with staged transfer",
        ),
        (
            {"roundtrip": 6e-3, "roundtrip_staged": 4e-3},
            f"{USE}: 4.0x as fast as NumPy.",
            "4.00 ms with staged transfer",
        ),
        ({"roundtrip_staged": 9e-3}, STAY, "9.00 ms with staged transfer"),
        (
            {"roundtrip": 6e-3, "roundtrip_staged": 9e-3},
            f"{USE}: 2.7x as fast as NumPy.",
            "6.00 ms with transfer",
        ),
    ],
)
def test_the_trip_that_people_can_get_decides(seconds, text, quoted):
    verdict = verdict_of(NUMPY, NUMBA, on_gpu(**seconds))
    assert verdict.answer.text == text and reason_with(verdict, quoted)
    assert verdict.answer.kind == ("cpu" if text == STAY else "gpu")


def test_numpy_is_kept_unless_something_clearly_beats_it():
    level = case("numba-cpu/plain", 15e-3)
    assert verdict_of(NUMPY, level, on_gpu()).answer.text == (
        "Stay on the CPU, with numpy/plain (1 thread)."
    )
    verdict = verdict_of(NUMPY, level, gpu=None)
    assert verdict.answer.text == "No GPU was timed; on the CPU, keep numpy/plain (1 thread)."
    assert reason_with(verdict, "nothing clearly beats it")


def test_opencl_on_a_cpu_is_never_called_a_gpu():
    verdict = verdict_of(NUMPY, NUMBA, case("pyopencl/tuned", 2e-3), gpu=None, cores=2)
    assert verdict.answer.text == (
        "No GPU was timed; on the CPU, use pyopencl/tuned (CPU, 2 threads): 8.0x as fast as NumPy."
    )
    assert reason_with(verdict, "8.0x as fast as NumPy")
    assert not findings_on(verdict, "Break-even")


def test_nothing_is_recommended_when_all_are_wrong():
    verdict = verdict_of(case("numpy/plain", status="wrong"), case("cupy/plain", status="failed"))
    assert verdict.answer.kind == "problems"
    assert "nothing to recommend" in verdict.answer.text
    assert {topic for topic, _ in verdict.findings} == {"Caution"}


def test_a_wrong_gpu_is_not_mistaken_for_an_absent_one():
    verdict = verdict_of(NUMPY, NUMBA, case("cupy/plain", status="wrong"))
    assert verdict.answer.text.startswith("No GPU code passed")


def test_missing_sides_and_scopes_leave_the_question_open():
    assert verdict_of(on_gpu()).answer.text.startswith("No CPU time to compare with")
    answer = verdict_of(case("numpy/plain", kernel=1e-3), case("cupy/plain", kernel=1e-5)).answer
    assert (answer.kind, answer.text[:25]) == ("undecided", "Transfer was not measured")
