"""Tests the reference, tolerance and kernels of stack_clipped."""

from runpy import run_path

import numpy as np
import pytest
from astropy.stats import sigma_clip
from builtin_kernels import assert_right, kernels_on

import kernelmatch as km
from kernelmatch.plugins.loader import bundled_root
from kernelmatch.verification.evaluate import generate
from kernelmatch.verification.problem import solve

pytestmark = pytest.mark.filterwarnings("ignore:Input data contains invalid values")
NAN, INF = np.nan, np.inf
# The median is 0 and the standard deviation 2, so that -6 and 6 sit on the bounds.
ON_THE_BOUNDS = [-6, *[0] * 16, 6]


@pytest.fixture(scope="module")
def stack_clipped(catalog):
    return catalog.operation("stack_clipped")


def by_astropy(frames, sigma=3.0, iterations=5, **options):
    kept = sigma_clip(frames.astype(float), sigma, maxiters=iterations, axis=0, **options)
    return kept.mean(axis=0).filled(NAN).astype(np.float32)


def problem_of(operation, frames, **parameters):
    frames = np.ascontiguousarray(frames, np.float32)
    frames = frames.reshape(-1, 1, 1) if frames.ndim == 1 else frames
    return solve(operation, f"{len(frames)} frames", km.Inputs((frames,), parameters))


def rough_frames(count, shape=(6, 50)):
    """Return frames with long tails, every share of NaN and infinity, and ties in half the rows."""
    rng = np.random.default_rng(count)
    frames = rng.normal(0, 50, shape) + rng.standard_t(2, (count, *shape))
    frames[:, ::2] = frames[:, ::2].round()
    missing = rng.random(frames.shape) < np.linspace(-1, 1.1, shape[1])
    frames[missing] = rng.choice([NAN, INF, -INF], missing.sum())
    return frames.astype(np.float32)


@pytest.mark.parametrize("count", [1, 2, 3, 11, 32, 300])
@pytest.mark.parametrize(("sigma", "iterations"), [(3, 5), (3, 1), (2.2, 2), (1.3, 4), (1.7, 1000)])
def test_the_reference_agrees_with_astropy(stack_clipped, count, sigma, iterations):
    frames = rough_frames(count)
    wanted = by_astropy(frames, sigma, iterations)
    assert np.isnan(wanted).any()
    np.testing.assert_allclose(stack_clipped(frames, sigma, iterations), wanted, rtol=2e-7)


