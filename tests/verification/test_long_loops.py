"""Loops are checked tightly at a few steps, and as far as rounding allows at the full count."""

import itertools

import numpy as np
import pytest

import kernelmatch as km
from kernelmatch.backends import open_backend
from kernelmatch.verification import problem as problems
from kernelmatch.verification.cheap_calls import Resizer
from kernelmatch.verification.compare import Expectation, Outliers, find_mismatch
from kernelmatch.verification.evaluate import generate
from kernelmatch.verification.guarded_buffers import GuardedBuffers
from kernelmatch.verification.loose_tolerance import (
    LooseToleranceError,
    refuse_loose_tolerance,
    weak_data_cautions,
)
from kernelmatch.verification.probes import probes_for
from kernelmatch.verification.problem import solve, solve_with_parameters
from kernelmatch.verification.related_problems import related_problems
from kernelmatch.verification.shape_inference import shape_rule_of
from kernelmatch.verification.verifier import Verifier, WrongResultError, verify_probes

SLOW_OR_NOT = pytest.mark.parametrize("is_slow", [False, True], ids=["measured", "estimated"])


def loop(inputs=lambda shape, rng: rng.random(shape), step_counts="steps", size=(600,), **options):
    return km.operation(
        inputs=inputs, tolerance="measured", step_counts=step_counts, reference_size=size, **options
    )


class Workload:
    """The problems that the planner would make, with the reference taken as slow or as fast."""

    def __init__(self, operation, is_slow=False):
        size = operation.reference_size
        resizer = Resizer(size, lambda size: generate(operation, operation.inputs, size), {})
        inputs = resizer.make_inputs(size)
        parameters = {**operation.defaults, **inputs.parameters}
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(problems, "SLOW_CALL_SECONDS", np.inf)
            self.full = solve_with_parameters(
                operation,
                "data",
                inputs.arrays,
                parameters,
                None,
                resizer,
                0 if is_slow else np.inf,
            )
            self.related = related_problems(operation, self.full, resizer)

    def failures(self, function):
        """Return the labels of the problems that the function gets wrong."""

        def results(problem):
            returned = function(*problem.arrays, **problem.parameters)
            return [*map(np.asarray, returned if isinstance(returned, tuple) else [returned])]

        everything = (*self.related.problems, self.full)
        return [problem.label for problem in everything if not problem.accepts(results(problem))]


def as_kernel(function):
    def kernel(out, *arrays, **parameters):
        out[...] = function(*arrays, **parameters)

    return kernel


@loop()
def diffuse(x, steps=60):
    for _ in range(steps):
        x = x + 0.2 * (np.roll(x, 1) + np.roll(x, -1) - 2 * x)
    return x


def diffuse_otherwise(x, steps, drift_from=np.inf):
    for step in range(steps):
        x = 0.6 * x + 0.2 * np.roll(x, 1) + 0.2 * np.roll(x, -1) + 1e-11 * (step >= drift_from)
    return x


@loop()
def logistic(x, steps=200):
    for _ in range(steps):
        x = 3.9 * x * (1 - x)
    return x


def logistic_otherwise(x, steps):
    for _ in range(steps):
        x = 3.9 * (x - x * x)
    return x


@pytest.fixture(scope="module", params=[False, True], ids=["measured", "estimated"])
def stable(request):
    return Workload(diffuse, request.param)


@pytest.fixture(scope="module", params=[False, True], ids=["measured", "estimated"])
def chaotic(request):
    return Workload(logistic, request.param)


def test_probes_take_a_few_steps_odd_and_even_and_none():
    probes = probes_for(logistic)
    assert {p.parameters["steps"] for p in (probes.ordinary, *probes.awkward_shapes)} == {2}
    assert sorted(p.parameters["steps"] for p in probes.other_step_counts) == [0, 1, 3, 4, 7]
    assert [
        p.parameters["steps"] for p in probes_for(logistic, {"steps": 1}).other_step_counts
    ] == [0]
    verify_probes(open_backend("numpy"), logistic, as_kernel(logistic_otherwise))


@pytest.mark.parametrize(
    "steps_taken",
    [
        pytest.param(lambda steps: 200, id="ignores the count"),
        pytest.param(lambda steps: steps + 1, id="one too many"),
        pytest.param(lambda steps: max(0, steps - 1), id="one too few"),
        pytest.param(lambda steps: steps - steps % 2, id="stale buffer after an odd count"),
        pytest.param(lambda steps: max(1, steps), id="always takes a step"),
    ],
)
def test_a_wrong_count_fails_on_the_probes_even_in_a_chaotic_loop(steps_taken):
    kernel = as_kernel(lambda x, steps: logistic(x, steps_taken(steps)))
    with pytest.raises(WrongResultError, match=r"on a probe of size \d+ with steps=\d"):
        verify_probes(open_backend("numpy"), logistic, kernel)


