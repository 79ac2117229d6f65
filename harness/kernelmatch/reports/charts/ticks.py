"""Places and labels the ticks on a chart's axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from matplotlib.axis import Axis
from matplotlib.ticker import FixedFormatter, FixedLocator, NullLocator

# Each spacing gives the leading digits of its ticks, and how many decades apart they repeat.
_LOG_SPACINGS_DENSEST_FIRST = (
    ((1, 1.5, 2, 3, 5, 7), 1),
    ((1, 2, 5), 1),
    ((1, 3), 1),
    ((1,), 1),
    ((1,), 2),
    ((1,), 3),
    ((1,), 6),
)


def set_ticks(axis: Axis, ticks: Sequence[float], format_tick: Callable[[float], str]) -> None:
    """Label exactly these ticks, and draw a grid line at each."""
    axis.set_major_locator(FixedLocator(ticks))
    axis.set_major_formatter(FixedFormatter([format_tick(tick) for tick in ticks]))
    axis.set_minor_locator(NullLocator())
    axis.grid(True)


def log_ticks(low: float, high: float, max_count: int) -> list[float]:
    """Return round numbers from `low` to `high`, as densely as `max_count` allows."""
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    for digits, decades in _LOG_SPACINGS_DENSEST_FIRST:
        candidates = [
            float(f"{digit}e{power}")
            for power in powers
            if power % decades == 0
            for digit in digits
        ]
        ticks = [tick for tick in candidates if low <= tick <= high]
        if len(ticks) <= max_count:
            break
    return ticks


def format_tick_seconds(seconds: float) -> str:
    for unit, scale in (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= scale * 0.9999:
            return f"{seconds / scale:g} {unit}"
    return f"{seconds * 1e9:g} ns" if seconds else "0"


def format_tick_count(count: float) -> str:
    for unit, scale in (("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if count >= scale:
            return f"{count / scale:g}{unit}"
    return f"{count:g}"