@pytest.mark.parametrize(
    ("values", "sigma", "wanted"),
    [
        ([7], 3, 7),
        ([NAN, INF, -INF], 3, NAN),
        ([INF, 1, NAN, 2], 3, 1.5),
        ([5] * 15 + [3e38], 3, 5),
        ([0.1, 0.7], 1, 0.4),
        ([*ON_THE_BOUNDS[:-1], 6.5], 3, 0),
        # 10 is clipped on the way, and the last bounds, 8 ± 2.6, take it back.
        ([0, 1, 3, 4, 5, 8, 8, 8, 10, 18], 1.5, 8.5),
    ],
)
def test_the_meaning_at_one_pixel(stack_clipped, values, sigma, wanted):
    problem = problem_of(stack_clipped, values, sigma=sigma)
    np.testing.assert_allclose(problem.expectation.wanted.item(), wanted, rtol=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize(
    "bad",
    [{"sigma": 0.9}, {"sigma": NAN}, {"sigma": INF}, {"iterations": 0}, {"iterations": 2**31}],
)
def test_parameters_out_of_range_are_refused(bad):
    with pytest.raises(km.KernelmatchError, match=f"{next(iter(bad))}=.* is out of range; give"):
        km.apply("stack_clipped", np.ones((3, 2, 2), np.float32), **bad)


def sample_deviation(values, axis):
    return np.nanstd(values, axis, ddof=1)


@pytest.mark.parametrize(
    "mistake",
    [
        {"sigma": 3.009},
        {"sigma": 2.991},
        {"stdfunc": sample_deviation},
        {"cenfunc": "mean"},
        {"iterations": 4},
        {"iterations": 6},
    ],
    ids=lambda mistake: "-".join(getattr(v, "__name__", f"{k}={v}") for k, v in mistake.items()),
)
def test_the_ordinary_probe_rejects_a_near_miss(stack_clipped, mistake):
    (frames,) = generate(stack_clipped, stack_clipped.inputs, (61, 67)).arrays
    problem = problem_of(stack_clipped, frames)
    assert problem.accepts([by_astropy(frames)])
    assert problem.mismatch([by_astropy(frames, **mistake)]).count >= 10


def test_the_probes_reject_a_kernel_that_never_takes_a_value_back(stack_clipped):
    inputs = generate(stack_clipped, stack_clipped.edge_cases["sigma 1.3"], (61, 67))
    problem = solve(stack_clipped, "tight bounds", inputs)
    # Given a function, astropy takes its slower path, on which a clipped value stays clipped.
    result = by_astropy(*inputs.arrays, **inputs.parameters, cenfunc=np.nanmedian)
    assert 3 <= problem.mismatch([result]).count < result.size / 100


def test_only_values_on_a_bound_may_go_either_way(stack_clipped):
    def accepted(values):
        problem = problem_of(stack_clipped, values, iterations=1)
        return [problem.accepts([np.float32([[mean]])]) for mean in (0, 6 / 17, -6 / 17, 0.4)]

    assert accepted(ON_THE_BOUNDS) == [True, True, True, False]
    assert accepted([*ON_THE_BOUNDS, 0]) == [True, False, False, False]


def test_few_pixels_of_a_star_field_get_more_than_rounding(catalog, stack_clipped):
    inputs = generate(stack_clipped, catalog.generators_of("stack_clipped")["stars"], (200, 300))
    expectation = solve(stack_clipped, "stars", inputs).expectation
    assert np.mean(expectation.atol > 4e-7 * expectation.wanted) < 1e-3


def test_clipping_removes_the_cosmic_rays_and_the_trail_of_the_star_field(catalog, stack_clipped):
    def stars(name):
        generator = catalog.generators_of(name)["stars"]
        return generate(catalog.operation(name), generator, (200, 300)).arrays[0]

    clean, spoilt = stars("stack_mean"), stars("stack_clipped")
    hit = (spoilt != clean).sum(axis=(1, 2))
    assert hit.max() > 5 * 300 and 5 < np.median(hit) < 100
    assert np.array_equal(spoilt, spoilt.astype(np.uint16))
    sky = clean.mean(axis=0) < 1500
    errors = [
        np.abs(result - clean.mean(axis=0))[sky].max()
        for result in (spoilt.mean(axis=0), stack_clipped(spoilt))
    ]
    assert errors[0] > 200 and errors[1] < 15


def test_the_network_sorts_all_zeros_and_ones_and_any_count_to_130():
    file = bundled_root() / "implementations" / "common" / "sorting_networks.py"
    sorting_network = run_path(file)["sorting_network"]
    for count in range(1, 131):
        # By the zero-one principle, the first kind of input proves a network right for all values.
        if count <= 16:
            rows = (np.arange(1 << count) >> np.arange(count)[:, None]) & 1
        else:
            rows = np.random.default_rng(count).random((count, 100))
        wanted, rows = np.sort(rows, axis=0), list(rows)
        for low, high in sorting_network(count).tolist():
            pair = rows[low], rows[high]
            rows[low], rows[high] = np.minimum(*pair), np.maximum(*pair)
        np.testing.assert_array_equal(rows, wanted, f"{count} slots")


def test_kernels_on_dense_ties_and_at_the_counts_where_they_change_method(
    catalog, stack_clipped, backend
):
    kernels = kernels_on(catalog, "stack_clipped", backend)
    rng = np.random.default_rng(0)
    few_counts = np.where(rng.random((32, 40, 250)) < 0.6, NAN, rng.poisson(2, (32, 40, 250)))
    problems = [
        problem_of(stack_clipped, few_counts, sigma=2.0),
        problem_of(stack_clipped, 60000 + few_counts),
        *(problem_of(stack_clipped, rough_frames(count)) for count in (25, 72, 129)),
    ]
    assert np.mean(problems[0].expectation.atol > 1e-3) > 0.003  # These sit exactly on a bound.
    for kernel in kernels.values():
        for problem in problems:
            assert_right(backend, kernel, problem)


@pytest.mark.parametrize("sigma", [1.5, 2.5, 3, 4])
def test_a_stack_is_doubted_exactly_when_it_cannot_clip_a_lone_outlier(stack_clipped, sigma):
    for count in range(1, 20):
        frames = np.float32([1e6, *[0] * (count - 1)]).reshape(-1, 1, 1)
        assert any(stack_clipped.doubts(frames, sigma)) == stack_clipped(frames, sigma).any(), count
