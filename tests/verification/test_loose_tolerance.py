"""A stated tolerance is refused if a kernel that does nothing would pass."""

import numpy as np
import pytest
from verifying import verify_on_numpy

import kernelmatch as km
from kernelmatch.verification.loose_tolerance import weak_data_cautions
from kernelmatch.verification.problem import solve
from kernelmatch.verification.verifier import WrongResultError

IMAGE = np.random.default_rng(0).random((40, 40))


def tiny(x):
    return 1e-16 * x * x


def tiny_at_one_size(x):
    return 1e-16 * x.reshape(1600)


def nearly_unchanged(x):
    return x * (1 + 1e-7)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "message"),
    [
        (tiny, "all zeros would pass.*lower atol, since the result is at most 1e-16"),
        (tiny_at_one_size, "all zeros would pass.*lower atol"),
        (nearly_unchanged, "the unchanged input x would pass.*lower rtol"),
    ],
)
def test_verify_names_the_term_that_is_too_loose(function, message):
    with pytest.raises(km.KernelmatchError, match=message):
        km.verify(function, inputs=IMAGE, rtol=1e-5, atol=1e-8, backends="numpy")


def test_apply_refuses_it_and_takes_a_tighter_one():
    pytest.importorskip("jax")
    options = {"backend": "jax", "device": "cpu", "rtol": 1e-5}
    with pytest.raises(km.KernelmatchError, match="lower atol"):
        km.apply(tiny, IMAGE, atol=1e-8, **options)
    np.testing.assert_allclose(km.apply(tiny, IMAGE, atol=1e-24, **options), tiny(IMAGE))


@pytest.mark.parametrize(("scale", "words"), [(0, "equals"), (1, "is within the tolerance of")])
def test_a_small_result_is_not_said_to_equal_zeros(scale, words):
    operation = km.operation(inputs=lambda shape, rng: rng.random(shape), atol=1e-8)(tiny)
    problem = solve(operation, "", km.Inputs((scale * IMAGE,)))
    assert f"the result {words} all zeros" in next(weak_data_cautions(problem))


@pytest.mark.parametrize(
    ("reference", "tolerance", "trivial"),
    [
        (lambda x: x * 1e-9, {"atol": 1e-6}, "all zeros"),
        (lambda x: x * 2, {"rtol": 1.0}, "all zeros"),
        (lambda x: x * (1 + 1e-7), {"rtol": 1e-5}, "the unchanged input x"),
        (lambda x: np.where(x < 0.1, np.nan, x), {"atol": 2.0}, "all zeros"),
    ],
)
def test_a_tolerance_that_doing_nothing_would_pass_is_refused(reference, tolerance, trivial):
    operation = km.operation(inputs=lambda s, rng: rng.random(s), name="f", **tolerance)(reference)
    with pytest.raises(km.KernelmatchError, match=f"so loose that {trivial} would pass"):
        verify_on_numpy(operation, lambda out, x: np.copyto(out, reference(x)))


def test_a_copy_is_not_refused_and_is_still_checked():
    @km.operation(inputs=lambda shape, rng: rng.random(shape), rtol=1e-6)
    def copy(x):
        return x

    verify_on_numpy(copy, np.copyto)
    with pytest.raises(WrongResultError):
        verify_on_numpy(copy, lambda out, x: out.fill(0))
