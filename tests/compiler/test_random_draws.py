"""A port makes the function's draws on the host, in its order and from its generators."""

import random

import numpy as np
import pytest
import random_functions as samples
from plain_numba import uncompiled
from porting_kit import arguments_of, module_of, needs_gpu_port
from scipy import stats

from kernelmatch.backends import open_backend
from kernelmatch.compiler import UnportableError, write_ports
from kernelmatch.compiler.codegen.subject import PortSubject
from kernelmatch.compiler.scheduling.steps import ControlFlow, Launch
from kernelmatch.compiler.tracing.trace import trace
from kernelmatch.core.randomness.generators import get_state, has_state
from kernelmatch.core.randomness.missing_seeds import with_missing_seeds
from kernelmatch.core.randomness.reseeding import Reseeding, generators_used_by

RNG = np.random.default_rng(1)
CASES = [
    ("langevin", (50, RNG)),
    ("langevin", (50, np.random.RandomState(1))),
    ("langevin", (50, np.random)),
    ("with_default", ()),
    ("with_optional", ()),
    ("with_optional", (4,)),
    ("with_optional", (RNG,)),
    ("with_checked_state", ()),
    ("global_state", ()),
    ("seeding_global_state", ()),
    ("seeding_global_state", (None,)),
    ("own_generator", ()),
    ("module_level", ()),
    ("unused_draws", (RNG,)),
    ("reordering", (RNG,)),
    ("into_a_buffer", (50, RNG)),
    ("in_a_branch", (50, RNG)),
    ("from_python", ()),
    ("from_scipy", ()),
    ("with_own_object", ()),
]


def compare(name, args, backend=None):
    """Trace at one length, and compare the results and the final states at another."""
    function = getattr(samples, name)
    arguments = arguments_of(function, np.linspace(0, 1, 41), *args)
    watched = [np.random, random, RNG, samples.RNG, samples.SETTINGS["legacy"]]
    before = [*map(get_state, watched)]
    module = module_of(write_ports(function, arguments, "mine").text)
    assert all(map(has_state, watched, before))

    del arguments["x"]
    module.random_generators = outside = generators_used_by(function, arguments)
    if backend:
        backend.settings.silence_small_input_warnings()
        kernel = getattr(module, f"mine_{backend.name.replace('-', '_')}")(backend.device)
    else:
        backend, kernel = open_backend("numpy"), uncompiled(module.mine_numba_cpu)
        module.np = np  # A missing seed is supplied only through NumPy itself.
    x = np.linspace(1, 2, 70)
    with Reseeding(outside, arguments) as reseeding:
        returned = with_missing_seeds(function)(wanted := x.copy(), **reseeding.parameters)
        drawn = [*outside.values(), *filter(None, [reseeding.parameters.get("rng")])]
        drawn = [generator for generator in drawn if not isinstance(generator, int)]
        after = [*map(get_state, drawn)]
    arrays = [backend.to_device(x.copy()) for _ in range(1 if returned is None else 2)]
    with Reseeding(outside, arguments) as reseeding:
        with_missing_seeds(kernel)(*arrays, **reseeding.parameters)
        assert all(map(has_state, drawn, after))
    backend.synchronize()
    wanted = wanted if returned is None else returned
    np.testing.assert_allclose(backend.to_host(arrays[0]), wanted, rtol=1e-9)


@pytest.mark.parametrize(("name", "args"), CASES)
def test_a_port_draws_what_the_function_draws(name, args):
    compare(name, args)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "args"), CASES)
def test_so_does_a_compiled_port(backend, name, args):
    needs_gpu_port(backend, unless=name == "module_level")
    compare(name, args, backend)


def test_a_step_with_a_draw_is_one_kernel_and_checks_no_length():
    arguments = arguments_of(samples.langevin, np.ones((41, 43)), 50, RNG)
    steps = PortSubject("mine", trace(samples.langevin, arguments)).schedule.steps
    (loop,) = (step for step in steps if isinstance(step, ControlFlow))
    assert sum(isinstance(step, Launch) for step in loop.second) == 1
    assert [type(s).__name__ for s in loop.statement.body] == ["HostStep"]


@pytest.mark.parametrize(
    "draw",
    [
        lambda x, rng: rng.choice(np.ones((5, 2)), (len(x), 3)),
        lambda x, rng: rng.multivariate_normal([0, 1], np.eye(2), len(x)),
        lambda x, rng: rng.dirichlet([1, 2, 3], size=x.shape),
        lambda x, rng: rng.multinomial(5, [0.5, 0.5], x.size),
        lambda x, rng: rng.uniform(x[:, None], x + 5),
        lambda x, rng: rng.integers(0, 9, len(x) + 1, dtype=np.uint8),
        lambda x, rng: rng.triangular(0, 1, 2, x.shape),
        lambda x, rng: rng.permuted(x),
    ],
)
def test_the_shape_of_a_draw_follows_from_its_arguments(draw):
    traced = trace(lambda x, rng: draw(x, rng) * 2, {"x": np.ones(41), "rng": RNG})
    (result,) = traced.program.outputs.values()
    shape = tuple(length.at({"length": 70}) for length in result.shape)
    assert shape == draw(np.ones(70), np.random.default_rng(0)).shape


def _shuffling_a_list(x):
    order = [0, 1, 2]
    random.shuffle(order)
    return x * order[0]


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (_shuffling_a_list, "random.shuffle on a list"),
        (lambda x: x + sum(map(np.random.normal, [0, 1])), "through other code"),
        (lambda x: x + stats.norm(0, 1).rvs(), "frozen"),
        (lambda x: x * random.choice([1, 2.5]), "several types"),
        (lambda x: x + samples.RNG.spawn(1)[0].random(), "Generator.spawn"),
        (eval("lambda x: x + np.random.default_rng().random()"), "has no source"),
        (lambda x: x + random.SystemRandom().random(), "SystemRandom"),
    ],
)
def test_a_draw_that_a_port_cannot_repeat_is_refused(function, reason):
    before = get_state(np.random)
    with pytest.raises(UnportableError, match=reason):
        write_ports(function, {"x": np.ones(41)}, "mine")
    assert has_state(np.random, before)
