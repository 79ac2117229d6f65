"""The probes suit any operation, and expose unwritten, cached and rarely wrong results."""

import itertools

import numpy as np
import pytest
from verifying import verify_on_numpy

import kernelmatch as km
from kernelmatch.verification.probes import probes_for
from kernelmatch.verification.shape_inference import infer_shape_rule
from kernelmatch.verification.verifier import WrongResultError


@pytest.mark.parametrize("value", [0, 0x7E, 0xFF])
def test_an_unwritten_integer_is_caught_whatever_its_right_value(value):
    @km.operation(inputs=lambda shape, rng: rng.integers(0, 256, shape, np.uint8))
    def invert(x):
        return ~x

    with pytest.raises(WrongResultError, match=r"unwritten|accumulated"):
        verify_on_numpy(invert, lambda out, x: np.copyto(out, ~x, where=~x != value))


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", "float64", "complex64"])
@pytest.mark.parametrize("axes", [0, 1, 4])
def test_any_numeric_dtype_and_number_of_dimensions(dtype, axes):
    def inputs(shape, rng):
        return rng.integers(0, 3, (2, 3, *shape)).astype(dtype)

    @km.operation(inputs=inputs)
    def pick(x):
        return {0: x.ravel()[-1], 1: x.ravel()[::-1], 4: x[::-1]}[axes]

    verify_on_numpy(pick, lambda out, x: np.copyto(out, pick(x)))
    with pytest.raises(WrongResultError):
        verify_on_numpy(pick, lambda out, x: np.copyto(out, (pick(x) == 0).astype(dtype)))


def test_shapes_that_the_reference_refuses_are_not_held_against_a_kernel():
    @km.operation(inputs=lambda shape, rng: rng.random(shape))
    def second_difference(x):
        return np.gradient(x, axis=0, edge_order=2)[:, 1:]

    shapes = set()
    verify_on_numpy(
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
    verify_on_numpy(operation, lambda out, x: np.copyto(out, reference(x)))


def test_a_cache_that_watches_only_one_input_is_caught():
    @km.operation(inputs=lambda shape, rng: tuple(rng.random((2, *shape))))
    def add(x, y):
        return x + y

    seen = {}
    with pytest.raises(WrongResultError, match=r"cached.*a new y alone"):
        verify_on_numpy(add, lambda out, x, y: np.copyto(out, seen.setdefault(x.tobytes(), x + y)))


def test_a_cache_is_caught_where_the_outputs_length_depends_on_the_values():
    @km.operation(inputs=lambda shape, rng: rng.random(shape))
    def bright(x):
        return x[x > 0.5]

    seen = {}
    with pytest.raises(WrongResultError, match="cached"):
        verify_on_numpy(bright, lambda out, x: np.copyto(out, seen.setdefault(x.shape, bright(x))))


def test_a_kernel_that_is_wrong_once_in_a_hundred_calls_is_caught(real_waits):
    @km.operation(inputs=lambda shape, rng: rng.random(shape))
    def negate(x):
        return -x

    calls = itertools.count(1)
    with pytest.raises(WrongResultError, match="right on some calls and wrong on others"):
        verify_on_numpy(negate, lambda out, x: np.subtract(next(calls) % 100 == 0, x, out=out))


@pytest.mark.parametrize(
    ("inputs", "size"),
    [
        (lambda shape, rng: rng.random(shape), (25, 25, 25)),
        (lambda shape, rng: rng.random(shape), (300,) * 3),
        (lambda shape, rng: rng.random(shape), (40,) * 6),
        (lambda shape, rng: rng.random(shape[:1] * 3), (25, 25)),
        (lambda shape, rng: rng.random(shape * 3), 500),
        (lambda shape, rng: rng.random((shape[0] + 2,) * 2), 8000),
    ],
)
def test_probes_stay_small_at_any_rank(inputs, size):
    probes = probes_for(km.operation(inputs=inputs, name="f", reference_size=size)(lambda x: 2 * x))
    elements = [probe.arrays[0].size for probe in (probes.ordinary, *probes.awkward_shapes)]
    assert len(elements) >= 5 and 2000 < max(elements) <= 200_000 and min(elements) < 10


def test_terms_that_always_cancel_on_one_row_may_leave_their_rounding_and_no_more():
    def shifted(x):
        padded = np.pad(x, ((2, 2), (0, 0)), "edge")
        return [padded[start : start + len(x)] for start in range(5)]

    @km.operation(inputs=lambda shape, rng: rng.random(shape), tolerance="measured")
    def slope(x):
        a, b, _, d, e = shifted(x)
        return 2 * (e - a) + (d - b)

    def in_order(out, x, error=0.0):
        out[...] = sum(k * rows for k, rows in enumerate(shifted(x), -2)) + error * (len(x) == 1)

    verify_on_numpy(slope, in_order)
    with pytest.raises(WrongResultError):
        verify_on_numpy(slope, lambda out, x: in_order(out, x, 1e-12))
