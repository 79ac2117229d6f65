"""A function that draws random numbers is verified and timed on the same draws in every call."""

import random
from pathlib import Path

import numba
import numpy as np
import pytest
import random_functions as samples
from real_command import kernelmatch
from typer.testing import CliRunner

import kernelmatch as km
from kernelmatch.cli.commands import app
from kernelmatch.core.definitions import Inputs
from kernelmatch.core.randomness.generators import get_state, has_state
from kernelmatch.core.randomness.reseeding import generators_used_by, reseeded
from kernelmatch.functions.analysis import analyse_one_call
from kernelmatch.functions.arguments import bind_examples
from kernelmatch.functions.behaviour import observe
from kernelmatch.functions.flattening import flatten_call
from kernelmatch.verification.problem import solve

X = np.linspace(0, 1, 50)
SOURCE = Path(samples.__file__).read_text()
MAKERS = """

def both(x, rng):
    return langevin(with_optional(x), 5, rng) + _kick(x.shape) + np.random.rand()


def make(n):
    return np.random.rand(n), np.random.default_rng()
"""


def observed(function, *args):
    flat = flatten_call("mine", function, args, {})
    arguments = bind_examples("mine", flat.function, flat.args, flat.kwargs, {}, keep_types=True)
    return observe("mine", flat.function, arguments)


@pytest.mark.parametrize(
    ("function", "args"),
    [
        (samples.langevin, (X, 3, random_state := np.random.RandomState())),
        (samples.with_default, (X,)),
        (samples.with_optional, (X,)),
        (samples.seeding_global_state, (X, None)),
        (samples.module_level, (X,)),
        (samples.from_python, (X,)),
        (samples.from_scipy, (X,)),
        (samples.Particles(X).kicked, ()),
        (samples.with_own_object, (X,)),
        (lambda x, noise: x + noise(), (X, lambda: np.random.rand())),
        (lambda x: x + random.Random().random(), (X,)),
    ],
)
def test_it_repeats_its_draws_and_leaves_every_generator_as_it_was(function, args):
    generators = np.random, random, samples.RNG, random_state, *samples.with_default.__defaults__
    before = [*map(get_state, generators)]
    behaviour, _ = observed(function, *args)
    assert behaviour.draws and behaviour.notes == ()
    assert all(map(has_state, generators, before))


def test_two_generators_are_not_given_the_same_numbers():
    def pairs(x, rng, other):
        made = (np.random.default_rng() for _ in range(2))
        return np.array([g.random() for g in (rng, other, samples.RNG, *made)])

    _, (drawn,) = observed(pairs, X, np.random.default_rng(0), np.random.default_rng(0))
    assert len(set(drawn)) == 5


def test_a_method_that_does_not_draw_is_not_reseeded_for_its_constructor():
    class Rod:
        def __init__(self):
            self.u = np.random.rand(9) + np.random.default_rng(0).random()

        def step(self):
            return self.u * 2

    assert generators_used_by(flatten_call("step", Rod().step, (), {}).function, {}) is None


def test_draws_that_cannot_be_repeated_are_refused_with_the_fix():
    with pytest.raises(km.KernelmatchError, match=r"not deterministic.*`spawn`"):
        observed(lambda x, rng: x + rng.spawn(1)[0].random(), X, np.random.default_rng())


@pytest.mark.slow
def test_numbas_own_generator_is_named_as_the_cause():
    with pytest.raises(km.KernelmatchError, match="Numba has a generator of its own"):
        observed(numba.njit(lambda n: np.random.rand() * n), 3)


def problem_of(function, *args):
    arguments = bind_examples("mine", function, args, {}, {})
    operation = analyse_one_call("mine", function, arguments)[0].operation(function)
    return solve(operation, "mine", Inputs(tuple(arguments.arrays.values()), arguments.parameters))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_tolerance_takes_in_the_rounding_of_arithmetic_on_draws(dtype):
    def cancelling(n, rng, exp=np.exp):
        z = 0.01 * rng.standard_normal(n, dtype)
        return exp(z) - 1 - np.sin(z)

    problem = problem_of(cancelling, 5000, np.random.default_rng())
    with_exp = lambda exp: reseeded(cancelling, {})(**problem.parameters, exp=exp)  # noqa: E731
    assert problem.accepts([with_exp(lambda z: np.nextafter(np.exp(z), 2))])
    assert not problem.accepts([with_exp(lambda z: np.exp(z) + 1000 * np.finfo(dtype).eps)])


def test_a_nudge_that_shifts_the_later_draws_does_not_loosen_the_tolerance():
    def counts(x, rng):
        return rng.poisson(x).mean()

    # With rates this high, a nudge of float32 changes which of the attempts are rejected.
    problem = problem_of(counts, np.full(5000, 1e5, np.float32), np.random.default_rng())
    wanted = problem.expectation.wanted
    assert problem.accepts([wanted]) and not problem.accepts([wanted + 2])


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(SOURCE.replace("from scipy import stats\n", "") + MAKERS)
    return tmp_path


@pytest.mark.slow
def test_a_run_times_the_port_and_catches_a_kernel_that_draws_otherwise(folder):
    (folder / "own.py").write_text(
        "import kernelmatch as km\n"
        "@km.implementation('both', backend='numpy', returns=True)\n"
        "def other_order(device):\n"
        "    from mine import both\n"
        "    return lambda x, rng: (rng.random(), both(x, rng))[1]\n"
    )
    run = km.run(
        "mine.py:both",
        inputs=lambda n: (np.random.rand(n), np.random.default_rng()),
        sizes=300,
        plugins="own.py",
        implementations=["plain", "other_order", "pyopencl/ported", "numba-cpu/serial"],
        scopes="kernel",
    )
    cases = {case.id.name: case for case in run.cases}
    assert {name: case.status for name, case in cases.items()} == {
        "plain": "ok",
        "ported": "ok",
        "other_order": "wrong",
        "serial": "unavailable",
    }
    assert "draws random numbers" in cases["serial"].reason
    assert any("Generator.standard_normal" in step.name for step in cases["ported"].host_steps)
    assert run.workloads[0].parameters == {"rng": "Generator(PCG64)"}


@pytest.mark.slow
def test_the_gate_gives_both_versions_the_same_draws(folder):
    (folder / "old.py").write_text((folder / "mine.py").read_text())
    (folder / "pyproject.toml").write_text("[tool.kernelmatch]\nthreshold = 100000")
    words = "gate mine.py:both --examples=mine.py:make --size=300 --base=old.py --backend=numpy"
    done = kernelmatch(*words.split(), "--scope=kernel", cwd=folder)
    assert done.returncode == 0 and "default" not in done.stdout, done.stdout + done.stderr


@pytest.mark.slow
def test_an_exported_plugin_is_verified_and_draws_from_the_callers_generator(folder):
    words = "new", "kept", "--from=mine.py:both", "--examples=mine.py:make", "--size=300"
    assert CliRunner().invoke(app, words, catch_exceptions=False).exit_code == 0
    (folder / "mine.py").unlink()
    for name in ("numpy/plain", "pyopencl/ported"):
        rng, twin = np.random.default_rng(1), np.random.default_rng(1)
        km.apply("kept", X, rng=rng, plugins="kept.py", implementation=name)
        twin.standard_normal((5, len(X)))
        assert rng.random() == twin.random()
