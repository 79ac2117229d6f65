"""Gives cases the same conditions in their turns on a GPU, where the host affects times too."""

from collections.abc import Callable
from dataclasses import replace

from kernelmatch.core.scopes import RESIDENT, STAGED
from kernelmatch.measuring.thread_usage import wait_for_idle_threads
from kernelmatch.measuring.timing_loop import TurnLimits, TurnResult

_LAUNCH_WARM_UP_SECONDS = 6e-3
"""For 4 to 5 ms after a process wakes, each launch and wait takes 2 to 10 µs longer."""


def sample_gpu_turn(
    scope: str, turn: Callable[[TurnLimits], TurnResult], limits: TurnLimits
) -> TurnResult:
    """Take a turn, with the warm-up before it or the wait after it that its scope needs."""
    if scope == RESIDENT:
        limits = replace(limits, extra_warm_up_seconds=_LAUNCH_WARM_UP_SECONDS)
    result = turn(limits)
    if scope == STAGED:
        # The copying threads spin for a while. If another worker's woke meanwhile, they would
        # have to share cores, and its turn would read a quarter slower.
        wait_for_idle_threads()
    return result
