"""A kernel may flush subnormal numbers on a probe, and not on real data."""

import numpy as np
import pytest
from verifying import verify_on_numpy

import kernelmatch as km
from kernelmatch.verification.diagnosis import WrongResultError, wrong_values_error
from kernelmatch.verification.problem import solve, solve_probe

CASES = {
    "input": (lambda x: np.log(x), np.float32(1e-40), -np.inf),
    "scaled input": (lambda x: x * np.float32(1e30), np.float32(1e-40), 0),
    "result": (lambda x: np.exp(x), np.float32(-95), 0),
    "float64 input": (lambda x: np.sqrt(x), np.float64(1e-310), 0),
    "float64 result": (lambda x: np.exp(x), np.float64(-720), 0),
    "complex result": (lambda x: np.exp(x), np.complex64(-95 + 1j), 0),
}


def flushed_once(solver, case, tolerance, size=100):
    """A problem with one special value, and the result of a kernel that flushes there."""
    reference, special, value = CASES[case]
    x = (1 + np.random.default_rng(0).random(size)).astype(special.dtype)
    x[1] = special
    operation = km.operation(inputs=lambda shape, rng: x, name="f", **tolerance)(reference)
    problem = solver(operation, "x", km.Inputs((x,)))
    got = problem.expectation.wanted.copy()
    got[1] = value
    return problem, got


@pytest.mark.parametrize("tolerance", [{"rtol": 1e-5}, {"tolerance": "measured"}], ids=str)
@pytest.mark.parametrize("case", CASES)
def test_flushing_passes_on_a_probe_alone(case, tolerance):
    probe, got = flushed_once(solve_probe, case, tolerance)
    assert probe.mismatch([got]) is None
    real, got = flushed_once(solve, case, tolerance)
    assert real.mismatch([got]).worst_index == (1,)


@pytest.mark.parametrize(
    ("case", "words"),
    [("result", "subnormal results flushed to zero.*atol=1e-41"), ("input", "hold subnormal")],
)
def test_the_message_names_subnormal_numbers(case, words):
    problem, got = flushed_once(solve, case, {})
    with pytest.raises(WrongResultError, match=words):
        raise wrong_values_error(problem, problem.mismatch([got]), [got])


def test_subnormal_inputs_may_count_as_zero(catalog):
    def flushing(out, image):
        np.log10(np.where(np.abs(image) < np.finfo(np.float32).tiny, 0, image), out=out)

    def flushing_too_much(out, image):
        np.log10(np.where(np.abs(image) < 1e-30, 0, image), out=out)

    verify_on_numpy(catalog.operation("log10"), flushing)
    with pytest.raises(WrongResultError, match="misplaced"):
        verify_on_numpy(catalog.operation("log10"), flushing_too_much)
