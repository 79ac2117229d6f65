"""Gives a workload's cases the same conditions in their turns on a CPU."""

from collections import Counter
from collections.abc import Callable

from kernelmatch.core.ids import ImplementationId
from kernelmatch.core.machine import move_to_core
from kernelmatch.measuring.thread_usage import count_threads_used, wait_for_idle_threads
from kernelmatch.measuring.timing_loop import TurnLimits, TurnResult

_COUNTED_TURNS = 2
"""Threads are counted in this many turns, since in one a busy machine may keep some from work."""


class CpuConditions:
    """Counts each case's threads, and gives serial cases a quiet process and the round's core."""

    def __init__(self) -> None:
        self.threads: dict[ImplementationId, int] = {}
        """The number of threads that each case was seen to use."""
        self._turn_counts: Counter[ImplementationId] = Counter()

    def sample_turn(
        self,
        implementation: ImplementationId,
        turn: Callable[[TurnLimits], TurnResult],
        limits: TurnLimits,
        follows_another: bool,
    ) -> TurnResult:
        """Take a turn. If it follows another case's, that case's threads may still spin."""
        self._turn_counts[implementation] += 1
        if self._turn_counts[implementation] <= _COUNTED_TURNS:
            result, threads = count_threads_used(lambda: turn(limits))
            self.threads[implementation] = max(threads, self.threads.get(implementation, 1))
            if threads == 1 and result.is_starved:  # Its other threads may have had no core.
                self._turn_counts[implementation] -= 1
            return result
        if self.threads[implementation] == 1:
            if follows_another and any(count > 1 for count in self.threads.values()):
                wait_for_idle_threads()
            move_to_core(limits.core)
        return turn(limits)
