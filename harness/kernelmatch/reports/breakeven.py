"""Finds the sizes at which the GPU wins. It never interpolates between sizes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

from kernelmatch.core.scopes import FRESH, ROUNDTRIP, STAGED, WITH_TRANSFER
from kernelmatch.reports.ranking import rank
from kernelmatch.reports.summaries import RESIDENT_FIRST, WorkloadSummary

# Code that takes this many times as long on a smaller input must have been disturbed.
_DISTURBED_RATIO = 2


@dataclass(frozen=True)
class BreakEven:
    """A break-even records whether the GPU clearly wins at each size of a sweep, in one scope."""

    scope: str
    gpu_wins: dict[WorkloadSummary, bool]
    """There are at least two sizes, and the smallest is first."""

    @property
    def sizes(self) -> list[str]:
        return [summary.workload.size for summary in self.gpu_wins]

    @property
    def has_win(self) -> bool:
        return any(self.gpu_wins.values())

    @property
    def crossings(self) -> list[tuple[WorkloadSummary, WorkloadSummary]]:
        """The pairs of neighbouring sizes between which the winner changes."""
        wins = self.gpu_wins
        return [(below, above) for below, above in pairwise(wins) if wins[below] != wins[above]]

    @property
    def bracket(self) -> tuple[str, str] | None:
        """The two sizes between which the GPU starts to win, if it then wins at all larger ones."""
        if len(self.crossings) != 1:
            return None
        ((below, above),) = self.crossings
        return (below.workload.size, above.workload.size) if self.gpu_wins[above] else None

    @property
    def winning_sizes(self) -> str:
        """The words that follow "the GPU wins", such as "at every size measured"."""
        if not self.crossings:
            return f"at {'every' if self.has_win else 'no'} size measured"
        if self.bracket and self.bracket[1] != self.sizes[-1]:
            # Naming the last size would read as if the GPU lost beyond it.
            return f"from {self.bracket[1]} to the largest measured"
        ranges = []
        for wins, summaries in groupby(self.gpu_wins, key=self.gpu_wins.get):
            if wins:
                first, *larger = (summary.workload.size for summary in summaries)
                ranges.append(f"from {first} to {larger[-1]}" if larger else f"at {first}")
        return " and ".join(ranges)


def find_break_even(
    sweep: Sequence[WorkloadSummary], scope: str, *, over_numpy: bool = False
) -> BreakEven | None:
    """Compare the GPU with the best CPU code at each size, or with NumPy if `over_numpy`.

    Return None if fewer than two sizes have a time on both sides.
    """
    disturbed = disturbed_sizes(sweep, scope)
    gpu_wins = {}
    for summary in sweep:
        ranking = rank(summary, scope)
        if ranking and ranking.best_gpu and summary not in disturbed:
            cpu = ranking.numpy if over_numpy else ranking.best_cpu
            if cpu:
                gpu_wins[summary] = bool(ranking.gpus_that_beat(cpu))
    return BreakEven(scope, gpu_wins) if len(gpu_wins) > 1 else None


def disturbed_sizes(sweep: Sequence[WorkloadSummary], scope: str) -> list[WorkloadSummary]:
    """Return the sizes at which a larger size's best CPU code took over twice as long as there.

    Other work on the host can hold up a CPU's threads, and the GPU would then seem to win.
    """
    disturbed: list[WorkloadSummary] = []
    best_at_larger_size: dict[str, float] = {}
    for summary in reversed(sweep):
        if (ranking := rank(summary, scope)) is None:
            continue
        seconds = {entry.name: entry.median(scope) for entry in ranking.entries}
        if any(
            seconds.get(name, 0) > _DISTURBED_RATIO * larger_seconds
            for name, larger_seconds in best_at_larger_size.items()
        ):
            disturbed.insert(0, summary)
        if cpu := ranking.best_cpu:
            best_at_larger_size[cpu.name] = seconds[cpu.name]
    return disturbed


def sweep_scopes(sweep: Sequence[WorkloadSummary]) -> list[str]:
    """Return one scope without transfer, then the round trips, of which the first one decides."""
    measured = {scope for summary in sweep for entry in summary.entries for scope in entry.times}
    without_transfer = [scope for scope in RESIDENT_FIRST if scope in measured]
    roundtrips = [scope for scope in WITH_TRANSFER if scope in measured]
    if ROUNDTRIP in roundtrips and FRESH in roundtrips:
        roundtrips.remove(FRESH)
    if any(summary.transfer_scope == STAGED for summary in sweep):
        roundtrips.sort(key=lambda scope: scope != STAGED)
    elif ROUNDTRIP in roundtrips and STAGED in roundtrips:
        roundtrips.remove(STAGED)  # Without a GPU, it repeats the plain round trip.
    return without_transfer[:1] + roundtrips
