"""From what size the GPU wins. Only measured sizes are ever named."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

from kernelmatch.core.scopes import (
    FRESH,
    ROUNDTRIP,
    STAGED,
    WITH_TRANSFER,
)
from kernelmatch.reports.ranking import rank
from kernelmatch.reports.summaries import RESIDENT_FIRST, WorkloadSummary

_IMPLAUSIBLY_SLOWER = 2


@dataclass(frozen=True)
class BreakEven:
    scope: str
    outcomes: list[tuple[WorkloadSummary, bool]]
    """Two or more sizes, smallest first, and whether the GPU clearly wins at each."""

    @property
    def crossings(self) -> list[tuple[WorkloadSummary, WorkloadSummary]]:
        """The neighbouring sizes between which the winner changes."""
        return [(a, b) for (a, won), (b, wins) in pairwise(self.outcomes) if won != wins]

    @property
    def has_win(self) -> bool:
        return any(won for _, won in self.outcomes)

    @property
    def brief(self) -> str:
        """Where the GPU wins, in a few words."""
        wins = {won for _, won in self.outcomes}
        if len(wins) == 1:
            return f"at {'every' if True in wins else 'no'} size measured"
        if len(self.crossings) == 1 and all(won for _, won in self.outcomes[-2:]):
            # Naming the last size would read as if the GPU lost beyond it.
            return f"from {self.crossings[0][1].workload.size} to the largest measured"
        return self._spans(True)

    def __str__(self) -> str:
        sizes = [contest.workload.size for contest, _ in self.outcomes]
        wins_at_first, crossings = self.outcomes[0][1], self.crossings
        if not crossings:
            outcome = "wins at each" if wins_at_first else "wins at none"
            return f"not within the sizes measured ({sizes[0]} to {sizes[-1]}): the GPU {outcome}"
        if len(crossings) == 1 and not wins_at_first:
            below, above = (contest.workload.size for contest in crossings[0])
            return f"between {below} and {above}: the GPU wins {self._spans(True)}"
        return f"no single size: the GPU wins {self._spans(True)}, but not {self._spans(False)}"

    def _spans(self, wanted: bool) -> str:
        spans = []
        for wins, group in groupby(self.outcomes, key=lambda outcome: outcome[1]):
            first, *rest = (contest.workload.size for contest, _ in group)
            if wins == wanted:
                spans.append(f"from {first} to {rest[-1]}" if rest else f"at {first}")
        return (" and " if wanted else " or ").join(spans)


def disturbed(sizes: Sequence[WorkloadSummary], scope: str) -> list[WorkloadSummary]:
    """Sizes at which the best CPU code of a larger size took over twice as long as it did there.

    Other work on the host can hold up a CPU's threads, and the GPU would then seem to win.
    """
    found: list[WorkloadSummary] = []
    best_times: dict[str, float] = {}
    for contest in reversed(sizes):
        if ranking := rank(contest, scope):
            times = {entry.name: entry.median(scope) for entry in ranking.entries}
            if any(times.get(name, 0) > _IMPLAUSIBLY_SLOWER * t for name, t in best_times.items()):
                found.insert(0, contest)
            if ranking.best_cpu:
                best_times[ranking.best_cpu.name] = times[ranking.best_cpu.name]
    return found


def break_even(
    sizes: Sequence[WorkloadSummary], scope: str, *, over_numpy: bool = False
) -> BreakEven | None:
    """Against the best CPU code at each size, or NumPy. None if under two sizes have both sides."""
    outcomes, left_out = [], disturbed(sizes, scope)
    for contest in sizes:
        if (ranking := rank(contest, scope)) and not any(contest is c for c in left_out):
            rival = ranking.numpy if over_numpy else ranking.best_cpu
            if ranking.best_gpu and rival:
                outcomes.append((contest, bool(ranking.gpus_that_beat(rival))))
    return BreakEven(scope, outcomes) if len(outcomes) > 1 else None


def sweep_scopes(sizes: Sequence[WorkloadSummary]) -> list[str]:
    """To follow across sizes: a scope without transfer, the trip that decides, then the others."""
    measured = {scope for contest in sizes for entry in contest.entries for scope in entry.times}
    without = [scope for scope in RESIDENT_FIRST if scope in measured]
    trips = [scope for scope in WITH_TRANSFER if scope in measured]
    if ROUNDTRIP in trips and FRESH in trips:
        trips.remove(FRESH)
    if any(contest.transfer_scope == STAGED for contest in sizes):
        trips.sort(key=lambda scope: scope != STAGED)
    elif ROUNDTRIP in trips and STAGED in trips:
        trips.remove(STAGED)
    return without[:1] + trips
