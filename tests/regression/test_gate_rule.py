import itertools
import math
import random

import pytest
from scipy import stats

from kernelmatch.regression.decision import (
    MAX_PAIRS,
    T_95,
    PairResult,
    combine_pairs,
    decide,
    summarise_turns,
)
from kernelmatch.regression.turns import take_turns


def judged(ratios, threshold=5, error=0.002):
    """The verdict, and how many pairs it took."""
    readings = []
    for ratio in ratios:
        readings.append(PairResult(ratio, error, 1e-3))
        if verdict := decide(readings, threshold):
            return verdict, len(readings)
    return None, len(readings)


def noisy(ratio, deviation, rng):
    return (ratio * math.exp(rng.gauss(0, deviation)) for _ in range(MAX_PAIRS))


@pytest.mark.parametrize(
    ("ratio", "threshold", "wanted"),
    [
        (1.0, 5, ("same", 2)),
        (1.04, 5, ("same", 2)),
        (0.8, 5, ("faster", 2)),
        (1.1, 5, ("slower", 4)),
        (1.1, 20, ("same", 2)),
        (1.03, 1, ("slower", 4)),
    ],
)
def test_a_clear_case_stops_early_and_a_slow_one_is_measured_again(ratio, threshold, wanted):
    assert judged(itertools.repeat(ratio), threshold) == wanted


def test_a_suspicion_that_fresh_pairs_do_not_repeat_never_fails():
    assert judged([1.3, 1.3, *[1.0] * 8])[0] in ("same", "inconclusive")


def test_pairs_that_agree_by_luck_are_held_to_their_own_error():
    assert judged([1.08] * MAX_PAIRS, error=0.3) == ("inconclusive", MAX_PAIRS)


def test_one_disturbed_pair_does_not_leave_a_case_undecided():
    assert judged([1.0, 1.4, 1.001, 0.999, 1.002]) == ("same", 5)


@pytest.mark.parametrize("deviation", [0.01, 0.03, 0.1])
def test_identical_code_rarely_fails_and_always_gets_a_verdict(deviation):
    rng = random.Random(1)
    verdicts = [judged(noisy(1.0, deviation, rng))[0] for _ in range(300)]
    assert None not in verdicts
    assert verdicts.count("slower") <= (3 if deviation > 0.05 else 0)


def test_a_slowdown_of_twice_the_threshold_is_caught():
    rng = random.Random(2)
    assert [judged(noisy(1.1, 0.025, rng))[0] for _ in range(200)].count("slower") >= 190


@pytest.mark.parametrize("count", range(2, MAX_PAIRS + 1))
def test_the_interval_covers_the_truth_95_times_in_100(count):
    rng = random.Random(count)
    changes = [
        combine_pairs([PairResult(math.exp(rng.gauss(0, 0.05)), 0, 1) for _ in range(count)])
        for _ in range(400)
    ]
    assert 365 <= sum(each.low <= 1 <= each.high for each in changes) <= 395


def test_the_table_is_students_t():
    assert list(T_95.values()) == pytest.approx(stats.t.ppf(0.975, list(T_95)), abs=1e-3)


def test_slices_that_other_programs_spoiled_do_not_move_the_ratio():
    calm = ([1.5, 1.0, 1.0, 1.0], [1.9, 1.1, 1.1, 4.0])
    spoiled = ([1.5, 1.0, 1.0, 1.0], [2.5, 2.0, 2.1, 2.0])
    assert summarise_turns([calm] * 8 + [spoiled] * 16) == PairResult(1.1, 0.0, 1.0)


class Machine:
    """A clock that slices move on, and a speed that may change with it."""

    def __init__(self, slowness):
        self.time, self.slowness, self.order, self.cores = 0.0, slowness, "", []

    def side(self, letter, seconds):
        def sample(core):
            self.cores.append(core)
            self.order += letter
            self.time += max(seconds, 0.012)
            return [seconds * self.slowness(self.time)]

        return sample

    def race(self, old, new):
        return take_turns(self.side("o", old), self.side("n", new), 5, lambda: self.time)


def test_turns_swap_their_order_and_so_cancel_a_trend():
    machine = Machine(lambda time: 1 + time / 2)
    assert machine.race(1e-3, 1.1e-3).ratio == pytest.approx(1.1, abs=0.003)
    assert machine.order == "no" + "onno" * 9
    assert machine.cores[::2] == machine.cores[1::2]


def test_a_noisy_pair_goes_on_until_the_time_is_up():
    rng = random.Random(3)
    machine = Machine(lambda time: rng.uniform(1, 3))
    machine.race(1e-3, 1e-3)
    assert 0.8 < machine.time < 0.9


def test_slow_calls_get_few_turns():
    machine = Machine(lambda time: 1)
    assert machine.race(2.0, 3.0).ratio == 1.5
    assert machine.order.count("o") == 5
