"""Picks one implementation to recommend when several are equally fast."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from kernelmatch.core.libraries import InstallCost, library_named
from kernelmatch.core.scopes import KERNEL, RESIDENT
from kernelmatch.core.units import format_seconds
from kernelmatch.reports.ranking import Ranking, beats
from kernelmatch.reports.summaries import RESIDENT_FIRST, CaseSummary

# A compile is timed once, beside other compiles, so only a wide gap means anything.
SLOWER_COMPILE_RATIO = 1.5
SLOWER_COMPILE_SECONDS = 0.1
SHORTER_CODE_RATIO = 0.75
# Noise can turn any gap into a tie. A gap this wide is too much to risk for a convenience.
SLOWER_MEDIAN_RATIO = 1.25


@dataclass(frozen=True)
class Criterion:
    """A criterion is one way to tell apart implementations that tie."""

    name: str
    applies_to: Callable[[CaseSummary], bool]
    cost: Callable[[CaseSummary], float]
    is_clearly_better: Callable[[CaseSummary, CaseSummary], bool]
    describe_gap: Callable[[CaseSummary, CaseSummary], str]


@dataclass(frozen=True)
class Elimination:
    """An elimination lists the implementations that one criterion ruled out, best first."""

    criterion: Criterion
    losers: list[CaseSummary]


@dataclass(frozen=True)
class Recommendation:
    """A recommendation is the chosen implementation, those that tied, and why they lost."""

    entry: CaseSummary
    tied: list[CaseSummary]
    eliminations: list[Elimination]

    @property
    def tied_libraries(self) -> list[str]:
        """The other libraries that have an implementation in the tie."""
        return list(dict.fromkeys(entry.backend for entry in self._of_other_libraries(self.tied)))

    @property
    def deciding_criterion(self) -> tuple[str, str] | None:
        """The name and figures of the criterion that ruled out the last of the other libraries.

        It is None if another library survived every criterion.
        """
        eliminated = [loser for step in self.eliminations for loser in step.losers]
        if any(entry not in eliminated for entry in self._of_other_libraries(self.tied)):
            return None
        for step in reversed(self.eliminations):
            if losers := self._of_other_libraries(step.losers):
                return step.criterion.name, step.criterion.describe_gap(self.entry, losers[0])
        return None

    def _of_other_libraries(self, entries: list[CaseSummary]) -> list[CaseSummary]:
        return [entry for entry in entries if entry.backend != self.entry.backend]


def recommend(
    ranking: Ranking, on_gpu: bool, compile_seconds: Mapping[str, float]
) -> Recommendation:
    """Choose among the GPU implementations if `on_gpu`, and otherwise among the CPU ones."""
    tied = _fastest_on_side(ranking, on_gpu)
    if numpy := ranking.numpy:
        if numpy in tied:
            return Recommendation(numpy, [], [])  # Users have NumPy already, so a tie goes to it.
        tied = [entry for entry in tied if beats(entry, numpy, ranking.scope)] or tied

    remaining, eliminations = tied, []
    for criterion in _criteria(ranking.scope, compile_seconds):
        if not all(criterion.applies_to(entry) for entry in remaining):
            continue
        leader, *others = sorted(remaining, key=criterion.cost)
        if losers := [entry for entry in others if criterion.is_clearly_better(leader, entry)]:
            eliminations.append(Elimination(criterion, losers))
            remaining = [entry for entry in remaining if entry not in losers]
    winner = remaining[0]
    return Recommendation(winner, [entry for entry in tied if entry is not winner], eliminations)


def _fastest_on_side(ranking: Ranking, on_gpu: bool) -> list[CaseSummary]:
    if on_gpu and ranking.best_cpu:
        side = ranking.gpus_that_beat(ranking.best_cpu)
    else:
        side = [entry for entry in ranking.entries if entry.is_gpu == on_gpu]
    # Ties are not transitive, so it is not enough to tie with the fastest, which may be noisy.
    unbeaten = [
        entry
        for entry in side
        if not any(beats(other, entry, ranking.scope) for other in ranking.entries)
    ]
    return unbeaten or side[:1]


def _criteria(scope: str, compile_seconds: Mapping[str, float]) -> Iterator[Criterion]:
    """Yield the criteria in the order in which they are applied."""

    def describe_times(winner: float, loser: float, unit: str = "") -> str:
        return f"{format_seconds(winner)}{unit} against {format_seconds(loser)}"

    def has_faster_kernel(a: CaseSummary, b: CaseSummary) -> bool:
        # Some libraries' kernel times include the launch, so a whole call must be faster too.
        shared_scopes = a.times.keys() & b.times.keys() & set(RESIDENT_FIRST)
        return all(beats(a, b, shared) for shared in shared_scopes)

    def compiles_faster(a: CaseSummary, b: CaseSummary) -> bool:
        quick, slow = compile_seconds[a.name], compile_seconds[b.name]
        return slow > max(quick * SLOWER_COMPILE_RATIO, quick + SLOWER_COMPILE_SECONDS)

    def install_cost(entry: CaseSummary) -> InstallCost:
        return library_named(entry.backend).install_cost

    yield Criterion(
        "kernel time",
        applies_to=lambda entry: entry.is_gpu and KERNEL in entry.times,
        cost=lambda entry: entry.median(KERNEL),
        is_clearly_better=has_faster_kernel,
        describe_gap=lambda a, b: describe_times(a.median(KERNEL), b.median(KERNEL)),
    )
    yield Criterion(
        "launch cost",
        applies_to=lambda entry: entry.is_gpu and RESIDENT in entry.times,
        cost=lambda entry: entry.median(RESIDENT),
        is_clearly_better=lambda a, b: beats(a, b, RESIDENT),
        describe_gap=lambda a, b: describe_times(a.median(RESIDENT), b.median(RESIDENT), " a call"),
    )
    yield Criterion(
        "median time",
        applies_to=lambda entry: True,
        cost=lambda entry: entry.median(scope),
        is_clearly_better=lambda a, b: b.median(scope) > a.median(scope) * SLOWER_MEDIAN_RATIO,
        describe_gap=lambda a, b: describe_times(a.median(scope), b.median(scope)),
    )
    yield Criterion(
        "compile time",
        applies_to=lambda entry: entry.name in compile_seconds,
        cost=lambda entry: compile_seconds[entry.name],
        is_clearly_better=compiles_faster,
        describe_gap=lambda a, b: describe_times(compile_seconds[a.name], compile_seconds[b.name]),
    )
    yield Criterion(
        "lines of code",
        applies_to=lambda entry: entry.line_count > 0,
        cost=lambda entry: entry.line_count,
        is_clearly_better=lambda a, b: a.line_count <= b.line_count * SHORTER_CODE_RATIO,
        describe_gap=lambda a, b: f"{a.line_count} against {b.line_count}",
    )
    yield Criterion(
        "installation",
        applies_to=lambda entry: True,
        cost=lambda entry: install_cost(entry).rank,
        is_clearly_better=lambda a, b: install_cost(a).rank < install_cost(b).rank,
        describe_gap=lambda _, b: f"{b.backend} needs {install_cost(b).text}",
    )
