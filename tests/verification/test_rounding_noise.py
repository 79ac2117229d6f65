"""The measured tolerance admits the reference's own rounding errors, and no larger ones."""

import numpy as np
import pytest
from scipy import special, stats

import kernelmatch as km
from kernelmatch.verification.loose_tolerance import weak_data_cautions
from kernelmatch.verification.problem import solve

HAS_LONG_DOUBLE = np.finfo(np.longdouble).nmant > 52
pytestmark = pytest.mark.skipif(not HAS_LONG_DOUBLE, reason="the other ports are in long double")


class OtherLibrary:
    """NumPy, with elementary functions that round the other way in about one case in ten."""

    def __getattr__(self, name):
        def function(x):
            exact = getattr(np, name)(x.astype(np.result_type(x, np.longdouble)))
            error = np.random.default_rng(1).uniform(-2e-17, 2e-17, x.shape)
            return (exact + exact * error).astype(x.dtype)

        return function


def put_price(library, spot, strike, years):
    def normal_cdf(d):
        return 1 / (1 + library.exp(-1.5976 * d - 0.070566 * d**3))

    spread, discounted = 0.3 * np.sqrt(years), strike * library.exp(-0.02 * years)
    d = library.log(spot / discounted) / spread + spread / 2
    return spot * normal_cdf(d) - discounted * normal_cdf(d - spread) - spot + discounted


def cast_first(function):
    return lambda library, *arrays: function(library, *(np.asarray(a, float) for a in arrays))


def uniform(*limits):
    return lambda rng, size: tuple(rng.uniform(*pair, size) for pair in limits)


OPTIONS = uniform((5, 30), (1, 100), (0.25, 10))
CASES = {
    "put": (put_price, OPTIONS),
    "put, cast": (cast_first(put_price), OPTIONS),
    "1 - cos": (lambda library, x: 1 - library.cos(x), uniform((-1e-3, 1e-3))),
    "1 - cos, cast": (cast_first(lambda library, x: 1 - library.cos(x)), uniform((-1, 1))),
    "expm1 / x": (lambda library, x: (library.exp(x) - 1) / x, uniform((-1, 1))),
    "sinh": (lambda library, x: library.exp(x) - library.exp(-x), uniform((-1e-3, 1e-3))),
    "sech squared": (lambda library, x: 1 - library.tanh(x) ** 2, uniform((-25, 25))),
    "complex expm1": (
        lambda library, z: library.exp(z) - 1,
        lambda rng, size: (1e-3 * (rng.random(size) + 1j * rng.random(size)),),
    ),
}


def problem_of(function, *arrays):
    references = {1: lambda a: function(a), 3: lambda a, b, c: function(a, b, c)}
    declare = km.operation(inputs=lambda shape, rng: arrays, tolerance="measured", name="f")
    return solve(declare(references[len(arrays)]), "", km.Inputs(arrays))


def in_single_precision(array):
    return array.astype("c8" if array.dtype.kind == "c" else "f4")


@pytest.mark.parametrize("case", CASES)
def test_another_librarys_rounding_passes_and_lost_precision_does_not(case):
    function, make = CASES[case]
    arrays = make(np.random.default_rng(0), 20_000)
    problem = problem_of(lambda *arrays: function(np, *arrays), *arrays)
    wanted, other = problem.expectation.wanted, function(OtherLibrary(), *arrays)
    assert (other != wanted).any() and problem.mismatch([other]) is None
    with np.errstate(all="ignore"):
        assert not problem.accepts(
            [function(np, *map(in_single_precision, arrays)).astype(wanted.dtype)]
        )
    assert not problem.accepts([in_single_precision(wanted).astype(wanted.dtype)])
    assert not problem.accepts([wanted * (1 + 1e-8 if case == "1 - cos" else 1 + 1e-11)])


def copied_into_zeros(x):
    copy = np.zeros(x.shape)
    copy[:] = x
    return copy


def imported_inside(x):
    from numpy import ascontiguousarray

    return ascontiguousarray(x, "float64")


CASTS = {
    "asarray": lambda x: np.asarray(x, dtype=float),
    "array": lambda x: np.array(x, np.float64),
    "astype": lambda x: x.astype(np.float64),
    "astype after where": lambda x: np.where(x > 0, x, 0).astype("f8"),
    "zeros": copied_into_zeros,
    "imported inside": imported_inside,
}


@pytest.mark.parametrize("dtype", ["f8", "f4", "u2"])
@pytest.mark.parametrize("cast", CASTS.values(), ids=CASTS)
def test_a_cast_to_float64_does_not_hide_the_rounding_after_it(cast, dtype):
    def slope(library, x):
        x = cast(x) / 1000
        return (library.tanh(x + 1e-10) - library.tanh(x)) / 1e-10

    x = np.random.default_rng(0).uniform(1, 1000, 5000).astype(dtype)
    problem = problem_of(lambda x: slope(np, x), x)
    exact = np.cosh(x.astype(float) / 1000) ** -2
    assert problem.accepts([slope(OtherLibrary(), x)]) and problem.accepts([exact])
    assert not problem.accepts([exact * 1.0001])
    assert not list(weak_data_cautions(problem))


