"""Among implementations that tie, one is recommended, and the verdict says why."""

import pytest
from made_up_runs import case, timing
from verdict_helpers import (
    NUMBA,
    NUMPY,
    findings_on,
    on_gpu,
    reason_with,
    verdict_of,
)


@pytest.mark.parametrize(
    ("pycuda", "length", "named", "why"),
    [
        (
            {"kernel": 20e-6, "resident": 30e-6},
            40,
            "pycuda",
            "kernel time decided (20.0 µs against",
        ),
        ({"resident": 43e-6}, 40, "pycuda", "launch cost decided (43.0 µs a call against 50.0"),
        ({"first_call": 0.2}, 40, "pycuda", "compile time decided (200 ms against 500 ms)"),
        ({"first_call": 0.4}, 10, "pycuda", "lines of code decided (10 against 20)"),
        ({"kernel": 30e-6}, 18, "cupy", "installation decided (pycuda needs nvcc"),
    ],
)
def test_one_library_is_named_with_what_decided(pycuda, length, named, why):
    competitors = [
        on_gpu(roundtrip=2e-3, first_call=0.5),
        on_gpu("pycuda/tuned", roundtrip=1.9e-3, **{"first_call": 0.5} | pycuda),
    ]
    verdict = verdict_of(NUMPY, *competitors, lines={"cupy/tuned": 20, "pycuda/tuned": length})
    assert verdict.answer.text.startswith(f"Use the GPU, with {named}/tuned:")
    assert why in reason_with(verdict, "ties with")
    assert "ruled out" in findings_on(verdict, "Library")


@pytest.mark.parametrize(
    ("seconds", "named", "why"),
    [
        (4.8e-3, "opencv", "compile time decided"),
        (6.5e-3, "numba-cpu", "median time decided (4.00 ms against 6.50 ms)"),
    ],
)
def test_a_wide_gap_that_noise_hides_is_not_given_up_for_a_shorter_compile(seconds, named, why):
    noisy = case("numba-cpu/plain", timing(4e-3, noise=0.95), first_call=2.0)
    verdict = verdict_of(NUMPY, noisy, case("opencv/plain", seconds, first_call=0.1), gpu=None)
    assert f"use {named}/plain" in verdict.answer.text
    assert why in reason_with(verdict, "ties with")


def test_a_tie_that_nothing_breaks_says_so():
    verdict = verdict_of(NUMPY, on_gpu(roundtrip=2e-3), on_gpu("numba-cuda/tuned", roundtrip=2e-3))
    assert reason_with(verdict, "cupy/tuned ties with numba-cuda; only noise decided.")


def test_a_tie_is_never_broken_for_code_that_does_not_itself_win():
    competitors = on_gpu("pycuda/tuned", roundtrip=7e-3), on_gpu(roundtrip=7.6e-3)
    assert verdict_of(NUMPY, NUMBA, *competitors).answer.text.startswith(
        "Use the GPU, with pycuda/"
    )


def test_a_noisy_leader_does_not_hide_a_clear_win():
    noisy = case("pyopencl/tuned", timing(9e-3, noise=0.99))
    verdict = verdict_of(NUMPY, noisy, case("numba-cpu/plain", 10e-3), gpu=None)
    assert "use numba-cpu/plain" in verdict.answer.text
    competitors = on_gpu(roundtrip=timing(5e-3, noise=0.9)), on_gpu("pycuda/tuned", roundtrip=6e-3)
    assert verdict_of(NUMPY, NUMBA, *competitors).answer.text.startswith(
        "Use the GPU, with pycuda/"
    )


def test_much_shorter_code_that_ties_is_pointed_out():
    competitors = on_gpu(roundtrip=2e-3), on_gpu("cupy/library", roundtrip=2.1e-3, resident=90e-6)
    verdict = verdict_of(NUMPY, *competitors, lines={"cupy/tuned": 40, "cupy/library": 3})
    assert "cupy/library ties with cupy/tuned with transfer, in 3 lines against 40" in findings_on(
        verdict, "Effort"
    )
