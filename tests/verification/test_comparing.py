import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kernelmatch as km
from kernelmatch.backends import open_backend
from kernelmatch.verification.compare import Expectation, find_mismatch
from kernelmatch.verification.shape_inference import infer_shape_rule
from kernelmatch.verification.verifier import WrongResultError, verify_probes


def passes(got, wanted, dtype=np.float32, **tolerance):
    expectation = Expectation(np.array([wanted], dtype), **tolerance)
    return find_mismatch(np.array([got], dtype), expectation) is None


def screened(operation, kernel):
    verify_probes(open_backend("numpy"), operation, kernel)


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


def test_subnormal_inputs_may_count_as_zero(catalog):
    def flushing(out, image):
        np.log10(np.where(np.abs(image) < np.finfo(np.float32).tiny, 0, image), out=out)

    def flushing_too_much(out, image):
        np.log10(np.where(np.abs(image) < 1e-30, 0, image), out=out)

    screened(catalog.operation("log10"), flushing)
    with pytest.raises(WrongResultError, match="misplaced"):
        screened(catalog.operation("log10"), flushing_too_much)


@pytest.mark.parametrize("value", [0, 0x7E, 0xFF])
def test_an_unwritten_integer_is_caught_whatever_its_right_value(value):
    @km.operation(inputs=lambda shape, rng: rng.integers(0, 256, shape, np.uint8))
    def invert(x):
        return ~x

    with pytest.raises(WrongResultError, match=r"unwritten|accumulated"):
        screened(invert, lambda out, x: np.copyto(out, ~x, where=~x != value))


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", "float64", "complex64"])
@pytest.mark.parametrize("axes", [0, 1, 4])
def test_any_numeric_dtype_and_number_of_dimensions(dtype, axes):
    def inputs(shape, rng):
        return rng.integers(0, 3, (2, 3, *shape)).astype(dtype)

    @km.operation(inputs=inputs)
    def pick(x):
        return {0: x.ravel()[-1], 1: x.ravel()[::-1], 4: x[::-1]}[axes]

    screened(pick, lambda out, x: np.copyto(out, pick(x)))
    with pytest.raises(WrongResultError):
        screened(pick, lambda out, x: np.copyto(out, (pick(x) == 0).astype(dtype)))


@pytest.mark.parametrize(
    ("reference", "tolerance", "lazy"),
    [
        (lambda x: x * 1e-9, {"atol": 1e-6}, "all zeros"),
        (lambda x: x * 2, {"rtol": 1.0}, "all zeros"),
        (lambda x: x * (1 + 1e-7), {"rtol": 1e-5}, "the unchanged input x"),
        (lambda x: np.where(x < 0.1, np.nan, x), {"atol": 2.0}, "all zeros"),
    ],
)
def test_a_tolerance_that_doing_nothing_would_pass_is_refused(reference, tolerance, lazy):
    operation = km.operation(inputs=lambda s, rng: rng.random(s), name="f", **tolerance)(reference)
    with pytest.raises(km.KernelmatchError, match=f"so loose that {lazy} would pass"):
        screened(operation, lambda out, x: np.copyto(out, reference(x)))


def test_a_copy_is_not_refused_and_is_still_checked():
    @km.operation(inputs=lambda shape, rng: rng.random(shape), rtol=1e-6)
    def copy(x):
        return x

    screened(copy, np.copyto)
    with pytest.raises(WrongResultError):
        screened(copy, lambda out, x: out.fill(0))


def test_shapes_that_the_reference_refuses_are_not_held_against_a_kernel():
    @km.operation(inputs=lambda shape, rng: rng.random(shape))
    def second_difference(x):
        return np.gradient(x, axis=0, edge_order=2)[:, 1:]

    shapes = set()
    screened(
        second_difference,
        lambda out, x: shapes.add(x.shape) or np.copyto(out, second_difference(x)),
    )
    assert (7, 5) in shapes and not {(1, 1), (263, 1)} & shapes


@pytest.mark.parametrize(
    "reference",
    [
        lambda x: x + x.T,
        lambda x: x.reshape(len(x) // 2, 2, -1, 2).max(axis=(1, 3)),
        lambda x: np.lib.stride_tricks.sliding_window_view(x, 100, axis=0).max(axis=-1),
    ],
    ids=["square", "even", "large"],
)
def test_an_operation_may_need_a_certain_shape(reference):
    operation = km.operation(inputs=lambda shape, rng: rng.random(shape), name="f")(reference)
    assert infer_shape_rule(operation).inputs[0].kind == "plane"
    screened(operation, lambda out, x: np.copyto(out, reference(x)))


def test_a_cache_that_watches_only_one_input_is_caught():
    @km.operation(inputs=lambda shape, rng: tuple(rng.random((2, *shape))))
    def add(x, y):
        return x + y

    seen = {}
    with pytest.raises(WrongResultError, match=r"cached.*a new y alone"):
        screened(add, lambda out, x, y: np.copyto(out, seen.setdefault(x.tobytes(), x + y)))


def test_a_cache_is_caught_where_the_outputs_length_depends_on_the_values():
    @km.operation(inputs=lambda shape, rng: rng.random(shape))
    def bright(x):
        return x[x > 0.5]

    seen = {}
    with pytest.raises(WrongResultError, match="cached"):
        screened(bright, lambda out, x: np.copyto(out, seen.setdefault(x.shape, bright(x))))


def test_a_kernel_that_is_wrong_once_in_a_hundred_calls_is_caught():
    @km.operation(inputs=lambda shape, rng: rng.random(shape))
    def negate(x):
        return -x

    calls = itertools.count(1)
    with pytest.raises(WrongResultError, match="right on some calls and wrong on others"):
        screened(negate, lambda out, x: np.subtract(next(calls) % 100 == 0, x, out=out))