def test_a_stable_loop_is_checked_at_the_full_count(stable):
    assert stable.failures(diffuse_otherwise) == []
    assert stable.related.unchecked == ""
    assert [p.parameters["steps"] for p in stable.related.problems[:3]] == [1, 2, 5]
    assert "data" in stable.failures(lambda x, steps: diffuse_otherwise(x, steps, drift_from=50))
    assert "data" in stable.failures(lambda x, steps: diffuse(x, min(steps, 59)))


def test_a_chaotic_loop_passes_and_is_reported_as_unchecked(chaotic):
    assert (
        np.abs(logistic_otherwise(*chaotic.full.arrays, 200) - logistic(*chaotic.full.arrays)).max()
        > 0.5
    )
    assert chaotic.failures(logistic_otherwise) == []
    assert chaotic.related.unchecked.startswith("The full count, steps=200, could not be checked:")
    assert "this data with steps=1, steps=2" in chaotic.related.unchecked
    assert list(weak_data_cautions(chaotic.full)) == []


def test_what_can_be_checked_of_a_chaotic_loop_still_is(chaotic):
    def wrong_only_at_full_size(x, steps):
        return logistic(x, steps) + 1e-9 * (np.arange(x.size) == 599)

    assert "data with steps=1" in chaotic.failures(wrong_only_at_full_size)
    assert chaotic.failures(lambda x, steps: logistic(x, min(steps, 10)))
    assert "data" in chaotic.failures(lambda x, steps: logistic(x, steps) * np.nan)


def test_the_shorter_problems_expose_a_cached_count_and_a_race_that_chaos_hides(chaotic):
    def check(function):
        backend = open_backend("numpy")
        buffers = GuardedBuffers(backend, chaotic.full)
        Verifier(backend, as_kernel(function)).check_related(buffers, chaotic.related.problems)
        assert buffers.problem is chaotic.full

    counts, calls = {}, itertools.count(1)
    check(logistic_otherwise)
    with pytest.raises(WrongResultError, match="on data with steps=2"):
        check(lambda x, steps: logistic(x, counts.setdefault(x.ctypes.data, steps)))
    with pytest.raises(WrongResultError, match="right on some calls and wrong on others"):
        check(lambda x, steps: logistic(x, steps) + 1e-6 * (next(calls) == 20))


def test_the_stable_elements_beside_chaotic_ones_keep_a_tight_bound():
    @loop(lambda shape, rng: np.linspace(2.6, 4, shape[0]))
    def bifurcation(r, steps=300):
        x = np.full_like(r, 0.3)
        for _ in range(steps):
            x = r * x * (1 - x)
        return x

    workload = Workload(bifurcation)
    wanted = workload.full.expectation.wanted
    assert 0.1 < workload.full.unchecked_share < 0.4
    assert "could not be checked in every element" in workload.related.unchecked
    assert not workload.full.accepts([wanted + 1e-11 * (np.arange(wanted.size) == 50)])


def test_a_chaotic_loop_up_to_an_end_time_is_checked_at_earlier_ones():
    @loop(step_counts={"end": 0.01})
    def timed(x, end=2.0):
        return logistic(x, int(end / 0.01))

    workload = Workload(timed)
    assert workload.related.unchecked.startswith("The full count, end=2.0, could not be checked")
    assert not workload.failures(lambda x, end: logistic_otherwise(x, int(end / 0.01)))
    failures = workload.failures(lambda x, end: logistic_otherwise(x, int(end / 0.01) + 1))
    assert failures[:3] == [f"data with end={end}" for end in (0.015, 0.025, 0.055)]
    with pytest.raises(km.KernelmatchError, match="give it a positive length"):
        loop(step_counts={"end": 0})(timed.reference)


def test_a_chaotic_loop_with_no_step_count_is_told_to_get_one():
    @loop(step_counts=())
    def fixed(x):
        return logistic(x)

    assert "make its count a parameter" in " ".join(weak_data_cautions(Workload(fixed).full))


def test_a_chaotic_loop_over_scalars_passes():
    @loop(size=(300,))
    def one_by_one(x, steps=80):
        return np.array([logistic(value, steps) for value in x.tolist()])

    assert Workload(one_by_one).failures(logistic_otherwise) == []


