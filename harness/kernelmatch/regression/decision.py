"""The gate's statistics: from turns to a pair's ratio, and from pairs to a verdict.

Each process has a bias of its own (where its pages fell, which core it got) that no number of
samples removes. So the unit of evidence is a pair of processes, not a sample.
"""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from kernelmatch.regression.findings import ComparisonVerdict, TimeRatio
from kernelmatch.results.statistics import summarise

MIN_PAIRS = 2
"""For a first opinion, and again to confirm a slowdown."""
_MOST_PAIRS_BEFORE_CONFIRMING = 6
MAX_PAIRS = 10
_LEAST_CALM_TURNS = 3
_TRIM_FROM_PAIRS = 5
_Z_95 = 1.96
# Student's t by degrees of freedom. Importing SciPy for it would slow every gate.
T_95 = dict(enumerate((12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365), start=1))

Turn = tuple[Sequence[float], Sequence[float]]
"""The old side's samples and the new side's, taken one right after the other."""


@dataclass(frozen=True)
class PairResult:
    """What one pair of workers measured."""

    ratio: float
    error: float
    """The standard error of its logarithm, as far as the pair's own turns show."""
    old_s: float


def summarise_turns(turns: Sequence[Turn]) -> PairResult:
    """From the calmest third of the turns.

    Other programs only ever add time, and on a busy machine they spoil whole slices of one side.
    The product ranks both sides alike, so choosing by it favours neither.
    """
    times = sorted(((_typical(old), _typical(new)) for old, new in turns), key=math.prod)
    calm = times[: max(_LEAST_CALM_TURNS, len(times) // 3)]
    ratios = summarise([new / old for old, new in calm])
    error = math.log(ratios.high / ratios.low) / 2 / _Z_95
    return PairResult(ratios.median, error, statistics.median(old for old, _ in calm))


def _typical(samples: Sequence[float]) -> float:
    """The lower quartile, which leaves out interrupted calls and the slice's cold first one."""
    return sorted(samples)[len(samples) // 4]


def combine_pairs(readings: Sequence[PairResult]) -> TimeRatio:
    """The geometric mean of two or more pairs' ratios, with its 95% interval.

    Given enough pairs, the highest and the lowest are trimmed (Tukey and McLaughlin's interval),
    so that one disturbed process cannot leave a case undecided.
    """
    logs, count = sorted(math.log(each.ratio) for each in readings), len(readings)
    kept = logs[1:-1] if count >= _TRIM_FROM_PAIRS else logs
    clipped = [min(max(each, kept[0]), kept[-1]) for each in logs]
    variance = statistics.variance(clipped) * (count - 1) / (len(kept) - 1)
    between = T_95[len(kept) - 1] * math.sqrt(variance / len(kept))
    # A few pairs can agree by luck, but they are never surer than their own turns allow.
    within = _Z_95 * statistics.median(each.error for each in readings) / math.sqrt(count)
    centre, margin = statistics.fmean(kept), max(between, within)
    return TimeRatio(math.exp(centre), math.exp(centre - margin), math.exp(centre + margin))


def decide(readings: Sequence[PairResult], threshold: float) -> ComparisonVerdict | None:
    """The verdict at a threshold in percent, or None while another pair is needed."""
    limit = 1 + threshold / 100
    for count in range(MIN_PAIRS, len(readings) + 1):
        change = combine_pairs(readings[:count])
        if verdict := _cleared(change, limit):
            return verdict
        is_last = count == _MOST_PAIRS_BEFORE_CONFIRMING
        if _is_slower(change, limit) or (is_last and change.ratio > limit):
            return _confirm(readings, count, limit)
        if is_last:
            return "inconclusive"
    return None


def _confirm(readings: Sequence[PairResult], first: int, limit: float) -> ComparisonVerdict | None:
    """Among many cases some look slow by chance, so the pairs that raised a suspicion get no say
    in confirming it."""
    for count in range(first + MIN_PAIRS, min(len(readings), MAX_PAIRS) + 1):
        again, overall = combine_pairs(readings[first:count]), combine_pairs(readings[:count])
        if _is_slower(again, limit) and _is_slower(overall, limit):
            return "slower"
        if verdict := _cleared(overall, limit):
            return verdict
    return "inconclusive" if len(readings) >= MAX_PAIRS else None


def _is_slower(change: TimeRatio, limit: float) -> bool:
    return change.ratio > limit and change.low > 1


def _cleared(change: TimeRatio, limit: float) -> ComparisonVerdict | None:
    if change.ratio < 1 / limit:
        return "faster" if change.high < 1 else None
    return "same" if change.high <= limit else None
