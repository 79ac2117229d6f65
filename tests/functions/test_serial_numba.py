"""Plain njit, as a route beside Numba's parallel=True."""

import numpy as np

import kernelmatch as km


def running_total(x, *, decay=0.5):
    total = x - x[:1]  # parallel=True does not broadcast an axis of length 1.
    for row in range(1, len(total)):
        for column in range(total.shape[1]):
            total[row, column] += decay * total[row - 1, column]
    return total


def test_a_function_that_parallel_numba_cannot_take_is_timed_on_one_thread():
    x = np.random.default_rng(0).random((40, 30))
    run = km.run(running_total, inputs=(x,), backends="numba-cpu", scopes="kernel")
    cases = {case.id.name: case for case in run.cases}
    assert cases["as_is"].status != "ok" and not cases["as_is"].timings
    assert (cases["serial"].status, cases["serial"].threads) == ("ok", 1)
    assert cases["serial"].timings["kernel"].samples
