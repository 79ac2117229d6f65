"""Gives cases the same conditions in their turns on a GPU, whose host has work to do too."""

from collections.abc import Callable
from dataclasses import replace

from kernelmatch.core.scopes import RESIDENT, STAGED
from kernelmatch.measuring.thread_usage import settle
from kernelmatch.measuring.timing_loop import Allowance, Stint

_LAUNCH_LEAD_IN_SECONDS = 6e-3
"""For 4 to 5 ms after a process wakes, each launch and wait takes 2 to 10 µs longer."""


def take_gpu_turn(scope: str, turn: Callable[[Allowance], Stint], allowance: Allowance) -> Stint:
    if scope == RESIDENT:
        allowance = replace(allowance, lead_in=_LAUNCH_LEAD_IN_SECONDS)
    stint = turn(allowance)
    if scope == STAGED:
        # The copying threads spin for a while. A rival's that woke meanwhile would have to share
        # cores, and would read a quarter slower.
        settle()
    return stint
