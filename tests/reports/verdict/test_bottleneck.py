"""The findings say what limits the winner."""

import pytest
from made_up_runs import case, timing
from verdict_helpers import (
    NUMPY,
    findings_on,
    on_gpu,
    verdict_of,
)


@pytest.mark.parametrize(
    ("seconds", "cause"),
    [
        ({"kernel": 4e-6, "resident": 20e-6}, "Launch cost"),
        ({"kernel": 90e-6, "resident": 100e-6}, "Memory bandwidth"),
        ({"kernel": 900e-6, "resident": 910e-6}, "Arithmetic or the access pattern"),
    ],
)
def test_what_limits_the_winner(seconds, cause):
    # At this rate a copy takes 84 µs.
    limit = findings_on(verdict_of(NUMPY, on_gpu(**seconds), copy_rate=1e11), "Limited by")
    assert limit.startswith(cause)
    assert "With transfer, the bus" in limit


def test_a_ceiling_that_was_beaten_explains_nothing():
    beyond = case("numpy/plain", kernel=timing(1e-5, flags=("beyond_ceiling",)))
    assert not findings_on(verdict_of(beyond), "Limited by")
    assert findings_on(verdict_of(case("numpy/plain", kernel=2e-4)), "Limited by")


def test_the_bus_is_not_blamed_for_a_slow_kernel():
    slow = on_gpu(kernel=10e-3, resident=10e-3, roundtrip=12e-3)
    assert "bus" not in findings_on(verdict_of(NUMPY, slow), "Limited by")
