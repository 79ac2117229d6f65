"""Right ports pass whatever their guards and their data, and planted faults in them still fail."""

from itertools import count

import numba
import numpy as np
import pytest

import kernelmatch as km
from kernelmatch.backends import open_backend
from kernelmatch.core.libraries import PORTED_BACKENDS
from kernelmatch.core.plain_functions import is_text_argument
from kernelmatch.functions.arguments import bind_examples
from kernelmatch.functions.bounds_checks import with_bounds_checks
from kernelmatch.functions.timeout import cpu_time_limit
from kernelmatch.functions.wrapping import analyse_and_port
from kernelmatch.verification import probe_sizes
from kernelmatch.verification.buffers import CompiledKernel
from kernelmatch.verification.evaluate import generate
from kernelmatch.verification.guarded_buffers import GuardedBuffers
from kernelmatch.verification.probes import probes_for
from kernelmatch.verification.problem import UndecidedError, solve
from kernelmatch.verification.verifier import Verifier, WrongResultError, verify_probes

RNG = np.random.default_rng(0)


def wrapped(function, *examples):
    arguments = bind_examples(function.__name__, function, examples, {}, {})
    info, ports, _ = analyse_and_port(function.__name__, function, arguments)
    return info, info.operation(function), ports


def verified(operation, function):
    def kernel(out, *arrays, **parameters):
        out[...] = function(*arrays, **parameters)

    return verify_probes(open_backend("numpy"), operation, CompiledKernel(kernel))


def only(is_supported, function):
    def kernel(*arrays, **parameters):
        if not is_supported(*arrays, **parameters):
            raise km.Unsupported("not these")
        return function(*arrays, **parameters)

    return kernel


def with_stale_result(function):
    results = {}
    return lambda *arrays, **parameters: results.setdefault(
        repr(([array.shape for array in arrays], parameters)), function(*arrays, **parameters)
    )


@numba.njit(parallel=True)
def mark(x):
    out = np.zeros(x.size)
    for i in numba.prange(x.size):
        out[i] = x[i] + x[20]
    return out


@numba.njit("float64(float64[:], int64)")
def element(x, i):
    return x[i]


def with_jitted_helper(x):
    return x + element(x, 20.0)


@pytest.mark.slow
@pytest.mark.parametrize("function", [mark, with_jitted_helper])
def test_probes_never_take_jitted_code_out_of_bounds(function):
    x = RNG.random(300)
    with cpu_time_limit(0.05):  # Compiling takes longer, and does not count.
        assert np.array_equal(with_bounds_checks(function)(x), x + x[20])
    _, operation, _ = wrapped(function, x)
    with pytest.raises(IndexError):
        operation.reference(x[:7])
    probes = probes_for(operation)
    assert {"1", "2", "7"} <= set(probes.skipped)
    assert probes.awkward_shapes


def test_a_function_without_jitted_code_is_not_copied():
    assert with_bounds_checks(frames) is frames


def frames(x):
    first, *others = x
    return first * sum(others)


def test_an_axis_that_the_ports_fix_stays_fixed_in_their_probes():
    _, operation, ports = wrapped(frames, RNG.random((6, 20, 22)))
    assert ports.implementations
    assert operation.port_limits.tied_lengths == (None, 1, 2)
    assert probes_for(operation).ordinary_size[0] != 6
    probes = verified(operation, only(lambda x: len(x) == 6, frames))
    assert not probes.is_examples
    assert {problem.arrays[0].shape[0] for problem in probes.awkward_shapes} == {6}

    def wrong_if_thin(x):
        return frames(x) + (x.shape[1] == 1)

    with pytest.raises(WrongResultError, match="6x1x"):
        verified(operation, only(lambda x: len(x) == 6, wrong_if_thin))


def smooth(x, steps):
    for _ in range(steps):
        x = 0.5 * (x + np.roll(x, 1))
    return x


def test_a_kernel_that_takes_only_the_examples_is_verified_on_other_values_of_their_shapes():
    _, operation, _ = wrapped(smooth, RNG.random(50), 9)

    def is_like_examples(x, steps):
        return (x.size, steps) == (50, 9)

    assert verified(operation, only(is_like_examples, smooth)).is_examples
    with pytest.raises(WrongResultError):
        verified(operation, only(is_like_examples, lambda x, steps: smooth(x, steps - 1)))
    with pytest.raises(WrongResultError, match="cached"):
        verified(operation, only(is_like_examples, with_stale_result(smooth)))
    with pytest.raises(km.Unsupported, match="cannot be verified"):
        verified(operation, only(lambda x, steps: False, smooth))


def sweep(u, n, steps):
    history = np.zeros(steps + 1)
    for _ in range(steps):
        for j in range(1, n - 1):
            u[1 : n - 1, j] += u[1 : n - 1, j - 1] / 2
    return history[:steps] + u.sum()


