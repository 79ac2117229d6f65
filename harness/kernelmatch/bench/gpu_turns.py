"""Gives cases the same conditions in their turns on a GPU, whose host has work to do too."""

from collections.abc import Callable
from dataclasses import replace

from kernelmatch.bench.loop import Allowance, Stint
from kernelmatch.bench.threads import settle
from kernelmatch.model.scopes import RESIDENT, STAGED

_LAUNCH_WARMING_SHARE = 1 / 3
"""Of a turn. After a wait, a launch takes up to 10 µs longer, which wears off over 30 calls."""


def take_gpu_turn(scope: str, turn: Callable[[Allowance], Stint], allowance: Allowance) -> Stint:
    if scope == RESIDENT:
        warming = max(allowance.warming, _LAUNCH_WARMING_SHARE * allowance.seconds)
        allowance = replace(allowance, warming=warming)
    stint = turn(allowance)
    if scope == STAGED:
        # The copying threads spin for a while. A rival's that woke meanwhile would have to share
        # cores, and would read a quarter slower.
        settle()
    return stint
