"""Two fresh workers, one with the old code and one with the new, that take turns."""

from __future__ import annotations

import itertools
import random
import time
from collections.abc import Callable, Sequence

from kernelmatch.core.machine import allowed_cores, core_count
from kernelmatch.measuring.clocks import ReadClock
from kernelmatch.regression.decision import PairResult, Turn, summarise_turns

Slice = Callable[[int | None], Sequence[float]]
"""Takes one side's samples, starting on a given core."""

_LEAST_TURNS, _USUAL_TURNS = 4, 18
_PATIENCE_SECONDS = 0.8
_ERRORS_PER_THRESHOLD = 10


def take_turns(
    old: Slice, new: Slice, threshold: float, now: ReadClock = time.perf_counter
) -> PairResult:
    """Until the ratio is known well enough for a threshold in percent, or the time is up.

    Neighbouring slices meet the same machine, and swapping the order cancels a trend. They also
    start on the same core: left alone, each side keeps to its own, and on a shared host one core
    can run at half the speed of the next for seconds.
    """
    two_cores = itertools.cycle(random.sample(allowed_cores(), min(2, core_count())))
    take_turn(old, new, True, next(two_cores))  # It sets up the samplers and warms both sides.
    turns: list[Turn] = []
    deadline = now() + _PATIENCE_SECONDS
    while True:
        core = next(two_cores)
        turns += [take_turn(old, new, new_first, core) for new_first in (False, True)]
        reading = summarise_turns(turns)
        is_tight = reading.error <= threshold / 100 / _ERRORS_PER_THRESHOLD
        if len(turns) >= _USUAL_TURNS and is_tight:
            return reading
        if len(turns) >= _LEAST_TURNS and now() > deadline:
            return reading


def take_turn(old: Slice, new: Slice, new_first: bool, core: int | None = None) -> Turn:
    if new_first:
        samples = new(core)
        return old(core), samples
    return old(core), new(core)
