"""The two sides take turns in a way that cancels drift, and stop in good time."""

import random

import pytest

from kernelmatch.regression.turns import take_turns


class FakeMachine:
    """A clock that advances with each slice, on a machine whose speed may change over time."""

    def __init__(self, slowness):
        self.time, self.slowness, self.order, self.cores = 0.0, slowness, "", []

    def side(self, letter, seconds):
        def sample(core):
            self.cores.append(core)
            self.order += letter
            self.time += max(seconds, 0.012)
            return [seconds * self.slowness(self.time)]

        return sample

    def compare(self, old, new):
        return take_turns(self.side("o", old), self.side("n", new), 5, lambda: self.time)


def test_turns_swap_their_order_and_so_cancel_a_trend():
    machine = FakeMachine(lambda time: 1 + time / 2)
    assert machine.compare(1e-3, 1.1e-3).ratio == pytest.approx(1.1, abs=0.003)
    assert machine.order == "no" + "onno" * 9
    assert machine.cores[::2] == machine.cores[1::2]


def test_a_noisy_pair_goes_on_until_the_time_is_up():
    rng = random.Random(3)
    machine = FakeMachine(lambda time: rng.uniform(1, 3))
    machine.compare(1e-3, 1e-3)
    assert 0.8 < machine.time < 0.9


def test_slow_calls_get_few_turns():
    machine = FakeMachine(lambda time: 1)
    assert machine.compare(2.0, 3.0).ratio == 1.5
    assert machine.order.count("o") == 5
