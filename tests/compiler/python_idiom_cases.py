"""Functions of an image and a step count that keep their state, or loop, in Python's other ways."""

import abc
import itertools
import sys
from dataclasses import dataclass, field
from functools import cached_property, reduce
from types import SimpleNamespace

import numpy as np
from control_flow_cases import blurred, case

THIS_MODULE = sys.modules[__name__]
TOTALS = {"steps": 0}
clock = 0.0


class Counted:
    calls = 0


def tick():
    global clock
    clock += 0.5
    return clock


@case()
def keeping_state_outside(u, steps):
    """The loop is the first to come to the dict, and the helper reads what the module was given."""
    Counted.calls, THIS_MODULE.clock, tick.calls = 0, 1.0, 0
    for step in range(steps):
        TOTALS["steps"] = TOTALS["steps"] + 1 if step else 1
        Counted.calls += 1
        tick.calls += 2
        u = blurred(u) + Counted.calls * tick() - TOTALS["steps"] * tick.calls
    return u * THIS_MODULE.clock


class Model(abc.ABC):
    def __init__(self, u):
        self.u = np.zeros(u.shape)
        self.u[:] = u

    @abc.abstractmethod
    def advance(self): ...

    @cached_property
    def rate(self):
        return 1 / len(self.u)

    @property
    def peak(self):
        return self.u.max() if self.u.max() > 0.7 else self.u.min()


class Diffusion(Model):
    def advance(self):
        self.u = blurred(self.u) + self.rate * self.peak


@dataclass
class Log:
    peaks: list = field(default_factory=list)


@case()
def using_properties(u, steps):
    model, log = Diffusion(u), Log()
    for _ in range(steps + 1):
        model.advance()
        log.peaks += [model.peak]
    return model.u, np.array(log.peaks)


def relax(u):
    change = blurred(u) - u
    u += change
    return np.abs(change).max()


@case()
def working_in_the_condition(u, steps):
    """The last test's write must be kept, though no step follows it."""
    while (change := relax(u)) > 1 / (steps + 5):
        if change < 0.03:
            break
    else:
        u *= 2
    return change


@case()
def looping_over_what_it_writes(u, steps):
    gains = u[0].copy()
    for position, gain in enumerate(gains[:-1]):
        gains[position + 1] += gain
        u = blurred(u) + gain * steps
    return u


@case()
def setting_a_variable_in_the_first_step(u, steps):
    for step in range(steps + 1):
        slope = blurred(u) - u
        u = u + (slope if step == 0 else 1.5 * slope - 0.5 * old)  # noqa: F821
        old = slope  # noqa: F841
    return u


def evolving(u):
    time = 0
    while True:
        u, time = blurred(u), time + 0.1
        yield time, u


def frames(u, steps):
    for _ in range(steps):
        u = blurred(u)
        yield u


@case()
def looping_over_generators(u, steps):
    for step, (time, frame) in enumerate(evolving(u)):
        if step % 2:
            continue
        if step >= steps or frame.std() * time < 1e-3:
            break
    return frame * time, np.array(list(frames(u, steps + 1)))


class Run:
    def __init__(self, u):
        self.u = u

    def __iter__(self):
        while True:
            self.u = blurred(self.u)
            yield self.u.max()


@case()
def taking_from_generators(u, steps):
    """A generator must not be advanced past the last item that is taken."""
    first, second = Run(u), Run(u * 2)
    for _ in itertools.islice(first.__iter__(), steps + 1):
        u = u * 0.9
    for step, peak in zip(range(-1, steps), second.__iter__(), strict=False):
        u = u + peak * step
    for peak in second:
        if peak < 1.5:
            break
    return u + first.u, second.u


STENCIL = SimpleNamespace(shifts=np.array([[0, 1], [-1, 0]]), weights={(0, 1): 0.4, (-1, 0): 0.6})


@case()
def reading_tables_of_an_object(u, steps):
    for step in range(steps):
        u = sum(STENCIL.weights[*s] * np.roll(u, s, (0, 1)) for s in STENCIL.shifts)
        u = u + STENCIL.shifts[step % 2, 1]
    return u + 1


@case()  # noqa: RET503
def counting_without_end(u, steps):
    for step in itertools.count(1):
        u = blurred(u) * 2 if step in (2, 5) else blurred(u)
        if step > steps:
            return u, step


@case()
def comprehending(u, steps):
    sums = [np.sin(u * k).sum() for k in range(steps + 2)[1:]]
    series = sum(u**2 / (k + 1) for k in range(steps + 1))
    return np.array(sums), series, reduce(lambda v, _: blurred(v), range(steps), u) + 1


@case()
def keeping_records(u, steps):
    times, extremes, rows = [0], list(), []  # noqa: C408
    for step in range(steps + 1):
        u = blurred(u)
        times.append(0.1 * step)
        extremes.append((step, u.min(), u.max()))
        rows.append({"step": step, "row": u[0].copy()})
        message = "peak %.2f" % u.max()  # noqa: UP031
        sys.stdout.write(message[:0])
    joined = np.concatenate([record["row"] for record in rows])
    return np.array(extremes), joined, np.mean(times[-3:]), max(times) + sum(times)
