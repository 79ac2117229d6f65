"""Times the base and the head worker in alternating slices of a few milliseconds."""

from __future__ import annotations

import itertools
import random
import time
from collections.abc import Callable, Sequence

from kernelmatch.core.machine import allowed_cores, core_count
from kernelmatch.measuring.clocks import ReadClock
from kernelmatch.regression.decision import PairResult, Turn, summarise_turns

SampleSlice = Callable[[int | None], Sequence[float]]
"""A function that takes one slice of a side's samples, starting on a given core."""

_MIN_TURNS, _USUAL_TURNS = 4, 18
_TIME_LIMIT_SECONDS = 0.8
_STANDARD_ERRORS_PER_THRESHOLD = 10


def take_turns(
    base: SampleSlice, head: SampleSlice, threshold: float, now: ReadClock = time.perf_counter
) -> PairResult:
    """Take turns until the ratio is precise enough for a threshold in percent, or time is up.

    Neighbouring slices meet the same conditions, and swapping the order cancels a trend. They also
    start on the same core: left alone, each side keeps to its own, and on a shared host one core
    can run at half the speed of the next for seconds.
    """
    two_cores = itertools.cycle(random.sample(allowed_cores(), min(2, core_count())))
    take_turn(base, head, True, next(two_cores))  # It sets up the samplers and warms both sides.
    turns: list[Turn] = []
    deadline = now() + _TIME_LIMIT_SECONDS
    while True:
        core = next(two_cores)
        turns += [take_turn(base, head, head_first, core) for head_first in (False, True)]
        result = summarise_turns(turns)
        is_precise = result.error <= threshold / 100 / _STANDARD_ERRORS_PER_THRESHOLD
        if len(turns) >= _USUAL_TURNS and is_precise:
            return result
        if len(turns) >= _MIN_TURNS and now() > deadline:
            return result


def take_turn(
    base: SampleSlice, head: SampleSlice, head_first: bool, core: int | None = None
) -> Turn:
    """Take one slice of each side."""
    if head_first:
        samples = head(core)
        return base(core), samples
    return base(core), head(core)
