"""Functions that draw random numbers in the ways that people write."""

import random
from dataclasses import dataclass, field

import numpy as np
from numpy.random import default_rng, normal
from scipy import stats

RNG = np.random.default_rng()
SETTINGS = {"legacy": np.random.RandomState()}


def langevin(x, steps, rng, dt=0.01):
    for _ in range(steps):
        x = x - dt * x**3 + np.sqrt(dt) * rng.standard_normal(x.shape)
    return x


def with_default(x, rng=np.random.default_rng(5)):  # noqa: B008
    return x + rng.uniform(-1, 1, size=len(x))


def with_optional(x, rng=None):
    rng = np.random.default_rng(rng)
    return x * rng.random(x.shape, np.float32)


def with_checked_state(x, state=None):
    if not isinstance(state, np.random.RandomState):
        state = np.random.RandomState(state)
    return x + state.randn(*x.shape)


def global_state(x):
    return x + np.random.rand(*x.shape) * normal(0, 2, x.shape) + np.random.randint(3)


def seeding_global_state(x, seed=3):
    np.random.seed(seed)
    return x + np.random.sample(x.shape)


def own_generator(x, seed=3):
    rng = np.random.Generator(np.random.Philox(seed))
    return x + rng.poisson(3.0, x.shape) + default_rng(7).normal(x, 0.1)


def _kick(shape):
    return RNG.normal(size=shape) + SETTINGS["legacy"].exponential(2.0, shape)


def module_level(x, steps=40):
    for _ in range(steps):
        x += 0.1 * _kick(x.shape)


def unused_draws(x, rng):
    rng.random(3)
    _ = rng.integers(5)
    first, second = rng.random(x.shape), rng.random(x.shape)
    return x + second - 2 * first


def reordering(x, rng):
    y = x * 2
    rng.shuffle(y)
    picked = rng.choice(x, size=len(x), replace=True)
    signs = rng.choice([-1, 1], len(x))
    return y + picked + rng.permutation(x) + x[rng.permutation(len(x))] + signs


def into_a_buffer(x, steps, rng):
    noise = np.empty_like(x)
    for _ in range(steps):
        rng.standard_normal(out=noise)
        x = 0.9 * x + noise
    return x


def in_a_branch(x, steps, rng):
    for _ in range(steps):
        if rng.random() < 0.5:
            x = x + rng.normal(size=x.shape)
    return x


def from_python(x, steps=40):
    for _ in range(steps):
        x = x * random.uniform(0.9, 1.1) + random.choice([-1, 1]) + random.Random(2).gauss(0, 1)
    return x


def from_scipy(x):
    return x + stats.norm.rvs(scale=2, size=x.shape)


def estimate_pi(n, rng):
    points = rng.random((n, 2))
    return 4 * np.mean(np.sum(points**2, axis=1) < 1)


@dataclass
class Walkers:
    x: np.ndarray
    rng: np.random.Generator = field(default_factory=np.random.default_rng)

    def step(self):
        self.x = self.x + self.rng.normal(size=self.x.shape)

    def spread(self):
        return (self.x**2).mean()


class Particles:
    def __init__(self, x, seed=None):
        self.x, self.rng = x, np.random.default_rng(seed)

    def noise(self):
        return np.random.default_rng().random(self.x.shape)

    def kicked(self):
        return self.x + self.noise() * self.rng.normal(size=self.x.shape)


def with_own_object(x):
    particles = Particles(x)
    assert isinstance(particles, Particles)
    return particles.kicked()
