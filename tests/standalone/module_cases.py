"""Functions as users write them, each with a maker of its arguments."""

import enum
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

GRAVITY = 9.81
TABLE = np.linspace(0, 1, 300) ** 2
RNG = np.random.default_rng(7)
CASES = {}


def case(make):
    def register(function):
        CASES[function.__name__] = function, make
        return function

    return register


def noise(*shape, seed=0):
    return np.random.default_rng(seed).random(shape)


@case(lambda n: (noise(n, n + 2), 5))
def heat(u: NDArray[np.float64], steps: int = 10, *, k: float | None = 0.2) -> np.ndarray:
    """Diffuse `u` in place.

    The rule is "explicit", with \\Delta x = 1.
    """
    for _ in range(steps):
        u[1:-1, 1:-1] += k * (u[2:, 1:-1] + u[:-2, 1:-1] - 2 * u[1:-1, 1:-1])
    return u


@case(lambda n: (noise(n), noise(n, seed=1), 5))
def ping_pong(a, b, steps):
    for _ in range(steps):
        b[:] = 0.5 * (a + np.roll(a, 1))
        a, b = b, a
    return a


@case(lambda n: (noise(n),))
def summary(x, mode="fast", window=(1, 2), g=GRAVITY):
    return {
        "low": x.min(),
        "count": int((x > 0.5).sum()),
        "parts": [x[x > 0.5], g * x],
        "mode": mode,
    }


@case(lambda n: (noise(n), 12))
def history(x, steps):
    totals = []
    for _ in range(steps):
        x = x * 0.5
        totals.append(float(x.sum()))
    return x, totals


@case(lambda n: (noise(n, n) + n * np.eye(n), noise(n, 3)))
def solve(a, b):
    return np.linalg.solve(a, b) + a @ b, np.sort(b, axis=0), np.fft.fft(b, axis=0)


@case(lambda n: (noise(n),))
def call(l, /, threads=2, kernel=0.5):  # noqa: E741
    return np.unique(TABLE[(l * 299).astype(int)]) * threads + kernel


@case(lambda n: (noise(n), noise(n, seed=1), noise(n, seed=2)))
def blend(x, *others):
    return (x + others[0] * others[1],)


@case(lambda n: (n, 3))
def grid(n, power):
    return np.linspace(0, 1, n) ** 2 * power


@case(lambda n: (noise(n), np.random.default_rng(3)))
def kick(x, rng):
    return x + rng.normal(size=x.shape)


class Particles(NamedTuple):
    position: np.ndarray
    velocity: np.ndarray


@dataclass(frozen=True)
class Outcome:
    particles: Particles
    energy: float
    label: str = "done"


@dataclass(frozen=True)
class Material:
    conductivity: float = 0.2
    name: str = "copper"


class Edge(enum.Enum):
    WRAP = 1
    ZERO = 2


@case(lambda n: (Particles(noise(n), noise(n, seed=1)), 0.1))
def drift(particles, dt, material=Material(), edge=Edge.WRAP, shape=np.tanh):
    moved = particles.position + dt * material.conductivity * shape(particles.velocity)
    moved = np.roll(moved, 1) if edge is Edge.WRAP else moved
    return Outcome(Particles(moved, -particles.velocity), (particles.velocity**2).sum())


@case(lambda n: ({"fields": {"u": noise(n), "v": noise(n, seed=1)}, "decay": 0.5, "title": "a"},))
def react(state):
    fields = state["fields"]
    fields["u"] += fields["v"]
    fields["v"] = fields["v"] * state["decay"]
    return state


@dataclass
class Rod:
    u: np.ndarray
    t: float = 0.0
    material: Material = field(default_factory=Material)

    @case(lambda n: (Rod(noise(n)),))
    def step(self, dt=0.1):
        self.u = self.u - dt * self.material.conductivity * self.u**3
        self.t += dt
        self.peak = self.u.max()

    def remember(self):
        self.u = self.u + (self.before if hasattr(self, "before") else 1.0)
        self.before = self.u * 0.5


def stacked(fields):
    return np.stack([*fields.values()]) * 2


def jitter(x):
    return x + RNG.normal(size=x.shape)


def lookup(table, indices):
    if table.min() < 0:
        raise ArithmeticError("the table is negative")
    return table[indices] * 2


def add_into(total, x):
    total += x[::-1]


def squared(x):
    return x * x


def with_rule(x, rule):
    return rule(x) + 1


def flagged(x, mode="double"):
    return x * 2 if mode == "double" else x + 1


def weighted(x):
    x = np.asarray(x, dtype=float)
    x *= TABLE
    return x