def test_a_parameter_that_cuts_an_input_is_no_step_count():
    info, operation, _ = wrapped(sweep, RNG.random((40, 40)), 40, 5)
    assert (operation.step_counts, info.length_names) == (("steps",), ("n",))


def bin_of(x, edges):
    return np.searchsorted(edges, x)


def test_a_table_that_is_searched_stays_sorted():
    examples = RNG.random(500), np.linspace(0, 1, 40)
    info, operation, _ = wrapped(bin_of, *examples)
    for generator in operation.inputs, info.datasets()[0].generate:
        for size in (61, 7), (600, 100):
            x, edges = generate(operation, generator, size).arrays
            assert (x.size, edges.size) == size
            assert (np.diff(edges) > 0).all()
    assert wrapped(lambda x, y: np.outer(x, y), *examples)[0].sorted_inputs == ()


def chaotic(x):
    for _ in range(100):
        x = 3.9 * x * (1 - x)
    return x


def test_a_chaotic_loop_of_a_fixed_count_is_neither_wrong_nor_passed():
    _, operation, _ = wrapped(chaotic, RNG.uniform(0.1, 0.9, 300))

    def reordered(x):
        for _ in range(100):
            x = 3.9 * (x - x * x)
        return x

    for kernel in reordered, np.sqrt:
        with pytest.raises(UndecidedError, match="make its count an argument"):
            verified(operation, kernel)


def factor(a, dot=np.dot):
    a = a.copy()
    for i in range(len(a)):
        for j in range(i):
            a[i, j] = (a[i, j] - dot(a[i, :j], a[j, :j])) / a[j, j]
        a[i, i] = np.sqrt(a[i, i] - dot(a[i, :i], a[i, :i]))
    return a


def test_only_what_rounding_decides_is_left_unjudged_on_a_singular_matrix():
    root = RNG.random((12, 12))
    definite = root @ root.T + np.eye(12)
    operation = wrapped(factor, definite)[1]
    tiled = solve(operation, "tiles", km.Inputs((np.tile(definite, (2, 2)),)))
    with np.errstate(all="ignore"):
        got = factor(tiled.arrays[0], lambda p, q: sum((p * q)[::-1]))
    got.flat[tiled.expectation.undecided] = 5.0
    assert tiled.mismatch([got])
    with pytest.raises(UndecidedError):
        tiled.refuse_if_undecided([got])
    got[11, 3] *= 1 + 1e-9
    tiled.refuse_if_undecided([got])
    assert not solve(operation, "its own", km.Inputs((definite,))).expectation.undecided.size


def test_thresholds_and_exact_tests_are_not_undecided():
    def masked(x):
        return np.where(x == 0.7, np.nan, np.where(x > 0.3, x, -5.0))

    x = RNG.choice([0.3, 0.7, 0.9], 300)
    problem = solve(wrapped(masked, x)[1], "ties", km.Inputs((x,)))
    assert problem.expectation.alternatives
    assert not problem.expectation.undecided.size


@pytest.mark.parametrize("steps", [2, 8])
def test_cancellation_behind_a_cast_and_scipy_is_allowed_for(steps):
    signal = pytest.importorskip("scipy.signal")
    weights = np.array([[1, 2, 1], [2, 0, 2], [1, 2, 1]]) / 12

    def flow(image, steps, scale=1.0):
        slope = signal.convolve2d(image.astype(np.float32), weights, "same") - 0.5
        u = np.zeros(image.shape)
        for _ in range(steps):
            mean = signal.convolve2d(u, weights * scale, "same") / scale
            u = mean - slope * (slope * mean + slope - 0.1) / (0.01 + slope**2)
        return u

    image = RNG.random((40, 40))
    problem = solve(wrapped(flow, image, steps)[1], "an image", km.Inputs((image,)))
    rounded_otherwise = flow(image, steps, 3.0)
    assert not np.array_equal(rounded_otherwise, flow(image, steps))
    assert problem.accepts([rounded_otherwise])
    assert not problem.accepts([rounded_otherwise * (1 + 1e-11)])


def test_each_awkward_probe_shrinks_until_it_is_cheap(monkeypatch):
    def seconds(operation, size):
        return 1e-6 * size[0] ** 2

    operation = wrapped(lambda x: x + 1, RNG.random((40, 50)))[1]
    monkeypatch.setattr(probe_sizes, "_call_seconds", seconds)
    probe_sizes._halved_until_cheap.cache_clear()
    sizes = probes_for(operation).awkward_sizes
    assert {(132, 1), (3, 1031), (131, 509)} <= set(sizes)
    assert (263, 1) not in sizes


