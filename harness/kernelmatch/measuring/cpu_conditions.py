"""Gives a workload's cases the same conditions in their turns on a CPU."""

from collections import Counter
from collections.abc import Callable

from kernelmatch.core.ids import ImplementationId
from kernelmatch.core.machine import move_to_core
from kernelmatch.measuring.thread_usage import count_threads_used, wait_for_idle_threads
from kernelmatch.measuring.timing_loop import TurnResult

_COUNTED_TURNS = 2
"""Those in which a case's threads are counted. In one, a busy machine may keep some from work."""


class CpuConditions:
    def __init__(self) -> None:
        self.threads: dict[ImplementationId, int] = {}
        """How many each case was seen to use."""
        self._turns: Counter[ImplementationId] = Counter()

    def take(
        self,
        name: ImplementationId,
        turn: Callable[[], TurnResult],
        core: int | None,
        after_rival: bool,
    ) -> TurnResult:
        self._turns[name] += 1
        if self._turns[name] <= _COUNTED_TURNS:
            stints: list[TurnResult] = []
            used = count_threads_used(lambda: stints.append(turn()))
            self.threads[name] = max(used, self.threads.get(name, 1))
            if used == 1 and stints[0].is_starved:  # Its other threads may have had no core.
                self._turns[name] -= 1
            return stints[0]
        if self.threads[name] == 1:
            if after_rival and any(count > 1 for count in self.threads.values()):
                wait_for_idle_threads()
            move_to_core(core)
        return turn()
