"""A fault that spoils only some full-size calls is caught, at little cost to slow baselines."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest

import kernelmatch as km
from kernelmatch.backends import open_backend
from kernelmatch.verification import races
from kernelmatch.verification.buffers import CompiledKernel
from kernelmatch.verification.checked_call import POISONS, checked_call
from kernelmatch.verification.evaluate import generate
from kernelmatch.verification.guarded_buffers import GuardedBuffers
from kernelmatch.verification.problem import solve
from kernelmatch.verification.verifier import Verifier, WrongResultError


@km.operation(inputs=lambda shape, rng: rng.random(shape, np.float32), rtol=1e-5)
def negate(x):
    return -x


def check_many_calls(backend, result_of_call, returns=False):
    """Verify a kernel on many calls, and return their number.

    `result_of_call(number, right)` gives a call's values, or None to leave them unwritten.
    """
    problem = solve(negate, "the data", generate(negate, negate.inputs, (30, 40)))
    calls = itertools.count(1)

    def values():
        return result_of_call(next(calls), problem.expectation.wanted.copy())

    def filling(out, x):
        if (result := values()) is not None:
            backend.upload(out, result)

    def returning(x):
        array = backend.to_device(values())
        return array if backend.has_mutable_arrays else array.array

    verifier = Verifier(backend, CompiledKernel(returning if returns else filling, returns))
    buffers = GuardedBuffers(backend, problem)
    verifier.check_many_calls(buffers, verifier.check(buffers))
    assert buffers.verified_copies is None
    return next(calls) - 1


def spoil(right):
    right[7, 7] += 1
    return right


@pytest.mark.parametrize("returns", [False, True])
def test_one_bad_call_among_many_is_caught(backend, returns):
    returns = returns or not backend.has_mutable_arrays
    with pytest.raises(WrongResultError, match=r"right on some calls.*\[7, 7\]"):
        check_many_calls(
            backend, lambda call, right: spoil(right) if call == 40 else right, returns
        )


def test_repeats_are_compared_on_the_device(backend):
    if not backend.compare_on_device:
        pytest.skip("it compares on the host")
    problem = solve(negate, "the data", generate(negate, negate.inputs, (30, 40)))
    values, buffers = problem.expectation.wanted.copy(), GuardedBuffers(backend, problem)
    compiled = CompiledKernel(lambda out, x: backend.upload(out, values))
    Verifier(backend, compiled).check(buffers)
    with buffers.comparing_on_device(buffers.bind_problem(compiled)):
        assert checked_call(buffers, compiled, POISONS[0], skip_verified=True)[0] == []
        spoil(values)
        got, _ = checked_call(buffers, compiled, POISONS[0], skip_verified=True)
        assert problem.mismatch(got).count == 1
    assert buffers.verified_copies is None


def test_a_call_that_writes_nothing_is_caught():
    with pytest.raises(WrongResultError, match="right on some calls"):
        check_many_calls(open_backend("numpy"), lambda call, right: None if call == 40 else right)


def test_a_fault_that_stays_is_not_called_a_race():
    with pytest.raises(WrongResultError, match="wrong after many calls"):
        check_many_calls(
            open_backend("numpy"), lambda call, right: spoil(right) if call > 40 else right
        )


def test_rounding_may_differ_from_call_to_call():
    calls = check_many_calls(
        open_backend("numpy"), lambda call, right: right * (1 + call % 3 * 1e-6)
    )
    assert 0.9 ** (calls - 2) < 1e-3


def test_a_slow_numpy_kernel_is_not_called_again(monkeypatch):
    now = [0.0]

    def clock():
        return now[0]

    def slow(call, right):
        now[0] += 2
        return right

    fake = SimpleNamespace(perf_counter=clock, process_time=clock, thread_time=lambda: 0.0)
    monkeypatch.setattr(races, "time", fake)
    assert check_many_calls(open_backend("numpy"), slow) == 2


@pytest.mark.slow
@pytest.mark.parametrize("entry", [km.verify, km.run])
def test_a_fault_of_one_full_size_call_in_ten_gets_no_time(entry):
    def build(device):
        calls = itertools.count(1)

        def kernel(out, x):
            np.negative(x, out=out)
            if x.shape == (300, 500) and next(calls) % 10 == 0:
                out[0, 0] += 1

        return kernel

    racy = km.implementation(negate, backend="numpy", name="racy")(build)
    (case,) = entry(negate, racy, implementations="racy", sizes="300x500").cases
    assert case.status == "wrong" and "race" in case.reason and not case.timings