@loop(None, "limit", (61, 49), axes=("width", "height"))
def mandelbrot(width, height, limit=100):
    x, y = np.meshgrid(np.linspace(-2, 1, width), np.linspace(-1.2, 1.2, height))
    c = x + 1j * y
    z, count = np.zeros_like(c), np.zeros(c.shape, np.int32)
    for _ in range(limit):
        alive = np.abs(z) <= 2
        z[alive] = z[alive] ** 2 + c[alive]
        count += alive
    return count


def mandelbrot_otherwise(width, height, limit, radius=2.0):
    """Its grid is rounded once, as with a fused multiply-add, and it takes no square root."""
    x = (-2 + np.arange(width) * np.longdouble(3 / (width - 1))).astype(float)
    y = (-1.2 + np.arange(height) * np.longdouble(2.4 / (height - 1))).astype(float)[:, None]
    y = y + 1e-16 * (y == 0)
    a = b = np.zeros((height, width))
    count = np.zeros(a.shape, np.int32)
    for _ in range(limit):
        alive = a * a + b * b <= radius**2
        a, b = np.where(alive, a * a - b * b + x, a), np.where(alive, 2 * a * b + y, b)
        count += alive
    return count


@SLOW_OR_NOT
def test_escape_counts_may_flip_only_where_rounding_decides(is_slow):
    workload = Workload(mandelbrot, is_slow)
    full, got = workload.full, mandelbrot_otherwise(61, 49, 100)
    assert workload.failures(mandelbrot_otherwise) == []
    assert full.count_excused([got]) == np.count_nonzero(got != full.expectation.wanted) > 0
    assert workload.failures(lambda **values: mandelbrot_otherwise(**values, radius=2.01))
    for skipped in (np.s_[24], np.s_[-1, -3:]):
        dropped = got.copy()
        dropped[skipped] = 50
        assert not full.accepts([dropped])


@pytest.mark.parametrize(
    ("wrong", "value", "passes"),
    [
        (np.s_[[3, 9, 9], [5, 1, 30]], 7, True),
        (np.s_[[3, 9, 9], [5, 1, 30]], -1, False),
        (np.s_[1:-1:2, 1:-1:4], 7, False),
        (np.s_[5], 7, False),
        (np.s_[1:-1, 6], 7, False),
        (np.s_[-1, -1], 7, False),
        (np.s_[0, :2], 7, False),
    ],
    ids=["scattered", "out of range", "too many", "a row", "a column", "the tail", "the head"],
)
def test_outliers_must_be_few_in_range_and_apart(wrong, value, passes):
    wanted = 2 * np.arange(20 * 40).reshape(20, 40)
    got = wanted.copy()
    got[wrong] = value
    expectation = Expectation(wanted, outliers=Outliers.within_range_of(wanted, 50))
    assert (find_mismatch(got, expectation) is None) == passes


def test_a_slow_call_with_no_threshold_gets_no_outliers():
    @loop(step_counts=(), size=(5000,))
    def rectified(x):
        return np.maximum(np.exp(x) - 1.5, 0)

    full = Workload(rectified, is_slow=True).full
    assert full.accepts([np.maximum(np.expm1(full.arrays[0]) - 0.5, 0)])
    assert not full.accepts([full.expectation.wanted + 1e-9 * (np.arange(5000) == 2500)])