def test_an_updated_input_gets_the_same_allowance():
    @km.operation(inputs=lambda shape, rng: rng.random(shape), tolerance="measured", updates=("x",))
    def versine(x):
        x[...] = 1 - np.cos(x.astype(float))

    x = np.random.default_rng(0).uniform(0, 1e-5, 5000)
    problem = solve(versine, "", km.Inputs((x,)))
    exact = 2 * np.sin(x / 2) ** 2
    assert problem.accepts([exact]) and not problem.accepts([exact * 1.001])


def test_deliberate_rounding_after_a_cast_is_still_required():
    x = np.random.default_rng(0).random(5000)
    assert not problem_of(lambda x: np.round(np.asarray(x, float), 9), x).accepts([x])


@pytest.mark.parametrize(
    "cdf",
    [special.ndtr, lambda x: special.erfc(-x / 2**0.5) / 2, lambda x: stats.norm.cdf(x)],
    ids=["ndtr", "erfc", "norm"],
)
def test_scipys_functions_do_not_hide_the_rounding_around_them(cdf):
    x = np.random.default_rng(0).uniform(-2, 2, 5000)
    problem = problem_of(lambda x: (cdf(x + 1e-9) - cdf(x)) / 1e-9, x)
    density = stats.norm.pdf(x)
    assert problem.accepts([density]) and not problem.accepts([density * 1.0001])


def test_a_slightly_wrong_constant_fails_where_results_cancel():
    spot, strike, years = OPTIONS(np.random.default_rng(0), 5000)
    problem = problem_of(lambda *arrays: put_price(np, *arrays), spot, strike, years)
    assert not problem.accepts([put_price(np, spot, strike, years * (1 + 1e-12))])


@pytest.mark.parametrize("size", [1, 1000, 300_000])
def test_a_more_accurate_formula_passes(size):
    x = np.random.default_rng(0).uniform(0, 1e-8, size)
    problem = problem_of(lambda x: np.log(1 + x), x)
    assert problem.accepts([np.log1p(x)])
    assert not problem.accepts([np.log1p(x) + 1e-14])


@pytest.mark.parametrize("shape", [(100, 2000), (4000,)])
def test_a_variance_from_two_means_may_be_summed_in_another_order(shape):
    def variance(x):
        return np.asarray((x * x).mean(axis=0) - x.mean(axis=0) ** 2)

    x = 1e4 + np.random.default_rng(0).standard_normal(shape)
    problem = problem_of(variance, x)
    assert problem.accepts([variance(x[::-1].copy())]) and problem.accepts([x.var(axis=0)[...]])
    assert not problem.accepts([x.var(axis=0, ddof=1)[...]])
    assert not problem.accepts([variance(in_single_precision(x).astype(float)[:-1])])


def test_rounding_that_builds_up_over_many_steps_passes():
    def evolve(psi, transform=np.fft.fft2, real=float):
        drift = np.exp(-1j * (np.arange(len(psi)) / 7).astype(real).astype(float))
        for _ in range(200):
            psi = np.fft.ifft2(drift * transform(psi))
        return psi

    psi = np.random.default_rng(0).random((32, 32)) + 0j
    problem = problem_of(evolve, psi)
    assert problem.accepts([evolve(psi, lambda a: np.fft.fft2(a.T).T)])
    assert not problem.accepts([evolve(psi, real=np.float32)])


@pytest.mark.parametrize(
    ("reference", "wrong"),
    [
        (lambda x: np.round(x, 9), lambda x: x),
        (lambda x: np.sort(x), lambda x: np.sort(x) + 1e-12),
        (lambda x: np.abs(x - 0.5), lambda x: np.abs(x - 0.5) + 1e-13),
        (lambda x: x[x > 0.5].sum(), lambda x: x[x > 0.5][1:].sum()),
    ],
    ids=["round", "sort", "kink", "threshold"],
)
def test_steps_and_kinks_are_not_taken_for_rounding(reference, wrong):
    x = np.random.default_rng(0).random(50_000)
    x[:5000] = 0.5 + 1e-9 * x[:5000]
    assert not problem_of(reference, x).accepts([np.asarray(wrong(x))])


def test_a_lone_small_result_in_a_large_array_is_held_to_its_own_size():
    x = 1 + np.random.default_rng(0).random(600_000, np.float32)
    x[1] = 1e-40
    problem = problem_of(lambda x: x * np.float32(1e30), x)
    assert problem.mismatch([np.where(x < 1, 0, problem.expectation.wanted)]).worst_index == (1,)