def test_one_length_that_stands_for_three_loops_gets_small_probes(monkeypatch):
    operation = wrapped(lambda a: a @ a, RNG.random((100, 100)))[1]
    monkeypatch.setattr(probe_sizes, "_call_seconds", lambda _, size: 1e-6 * size[0] ** 3)
    probe_sizes._max_affordable_product.cache_clear()
    probe_sizes._halved_until_cheap.cache_clear()
    probes = probes_for(operation)
    assert 8 < max([probes.ordinary_size, *probes.awkward_sizes])[0] <= 16


def converge(x):
    while x.max() > 1e-3:
        x = x / 2
    return x


def per_element(x):
    for i in range(len(x)):
        x[i] = 2 * x[i]


@pytest.mark.parametrize(("function", "repeats"), [(converge, True), (per_element, False)])
def test_a_loop_without_a_count_is_known_to_repeat_its_passes(function, repeats):
    operation = wrapped(function, RNG.random(300))[1]
    assert (operation.step_counts, operation.may_repeat_passes) == ((), repeats)


def flip_some(spins):
    spins[::3] = -spins[::3]
    return spins.mean()


def test_integers_that_are_nudged_as_floats_get_no_allowance():
    spins = RNG.choice([-1, 1], 300).astype(np.int8)
    problem = solve(wrapped(flip_some, spins)[1], "spins", km.Inputs((spins,)))
    mean, flipped = (expectation.wanted for expectation in problem.expectations)
    assert problem.accepts([mean, flipped])
    assert not problem.accepts([mean, np.zeros_like(flipped)])


def bin_sums(bins, weights):
    sums = np.zeros(8, weights.dtype)
    np.add.at(sums, bins, weights)
    return sums


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_sum_in_a_new_order_in_each_call_is_no_race_but_a_lost_update_is(dtype):
    arrays = RNG.integers(0, 8, 20_000), RNG.uniform(0.5, 1, 20_000).astype(dtype)
    problem = solve(wrapped(bin_sums, *arrays)[1], "bins", km.Inputs(arrays))
    backend, rng = open_backend("numpy"), np.random.default_rng(1)

    def look_for_races(losing_call):
        calls = count()

        def kernel(out, bins, weights):
            order = rng.permutation(bins.size)[int(next(calls) == losing_call) :]
            out[...] = bin_sums(bins[order], weights[order])

        verifier, buffers = Verifier(backend, kernel), GuardedBuffers(backend, problem)
        verifier.check_many_calls(buffers, verifier.check(buffers))

    look_for_races(losing_call=-1)
    with pytest.raises(WrongResultError, match="race"):
        look_for_races(losing_call=3)


def above_one(x):
    return x[x > 1]


def counts(labels):
    return np.bincount(labels)


@pytest.mark.slow
def test_apply_follows_a_length_that_the_data_decides(backend):
    if backend.name not in PORTED_BACKENDS:
        pytest.skip("it has no ports")
    for scale in 1, 1, 0.01, 2:
        x = scale * RNG.normal(size=100)
        assert np.array_equal(km.apply(above_one, x, backend=backend.name), above_one(x))
    for labels in RNG.integers(0, 10, 100), RNG.integers(0, 15, 100):
        assert np.array_equal(km.apply(counts, labels, backend=backend.name), counts(labels))


def test_a_word_is_text_unless_it_may_be_a_file(tmp_path):
    (tmp_path / "lights").mkdir()
    assert is_text_argument("call", (1.0, "call"), str(tmp_path))
    assert not is_text_argument("lights", (1.0, "lights"), str(tmp_path))
    assert not is_text_argument("a.tif", (1.0, "a.tif"), str(tmp_path))
    assert not is_text_argument("call", ("a.tif", "call"), str(tmp_path))


def extremes(x, side):
    found = []
    for i in range(len(x)):
        if (x[i] > 0.7) if side == "high" else (x[i] < 0.3):
            found.append(i)
    return found


@pytest.mark.slow
def test_a_word_goes_in_and_a_list_of_numbers_comes_out_as_one_array():
    x = RNG.random(100)
    run = km.verify(extremes, inputs=(x, "high"), backends=["numpy", "numba-cpu"])
    statuses = {case.implementation: case.status for case in run.cases}
    assert statuses["plain"] == statuses["ported"] == "ok"
    assert run.workloads[0].output.shape == (np.count_nonzero(x > 0.7),)
    assert np.array_equal(km.apply(extremes, x, "low"), np.flatnonzero(x < 0.3))
    assert len(km.apply(lambda x: [x.min(), x.max()], x)) == 2


def with_extra_arguments(x, *numbers):
    out = np.zeros(len(x))
    for i in range(len(x)):
        out[i] = x[i] * numbers[0] + np.round(i * numbers[1])
    return out


@pytest.mark.slow
def test_the_items_of_star_args_reach_a_port():
    inputs = np.linspace(0, 1, 50), 2.0, 0.5
    run = km.verify(with_extra_arguments, inputs=inputs, implementations="pyopencl/ported")
    assert [(case.status, case.serial_loops) for case in run.cases] == [("ok", ())]
