"""The findings name the winner of each scope, and whatever ties with it."""

import pytest
from made_up_runs import timing
from verdict_helpers import (
    NUMBA,
    NUMPY,
    findings_on,
    on_gpu,
    verdict_of,
)


def test_each_winner_is_compared_with_numpy_and_the_other_side():
    verdict = verdict_of(NUMPY, NUMBA, on_gpu())
    assert findings_on(verdict, "Without transfer").startswith(
        "cupy/tuned takes 40.0 µs: 400x as fast as NumPy (16.0 ms) and 200x as fast as the best "
        "CPU code (numba-cpu/plain, 16 threads, 8.00 ms)."
    )
    assert findings_on(verdict, "With transfer").startswith(
        "The CPU wins. numba-cpu/plain (16 threads)"
    )
    assert "2.5x as fast as the best GPU code" in findings_on(verdict, "With transfer")
    assert "4.0x as fast as NumPy" in findings_on(verdict, "Pinned memory")


@pytest.mark.parametrize(
    ("scope", "topic", "competitor", "is_tie"),
    [
        ("kernel", "Without transfer", timing(41e-6), True),
        ("kernel", "Without transfer", timing(43e-6), False),
        ("kernel", "Without transfer", timing(50e-6, noise=0.3), True),
        ("roundtrip_pinned", "Pinned memory", timing(4.3e-3), True),
        ("roundtrip_pinned", "Pinned memory", timing(4.6e-3), False),
    ],
)
def test_ties_have_a_wider_floor_on_the_host_clock(scope, topic, competitor, is_tie):
    verdict = verdict_of(NUMPY, on_gpu(), on_gpu("pycuda/tuned", **{scope: competitor}))
    assert ("It ties with pycuda/tuned" in findings_on(verdict, topic)) == is_tie
