"""These are functions and methods that keep their arrays in dicts, lists and objects."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np


@dataclass(frozen=True)
class Material:
    conductivity: float = 0.2
    name: str = "copper"


COPPER = Material()


class Rod:
    def __init__(self, n, dtype="float64"):
        self.dtype = dtype
        self.u = np.random.default_rng(0).random(n).astype(dtype)
        self.material = COPPER
        self.t, self.dt = 0.0, 1 / n

    def curvature(self):
        curvature = np.zeros(self.u.shape, self.dtype)
        curvature[1:-1] = self.u[2:] + self.u[:-2] - 2 * self.u[1:-1]
        return curvature

    def step(self):
        self.u = self.u + self.material.conductivity * self.curvature()
        self.t += self.dt


class Buffers:
    __slots__ = ("now", "spare")

    def __init__(self, n):
        self.now, self.spare = np.random.default_rng(1).random((2, n))

    def advance(self, steps):
        for _ in range(steps):
            self.spare[:] = 0.5 * (self.now + np.roll(self.now, 1))
            self.now, self.spare = self.spare, self.now


class Particles(NamedTuple):
    position: np.ndarray
    velocity: np.ndarray


@dataclass
class Outcome:
    particles: Particles
    energy: float
    label: str = "done"


@dataclass
class Logbook:
    x: np.ndarray
    totals: list = field(default_factory=list)

    def decay(self, steps):
        for _ in range(steps):
            self.x *= 0.5
            self.totals.append(float(self.x.sum()))
        self.peak = self.x.max()


def drift(particles, dt):
    moved = Particles(particles.position + dt * particles.velocity, -particles.velocity)
    return Outcome(moved, (particles.velocity**2).sum())


def react(state, material=COPPER):
    fields = state["fields"]
    fields["u"] += material.conductivity * fields["v"]
    fields["v"] = fields["v"] * state["decay"]
    return state


def make_state(n):
    u, v = np.random.default_rng(2).random((2, n))
    return ({"fields": {"u": u, "v": v}, "decay": 0.5, "title": "test"},)


def layers(x, weights):
    for weight in weights:
        x = np.tanh(x @ weight)
    return x


def extremes(x):
    return {"low": x.min(), "halves": (x / 2, {"wave": np.exp(1j * x)})}
