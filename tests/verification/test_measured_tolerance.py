"""`tolerance="measured"` passes what rounding explains, and nothing else."""

import numpy as np
import pytest

import kernelmatch as km
from kernelmatch.verification.evaluate import generate
from kernelmatch.verification.loose_tolerance import weak_data_cautions
from kernelmatch.verification.problem import solve


def normal(shape, rng):
    return rng.standard_normal(shape, np.float32)


def problem_of(reference, inputs, shape):
    operation = km.operation(inputs=inputs, tolerance="measured", name="f")(reference)
    return solve(operation, "", generate(operation, inputs, shape))


def through_float16(array):
    return array.astype(np.float16).astype(array.dtype)


def product_term_by_term(a, b):
    product = np.zeros((len(a), b.shape[1]), a.dtype)
    for column, row in zip(a.T, b, strict=True):
        product += np.outer(column, row)
    return product


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("k", [1, 19, 3000])
def test_a_product_may_be_summed_in_any_order_but_not_from_less(dtype, k):
    def matrices(shape, rng):
        return rng.standard_normal((150, k), dtype), rng.standard_normal((k, 140), dtype)

    problem = problem_of(lambda a, b: a @ b, matrices, (1, 1))
    a, b = problem.arrays
    assert problem.accepts([product_term_by_term(a, b)])
    assert not problem.accepts([(a.astype("f2" if dtype == "f4" else "f4").astype(dtype)) @ b])
    assert not problem.accepts([a[:, :-1] @ b[:-1]])


def test_a_sum_may_not_drop_its_tail():
    problem = problem_of(lambda x: x.sum(), lambda shape, rng: rng.random(shape, "f4"), (61, 67))
    (x,) = problem.arrays
    assert problem.accepts([np.asarray(np.cumsum(x)[-1])])
    assert not problem.accepts([np.asarray(x.ravel()[:-3].sum())])


def clipped(frames, sigma=2.0):
    keep = np.abs(frames - frames.mean(axis=0)) <= np.float32(sigma) * frames.std(axis=0)
    return (frames * keep).sum(axis=0) / keep.sum(axis=0, dtype=frames.dtype)


@pytest.mark.parametrize("dtype", ["f4", "u2"])
def test_a_sigma_clip_is_excused_only_on_its_threshold(dtype):
    def sky(shape, rng):
        return (1000 + 30 * normal((16, *shape), rng)).astype(dtype)

    problem = problem_of(lambda frames: clipped(frames.astype("f4")), sky, (500, 500))
    frames = problem.arrays[0].astype("f4")
    precise = clipped(frames.astype("f8")).astype("f4")
    reordered = clipped(frames[::-1].copy())
    assert problem.accepts([precise]) and problem.accepts([reordered])
    if dtype == "f4":
        assert 0 < problem.count_excused([precise]) + problem.count_excused([reordered]) < 50
        assert not problem.accepts([clipped(through_float16(frames))])
    assert problem.count_excused([problem.expectation.wanted]) == 0
    assert not problem.accepts([clipped(frames, 2.0 * 1.003)])
    assert not problem.accepts([clipped(frames[:-1])])


def on_the_threshold(shape, rng):
    x = rng.random(shape, np.float32)
    x[0, 0] = 0.5
    return x


@pytest.mark.parametrize(("value", "passes"), [(0, True), (1, True), (0.5, False), (2, False)])
def test_an_element_on_a_threshold_takes_either_value_and_no_other(value, passes):
    problem = problem_of(lambda x: (x > 0.5).astype("f4"), on_the_threshold, (9, 9))
    got = problem.expectation.wanted.copy()
    got[0, 0] = value
    assert problem.accepts([got]) == passes
    assert problem.count_excused([got]) == (value == 1)
    got[5, 5] = 1 - got[5, 5]
    assert not problem.accepts([got])


@pytest.mark.parametrize(("index", "passes"), [(3, True), (70, True), (40, False)])
def test_a_tie_may_go_either_way(index, passes):
    def tied(shape, rng):
        x = rng.random(100, np.float32)
        x[[3, 70]] = 2
        return x

    assert problem_of(lambda x: x.argmax(), tied, (1, 1)).accepts([np.array(index)]) == passes


def test_a_code_for_missing_data_is_no_threshold():
    def with_holes(shape, rng):
        return np.where(rng.random(shape) < 0.2, np.float32(-9999), normal(shape, rng))

    problem = problem_of(lambda x: np.where(x == -9999, 0, 2 * x), with_holes, (30, 30))
    assert not problem.accepts([2 * problem.arrays[0]])


def test_small_results_are_held_to_their_own_size():
    problem = problem_of(lambda x: np.exp(10 * x), normal, (100, 100))
    wanted = problem.expectation.wanted
    assert problem.accepts([np.exp(10 * problem.arrays[0].astype("f8")).astype("f4")])
    assert not problem.accepts([np.where(wanted < 1e-9, 2 * wanted, wanted)])


@pytest.mark.slow
def test_the_count_of_excused_elements_is_reported():
    above = km.operation(inputs=on_the_threshold, tolerance="measured", name="f")(lambda x: x > 0.5)
    loose = km.implementation(above, backend="numpy", name="loose", returns=True)
    run = km.verify(above, loose(lambda device: lambda x: x >= 0.5), sizes="9x9")
    assert run.to_frame()[["status", "excused"]].values.tolist() == [["ok", 1]]


def test_a_short_computation_gets_a_short_computations_bound():
    problem = problem_of(lambda x: x * np.float32(np.pi), normal, (1000, 1000))
    assert not problem.accepts([problem.arrays[0] * np.float32(3.1416)])


def test_a_result_that_does_not_move_may_still_be_rounded():
    def shares(x):
        totals = np.cumsum(x, dtype=float)
        return (totals / totals[-1]).astype("f4")

    problem = problem_of(shares, lambda shape, rng: rng.random(shape, "f4"), (50, 100))
    (x,) = problem.arrays
    assert problem.accepts([np.cumsum(x) / x.sum()])


def test_with_nothing_to_nudge_rounding_still_passes():
    def no_arrays(shape, rng):
        return km.Inputs((), {"n": 999})

    problem = problem_of(lambda n=0: np.sin(np.linspace(0, 20, n)), no_arrays, (1, 1))
    assert problem.accepts([np.sin(20 * np.arange(999) / 998)])
    assert not problem.accepts([np.sin(np.linspace(0, 20, 999, dtype="f4")).astype(float)])


def test_a_histogram_may_bin_its_edges_otherwise_but_not_shift_them():
    problem = problem_of(lambda x: np.histogram(x, 100, (0, 1))[0], on_the_threshold, (1000, 1000))
    x = problem.arrays[0].ravel()
    assert problem.accepts([np.bincount((x * 100).astype(int).clip(0, 99))])
    assert not problem.accepts([np.bincount((x * 100.3).astype(int).clip(0, 99))])


def test_every_element_on_a_threshold_is_excused_alike():
    def counts(shape, rng):
        return rng.poisson(100, shape).astype("f4")

    problem = problem_of(lambda x: np.where(x > 110, x, 0), counts, (700, 700))
    (x,) = problem.arrays
    assert problem.count_excused([np.where(x >= 110, x, 0)]) == (x == 110).sum()
    assert "2% of the result sits on a threshold" in next(weak_data_cautions(problem))
