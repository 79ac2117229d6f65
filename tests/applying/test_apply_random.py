"""`km.apply` draws from the caller's generators, and leaves them as the function would."""

import copy
import multiprocessing
import random
import sys

import numpy as np
import pytest
import random_functions as samples
from backend_names import opened

import kernelmatch as km
from kernelmatch.applying import specialisations
from kernelmatch.core.libraries import PORTED_BACKENDS
from kernelmatch.core.randomness.generators import get_state, has_state, set_state

X = np.linspace(0, 1, 50)
OUTSIDE = (np.random, random, samples.RNG, samples.SETTINGS["legacy"])


def assert_as_function(function, *args, rng=None, **options):
    """Call the function, rewind every generator, and expect the same of `km.apply`."""
    generators = [*OUTSIDE, *([rng] if rng else [])]
    kwargs = {"rng": rng} if rng else {}
    before = [*map(get_state, generators)]
    copies = [np.copy(arg) if isinstance(arg, np.ndarray) else arg for arg in args]
    returned = function(*copies, **kwargs)
    after = [*map(get_state, generators)]
    for generator, state in zip(generators, before, strict=True):
        set_state(generator, state)
    got = km.apply(function, *args, **kwargs, **options)
    np.testing.assert_allclose(got, copies[0] if returned is None else returned, rtol=1e-9)
    assert all(map(has_state, generators, after))


def two_numbers(x, rng):
    noisy = x + rng.random(x.shape)
    return noisy.min(), noisy.max()


def draws_and_then_writes(x, rng):
    x += rng.random(x.shape) + np.random.rand()


@pytest.mark.parametrize(
    "function", [samples.global_state, samples.module_level, samples.from_python]
)
def test_numpy_draws_once_from_generators_outside_the_function(function):
    assert_as_function(function, X)


def test_numpy_draws_once_though_the_first_attempt_fails_on_a_read_only_input():
    assert_as_function(draws_and_then_writes, X, rng=np.random.default_rng(1))


@pytest.fixture
def ported(backend):
    if backend.name not in PORTED_BACKENDS:
        pytest.skip(f"{backend.name} has no ports")
    if backend.name == "numba-cpu":
        pytest.skip("compiling for Numba is slow, and its port has the same host code")
    return {"implementation": f"{backend.name}/ported"}


@pytest.mark.slow
def test_a_port_takes_each_calls_generator_without_compiling_again(ported):
    rng = np.random.default_rng(1)
    assert_as_function(samples.langevin, X, 40, rng=rng, **ported)
    made = list(specialisations._cache)
    for other in (rng, np.random.Generator(np.random.SFC64(2))):
        assert_as_function(samples.langevin, X, 40, rng=other, **ported)
    assert_as_function(samples.langevin, X[:45], 40, rng=rng, **ported)
    assert list(specialisations._cache) == made


@pytest.mark.slow
def test_a_port_that_updates_its_input_draws_from_global_generators(ported):
    assert_as_function(samples.module_level, X, **ported)
    made = list(specialisations._cache)
    assert_as_function(samples.module_level, X, **ported)
    assert list(specialisations._cache) == made
    assert_as_function(two_numbers, X, rng=np.random.RandomState(3), **ported)


@pytest.mark.slow
def test_a_generator_without_a_seed_gives_new_numbers_in_each_call(ported):
    first, second = (km.apply(samples.with_optional, X + 1, **ported) for _ in range(2))
    assert not np.any(first == second)


@pytest.mark.slow
def test_an_objects_generator_advances(ported):
    walkers = samples.Walkers(X.copy())
    twin = copy.deepcopy(walkers)
    for _ in range(2):
        walkers.x = km.apply(walkers.step, **ported)
        twin.step()
    np.testing.assert_allclose(walkers.x, twin.x)
    assert walkers.rng.random() == twin.rng.random()


@pytest.mark.slow
def test_each_stage_of_a_chain_draws_in_turn():
    def noisy(x, rng):
        return x + rng.random(x.shape)

    frames, rng, twin = np.ones((3, 40, 50), np.float32), *map(np.random.default_rng, (1, 1))
    chain = km.chain("stack_mean", noisy, lambda x, rng: x * rng.normal(size=x.shape))
    got = km.apply(chain, frames, rng=rng)
    np.testing.assert_allclose(got, noisy(frames[0], twin) * twin.normal(size=(40, 50)))
    assert rng.random() == twin.random()


@pytest.mark.slow
def test_unchanged_code_gets_numpys_draws_or_is_refused(backend):
    if not backend.as_is_name or backend.name == "numpy":
        pytest.skip(f"{backend.name} compiles no NumPy code")
    options = {"implementation": f"{backend.name}/{backend.serial_name or backend.as_is_name}"}
    rng, before = np.random.default_rng(1), get_state(np.random)
    with pytest.raises(km.KernelmatchError, match="draws random numbers"):
        km.apply(samples.global_state, X, **options)
    assert has_state(np.random, before)
    if backend.name == "numba-cpu":
        assert_as_function(samples.estimate_pi, 100, rng=rng, **options)
        return
    with pytest.raises(km.KernelmatchError, match="draws random numbers"):
        km.apply(samples.estimate_pi, 100, rng, **options)
    # A generator that the function holds, and does not use, is no obstacle.
    np.testing.assert_allclose(km.apply(samples.Walkers(X).spread, **options), np.mean(X**2))


def _in_a_forked_child():
    options = {"implementation": "pyopencl/ported"}
    assert_as_function(draws_and_then_writes, X, rng=np.random.default_rng(1), **options)
    assert_as_function(samples.module_level, X, **options)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_childs_generators_advance_though_its_worker_draws():
    opened("pyopencl")
    with multiprocessing.get_context("fork").Pool(1) as pool:
        pool.apply(_in_a_forked_child)