@pytest.mark.parametrize("bins", [2, 50])
def test_the_large_counts_of_a_slow_call_may_drift_a_little(bins):
    @loop(lambda shape, rng: rng.random(shape, np.float32), step_counts=(), size=(1_000_000,))
    def histogram(x):
        counts = np.bincount((np.sqrt(x) * (bins - 0.5)).astype(int), minlength=bins)
        return counts[0] if bins == 2 else counts

    full = Workload(histogram, is_slow=True).full
    wanted = full.expectation.wanted
    assert full.accepts([np.asarray(wanted + 2)])
    assert not full.accepts([np.asarray(wanted + wanted // 20)])


def relax(x, tolerance, limit):
    change, count = np.inf, 0
    while change > tolerance and count < limit:
        new = 0.9 * x + 0.1 * np.roll(x, 1) * 0.7 + 0.3
        change, x, count = np.abs(new - x).max(), new, count + 1
    return x, count


def relax_once_more(x, tolerance, limit):
    return relax(x, 0, min(limit, relax(x, tolerance, limit)[1] + 1))


@loop(step_counts="limit")
def converge(x, tolerance=1e-3, limit=900):
    return relax(x, tolerance, limit)


def test_a_while_loop_may_take_one_step_more_only_if_rounding_decides():
    x = np.random.default_rng(0).random(600)
    tie = np.abs(relax(x, 0, 100)[0] - relax(x, 0, 99)[0]).max()
    for tolerance, passes in ((tie, True), (1.01 * tie, False)):
        problem = solve(converge, "data", km.Inputs((x,), {"tolerance": float(tolerance)}))
        longer = relax_once_more(x, tolerance, 900)
        assert problem.accepts([*map(np.asarray, longer)]) == passes


def test_a_slow_while_loop_may_take_one_step_more_at_the_full_size_alone():
    failures = Workload(converge, is_slow=True).failures(relax_once_more)
    assert failures == ["inputs of size 300 with limit=900"]


def test_noise_cannot_keep_a_loop_from_converging():
    @loop(step_counts="unused")
    def settle(x, unused=9):
        while not np.array_equal(new := 0.5 * x + 0.35, x):
            x = new
        return x

    full = Workload(settle).full
    assert full.accepts([np.full(600, 0.7)])
    assert not full.accepts([np.full(600, 0.7 + 1e-11)])


def test_a_parameter_that_matters_only_after_many_steps_cannot_be_ignored():
    @loop()
    def forced(x, steps=30, start=20):
        for step in range(steps):
            x = 0.9 * x + (step >= start)
        return x

    verifier = Verifier(open_backend("numpy"), as_kernel(lambda x, steps, start: forced(x, steps)))
    probes = verifier.verify_probes(probes_for(forced))
    with pytest.raises(WrongResultError, match="ignores start"):
        verifier.verify_parameters(probes)


def test_a_complex_parameter_cannot_be_ignored():
    @loop(step_counts=())
    def shifted(x, c=0.3 + 0.5j):
        return x * x + c

    verifier = Verifier(open_backend("numpy"), as_kernel(lambda x, c: shifted(x)))
    with pytest.raises(WrongResultError, match="ignores c"):
        verifier.verify_parameters(verifier.verify_probes(probes_for(shifted)))


@SLOW_OR_NOT
@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_complex_results_are_checked_in_both_parts(dtype, is_slow):
    @loop(lambda shape, rng: (rng.random(shape) + 1j * rng.random(shape)).astype(dtype))
    def rotate(psi, steps=20):
        for _ in range(steps):
            psi = psi * np.exp(-0.1j * np.abs(psi) ** 2)
        return psi

    def otherwise(psi, steps):
        for _ in range(steps):
            angle = 0.1 * (psi.real**2 + psi.imag**2)
            psi = psi * (np.cos(angle) - 1j * np.sin(angle))
        return psi

    workload, error = Workload(rotate, is_slow), 100 * np.finfo(dtype).eps ** 0.75
    assert workload.failures(otherwise) == []
    for spoil in (np.conj, lambda z: z + 1j * error, lambda z: z * np.exp(1j * error)):
        failures = workload.failures(lambda psi, steps: spoil(otherwise(psi, steps)).astype(dtype))  # noqa: B023
        assert "data with steps=1" in failures
    verifier = Verifier(open_backend("numpy"), as_kernel(lambda *a, **k: np.conj(rotate(*a, **k))))
    with pytest.raises(WrongResultError, match="wrong values"):
        verifier.check(GuardedBuffers(open_backend("numpy"), workload.full))


def test_exact_arithmetic_in_floats_stays_exact():
    @loop(lambda shape, rng: rng.integers(0, 2, shape).astype(np.float32))
    def rule_30(x, steps=50):
        for _ in range(steps):
            code = 4 * np.roll(x, 1) + 2 * x + np.roll(x, -1)
            x = ((code >= 1) & (code <= 4)).astype(np.float32)
        return x

    assert Workload(rule_30).full.unchecked_share == 0


def test_a_history_keeps_its_real_length_and_a_minimum_count_is_respected():
    @loop()
    def history(x, steps=40):
        return np.stack([diffuse(x, step) for step in range(10, steps, 10)])

    assert shape_rule_of(history).output.axes == (3, "n")
    assert probes_for(history).ordinary.parameters["steps"] == 16


def test_a_stated_tolerance_is_judged_at_the_full_count():
    def drift(x, steps=1000):
        return x + steps * 1e-4

    def refuse(atol):
        operation = km.operation(
            inputs=lambda shape, rng: 1 + rng.random(shape), atol=atol, step_counts="steps"
        )(drift)
        refuse_loose_tolerance(operation, probes_for(operation).ordinary)

    refuse(1e-3)
    with pytest.raises(LooseToleranceError):
        refuse(0.5)


@pytest.mark.parametrize("name", ["x", "rate", "missing"])
def test_a_step_count_must_be_an_integer_parameter(name):
    with pytest.raises(km.KernelmatchError, match=f"names {name}, which is not an integer"):
        loop(step_counts=name, name="decay")(lambda x, rate=0.5: rate * x)
