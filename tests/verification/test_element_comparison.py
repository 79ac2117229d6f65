"""Each element of a result is held to its tolerance, whatever its dtype."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelmatch.verification.compare import Expectation, find_mismatch


def passes(got, wanted, dtype=np.float32, **tolerance):
    expectation = Expectation(np.array([wanted], dtype), **tolerance)
    return find_mismatch(np.array([got], dtype), expectation) is None


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(
    st.floats(width=32, allow_subnormal=False),
    st.integers(-12, 12),
    st.sampled_from([0, 3e-7, 1e-3]),
    st.sampled_from([0, 6]),
)
def test_the_quick_comparison_agrees_with_the_definition(wanted, steps, rtol, ulps):
    with np.errstate(all="ignore"):
        spacing = float(np.spacing(np.float32(abs(wanted))))
        got = float(np.float32(wanted + steps * spacing)) if math.isfinite(wanted) else wanted
    close = math.isfinite(got) and abs(got - wanted) <= rtol * abs(wanted) + ulps * spacing
    if math.isfinite(spacing):
        assert passes(got, wanted, rtol=rtol, ulps=ulps) == close


@pytest.mark.parametrize(
    ("got", "wanted", "right"),
    [
        (np.nan, np.nan, True),
        (np.inf, np.inf, True),
        (-np.inf, np.inf, False),
        (1, np.inf, False),
        (np.inf, 1, False),
        (np.nan, 1, False),
        (1, np.nan, False),
    ],
)
def test_no_tolerance_excuses_a_misplaced_nan_or_infinity(got, wanted, right):
    assert passes(got, wanted, atol=1e30, rtol=0.5) == right


def test_integers_are_compared_without_rounding_or_wrapping():
    assert not passes(2**62 + 1, 2**62, np.int64)
    assert not passes(0, 255, np.uint8, atol=1)
    assert not passes(-128, 127, np.int8, atol=1)
    assert passes(4, 5, np.uint8, atol=1)


def test_nodata_must_match_exactly():
    assert not passes(0, 1, np.uint8, atol=1, nodata=0)
    assert not passes(1, 0, np.uint8, atol=1, nodata=0)
    assert passes(2, 1, np.uint8, atol=1, nodata=0)


def test_the_worst_element_of_a_large_array_is_found():
    wanted = np.ones((1500, 1000), np.float32)
    got = wanted.copy()
    got[3, 4], got[1499, 998] = 2, 5
    assert str(find_mismatch(got, Expectation(wanted, atol=0.5))) == (
        "2 of 1500000 elements; worst at [1499, 998]: got 5.0, wanted 1.0, bound 0.5"
    )
