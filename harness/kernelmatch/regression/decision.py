"""Holds the gate's statistics, which turn samples into a pair's ratio and pairs into a verdict.

Each process has a bias of its own (where its pages fell, which core it got) that no number of
samples removes. So the unit of evidence is a pair of processes, not a sample.
"""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from kernelmatch.regression.findings import ComparisonVerdict, TimeRatio
from kernelmatch.results.statistics import Z_95, summarise

MIN_PAIRS = 2
"""This many pairs give a first verdict, and as many again confirm a slowdown."""
_MAX_PAIRS_BEFORE_CONFIRMING = 6
MAX_PAIRS = 10
_MIN_CALM_TURNS = 3
_MIN_PAIRS_TO_TRIM = 5
# Student's t by degrees of freedom. Importing SciPy for it would slow every gate.
T_95 = dict(enumerate((12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365), start=1))

Turn = tuple[Sequence[float], Sequence[float]]
"""The base side's samples and the head side's, taken one right after the other."""


@dataclass(frozen=True)
class PairResult:
    """The ratio of head to base time that one pair of workers measured."""

    ratio: float
    error: float
    """The standard error of the ratio's logarithm, as far as the pair's own turns show."""
    base_seconds: float


def summarise_turns(turns: Sequence[Turn]) -> PairResult:
    """Return a pair's result, taken from the least disturbed third of its turns.

    Other programs only ever add time, and on a busy machine they spoil whole slices of one side.
    Turns are ranked by the product of the two times, which favours neither side.
    """
    times = sorted(
        ((_lower_quartile(base), _lower_quartile(head)) for base, head in turns), key=math.prod
    )
    calm = times[: max(_MIN_CALM_TURNS, len(times) // 3)]
    ratios = summarise([head / base for base, head in calm])
    error = math.log(ratios.high / ratios.low) / 2 / Z_95
    return PairResult(ratios.median, error, statistics.median(base for base, _ in calm))


def _lower_quartile(samples: Sequence[float]) -> float:
    """This leaves out interrupted calls, and the slice's first call with its cold caches."""
    return sorted(samples)[len(samples) // 4]


def combine_pairs(pairs: Sequence[PairResult]) -> TimeRatio:
    """Return the geometric mean of two or more pairs' ratios, with its 95% interval.

    Given enough pairs, the highest and the lowest are trimmed (Tukey and McLaughlin's interval),
    so that one disturbed process cannot leave a case undecided.
    """
    logs, count = sorted(math.log(pair.ratio) for pair in pairs), len(pairs)
    kept = logs[1:-1] if count >= _MIN_PAIRS_TO_TRIM else logs
    clipped = [min(max(log, kept[0]), kept[-1]) for log in logs]
    variance = statistics.variance(clipped) * (count - 1) / (len(kept) - 1)
    between = T_95[len(kept) - 1] * math.sqrt(variance / len(kept))
    # A few pairs can agree by luck, but they are never surer than their own turns allow.
    within = Z_95 * statistics.median(pair.error for pair in pairs) / math.sqrt(count)
    centre, margin = statistics.fmean(kept), max(between, within)
    return TimeRatio(math.exp(centre), math.exp(centre - margin), math.exp(centre + margin))


def decide(pairs: Sequence[PairResult], threshold: float) -> ComparisonVerdict | None:
    """Return the verdict at a threshold in percent, or None while another pair is needed."""
    limit = 1 + threshold / 100
    for count in range(MIN_PAIRS, len(pairs) + 1):
        change = combine_pairs(pairs[:count])
        if verdict := _passing_verdict(change, limit):
            return verdict
        is_last = count == _MAX_PAIRS_BEFORE_CONFIRMING
        if _is_slower(change, limit) or (is_last and change.ratio > limit):
            return _confirm_slowdown(pairs, count, limit)
        if is_last:
            return "inconclusive"
    return None


def _confirm_slowdown(
    pairs: Sequence[PairResult], suspecting_count: int, limit: float
) -> ComparisonVerdict | None:
    """Return the verdict on a slowdown that the first `suspecting_count` pairs suggested.

    Among many cases some look slow by chance, so the later pairs must confirm it on their own.
    """
    for count in range(suspecting_count + MIN_PAIRS, min(len(pairs), MAX_PAIRS) + 1):
        later, overall = combine_pairs(pairs[suspecting_count:count]), combine_pairs(pairs[:count])
        if _is_slower(later, limit) and _is_slower(overall, limit):
            return "slower"
        if verdict := _passing_verdict(overall, limit):
            return verdict
    return "inconclusive" if len(pairs) >= MAX_PAIRS else None


def _is_slower(change: TimeRatio, limit: float) -> bool:
    return change.ratio > limit and change.low > 1


def _passing_verdict(change: TimeRatio, limit: float) -> ComparisonVerdict | None:
    if change.ratio < 1 / limit:
        return "faster" if change.high < 1 else None
    return "same" if change.high <= limit else None
