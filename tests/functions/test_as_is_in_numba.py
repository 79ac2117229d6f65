"""Numba compiles a function unchanged: with parallel=True, or else on one thread."""

import numpy as np
import pytest

import kernelmatch as km

pytestmark = pytest.mark.slow

X = np.random.default_rng(0).random((40, 30))


def from_first_row(x, *, limit=0.5):
    out = x - x[:1]  # With parallel=True, Numba does not broadcast this axis of length 1.
    return out + len({x[0, 0], limit})  # A set of computed numbers has no port.


def test_a_function_that_parallel_numba_cannot_take_is_timed_on_one_thread():
    run = km.run(from_first_row, inputs=(X,), backends="numba-cpu", scopes="kernel")
    cases = {case.id.name: case for case in run.cases}
    assert cases["as_is"].status != "ok" and not cases["as_is"].timings
    assert (cases["serial"].status, cases["serial"].threads) == ("ok", 1)
    assert cases["serial"].timings["kernel"].samples


def test_apply_falls_back_to_one_thread_and_says_so():
    with pytest.warns(UserWarning, match="numba-cpu/serial is tried, because .*as_is"):
        got = km.apply(from_first_row, X, backend="numba-cpu")
    np.testing.assert_array_equal(got, from_first_row(X))


def as_list(x):
    return [x + 1, x * 2]


def as_dict(x, gain=2.0):
    return {"raised": x + 1, "scaled": x * gain}


@pytest.mark.parametrize("function", [as_list, as_dict])
@pytest.mark.parametrize("name", ["numba-cpu/as_is", "numba-cpu/ported"])
def test_results_may_come_in_a_list_or_a_dict(function, name):
    np.testing.assert_array_equal(km.apply(function, X, implementation=name), (X + 1, X * 2))
