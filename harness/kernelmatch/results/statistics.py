"""The median of a set of times, and how well it is known."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

from kernelmatch.results.records import Timing

_Z_95 = 1.96
_LEAST_SHARED_ROUNDS = 8


@dataclass(frozen=True)
class SampleSummary:
    count: int
    median: float
    low: float
    high: float
    """With `low`, a 95% interval for the median. Under six samples, it is their range."""
    spread: float
    """The interquartile range as a share of the median."""

    @property
    def uncertainty(self) -> float:
        """Half of the interval's width as a share of the median."""
        return (self.high - self.low) / 2 / self.median


def summarise(samples: Sequence[float]) -> SampleSummary:
    """The interval comes from order statistics, because times are skewed, not normal."""
    ordered = sorted(samples)
    count = len(ordered)
    median = statistics.median(ordered)
    rank = max(0, math.floor((count + 1 - _Z_95 * math.sqrt(count)) / 2) - 1)
    quartiles = statistics.quantiles(ordered, method="inclusive") if count > 1 else [median] * 3
    spread = (quartiles[2] - quartiles[0]) / median
    return SampleSummary(count, median, ordered[rank], ordered[-1 - rank], spread)


def ratio_by_rounds(slow: Timing, fast: Timing) -> SampleSummary | None:
    """Of two that took turns. A machine that swings between two speeds blurs their medians, but
    not their ratio within a round."""

    def turns(timing: Timing) -> list[tuple[float, ...]]:
        return [timing.samples[a:b] for a, b in pairwise(accumulate(timing.rounds, initial=0))]

    shared = [(a, b) for a, b in zip(turns(slow), turns(fast), strict=False) if a and b]
    ratios = [statistics.median(a) / statistics.median(b) for a, b in shared]
    return summarise(ratios) if len(ratios) >= _LEAST_SHARED_ROUNDS else None
