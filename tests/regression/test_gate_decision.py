"""The gate's statistics catch real slowdowns and rarely raise a false alarm."""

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


def judged(ratios, threshold=5, error=0.002):
    """Return the verdict, and how many pairs it took."""
    pairs = []
    for ratio in ratios:
        pairs.append(PairResult(ratio, error, 1e-3))
        if verdict := decide(pairs, threshold):
            return verdict, len(pairs)
    return None, len(pairs)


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
    assert 365 <= sum(change.low <= 1 <= change.high for change in changes) <= 395


def test_the_table_is_students_t():
    assert list(T_95.values()) == pytest.approx(stats.t.ppf(0.975, list(T_95)), abs=1e-3)


def test_slices_that_other_programs_spoiled_do_not_move_the_ratio():
    calm = ([1.5, 1.0, 1.0, 1.0], [1.9, 1.1, 1.1, 4.0])
    spoiled = ([1.5, 1.0, 1.0, 1.0], [2.5, 2.0, 2.1, 2.0])
    assert summarise_turns([calm] * 8 + [spoiled] * 16) == PairResult(1.1, 0.0, 1.0)
