"""Gives a workload's cases the same conditions in their turns on a CPU."""

from collections import Counter
from collections.abc import Callable

from kernelmatch.core.identity import ImplementationId
from kernelmatch.core.machine import move_to_core
from kernelmatch.measuring.thread_usage import settle, threads_used
from kernelmatch.measuring.timing_loop import Stint

_COUNTED_TURNS = 2
"""Those in which a case's threads are counted. In one, a busy machine may keep some from work."""


class CpuTurns:
    def __init__(self) -> None:
        self.threads: dict[ImplementationId, int] = {}
        """How many each case was seen to use."""
        self._turns: Counter[ImplementationId] = Counter()

    def take(
        self, name: ImplementationId, turn: Callable[[], Stint], core: int | None, after_rival: bool
    ) -> Stint:
        self._turns[name] += 1
        if self._turns[name] <= _COUNTED_TURNS:
            stints: list[Stint] = []
            used = threads_used(lambda: stints.append(turn()))
            self.threads[name] = max(used, self.threads.get(name, 1))
            if used == 1 and stints[0].starved:  # Its other threads may have had no core.
                self._turns[name] -= 1
            return stints[0]
        if self.threads[name] == 1:
            if after_rival and any(count > 1 for count in self.threads.values()):
                settle()
            move_to_core(core)
        return turn()
