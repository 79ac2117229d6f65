"""Gives cases the same conditions in their turns on a GPU, whose host has work to do too."""

from collections.abc import Callable
from dataclasses import replace

from kernelmatch.core.scopes import RESIDENT, STAGED
from kernelmatch.measuring.thread_usage import wait_for_idle_threads
from kernelmatch.measuring.timing_loop import TurnLimits, TurnResult

_LAUNCH_LEAD_IN_SECONDS = 6e-3
"""For 4 to 5 ms after a process wakes, each launch and wait takes 2 to 10 µs longer."""


def sample_gpu_turn(
    scope: str, turn: Callable[[TurnLimits], TurnResult], allowance: TurnLimits
) -> TurnResult:
    if scope == RESIDENT:
        allowance = replace(allowance, extra_warm_up_seconds=_LAUNCH_LEAD_IN_SECONDS)
    stint = turn(allowance)
    if scope == STAGED:
        # The copying threads spin for a while. A rival's that woke meanwhile would have to share
        # cores, and would read a quarter slower.
        wait_for_idle_threads()
    return stint
