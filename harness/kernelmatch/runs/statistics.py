"""The median of a set of times, and how well it is known."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

_Z_95 = 1.96


@dataclass(frozen=True)
class Summary:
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


def summarise(samples: Sequence[float]) -> Summary:
    """The interval comes from order statistics, because times are skewed, not normal."""
    ordered = sorted(samples)
    count = len(ordered)
    median = statistics.median(ordered)
    rank = max(0, math.floor((count + 1 - _Z_95 * math.sqrt(count)) / 2) - 1)
    quartiles = statistics.quantiles(ordered, method="inclusive") if count > 1 else [median] * 3
    spread = (quartiles[2] - quartiles[0]) / median
    return Summary(count, median, ordered[rank], ordered[-1 - rank], spread)
