"""The median of a set of samples, and how precisely it is known."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

from kernelmatch.results.records import Timing

Z_95 = 1.96
_MIN_SHARED_ROUNDS = 8


@dataclass(frozen=True)
class SampleSummary:
    """The median of `count` samples, with its 95% confidence interval from `low` to `high`.

    With fewer than six samples, the interval is their whole range.
    """

    count: int
    median: float
    low: float
    high: float
    spread: float
    """The interquartile range as a share of the median."""

    @property
    def uncertainty(self) -> float:
        """Half of the interval's width as a share of the median."""
        return (self.high - self.low) / 2 / self.median


def summarise(samples: Sequence[float]) -> SampleSummary:
    """Summarise samples. The interval comes from order statistics, because times are skewed."""
    ordered = sorted(samples)
    count = len(ordered)
    median = statistics.median(ordered)
    rank = max(0, math.floor((count + 1 - Z_95 * math.sqrt(count)) / 2) - 1)
    spread = 0.0
    if count > 1:
        q1, _, q3 = statistics.quantiles(ordered, method="inclusive")
        spread = (q3 - q1) / median
    return SampleSummary(count, median, ordered[rank], ordered[-1 - rank], spread)


def ratio_by_rounds(slow: Timing, fast: Timing) -> SampleSummary | None:
    """Summarise slow / fast over the rounds that two cases shared, or return None if too few.

    A machine that swings between two speeds blurs both medians, but not the ratio within a round.
    """
    rounds = zip(_split_rounds(slow), _split_rounds(fast), strict=False)
    ratios = [
        statistics.median(slow_samples) / statistics.median(fast_samples)
        for slow_samples, fast_samples in rounds
        if slow_samples and fast_samples
    ]
    return summarise(ratios) if len(ratios) >= _MIN_SHARED_ROUNDS else None


def _split_rounds(timing: Timing) -> list[tuple[float, ...]]:
    boundaries = accumulate(timing.rounds, initial=0)
    return [timing.samples[start:stop] for start, stop in pairwise(boundaries)]
