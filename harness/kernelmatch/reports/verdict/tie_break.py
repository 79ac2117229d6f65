"""Which one implementation to adopt, where several are as fast as the best."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from kernelmatch.core.libraries import library_named
from kernelmatch.core.scopes import KERNEL, RESIDENT
from kernelmatch.core.units import format_seconds
from kernelmatch.reports.ranking import Ranking, beats
from kernelmatch.reports.summaries import RESIDENT_FIRST, CaseSummary

# A compile is timed once, beside other compiles, so only a wide gap means anything.
LONGER_COMPILE, LONGER_COMPILE_S = 1.5, 0.1
SHORTER_CODE = 0.75
# Noise can make any gap a tie. One this wide is too much to risk for a convenience.
LONGER_MEDIAN = 1.25


@dataclass(frozen=True)
class Criterion:
    name: str
    applies_to: Callable[[CaseSummary], bool]
    value: Callable[[CaseSummary], float]
    """The less, the better."""
    is_clearly_better: Callable[[CaseSummary, CaseSummary], bool]
    contrast: Callable[[CaseSummary, CaseSummary], str]


@dataclass(frozen=True)
class Elimination:
    criterion: Criterion
    losers: list[CaseSummary]
    """Best first."""


@dataclass(frozen=True)
class Recommendation:
    entry: CaseSummary
    tied: list[CaseSummary]
    """The others that were as fast."""
    cuts: list[Elimination]

    def is_other_library(self, entry: CaseSummary) -> bool:
        return entry.case.backend != self.entry.case.backend

    @property
    def tied_libraries(self) -> list[str]:
        return list(dict.fromkeys(e.case.backend for e in self.tied if self.is_other_library(e)))

    @property
    def decider(self) -> tuple[str, str] | None:
        """The criterion that ruled out the last other library, and its figures."""
        cut_out = [loser for cut in self.cuts for loser in cut.losers]
        if any(self.is_other_library(each) and each not in cut_out for each in self.tied):
            return None
        for cut in reversed(self.cuts):
            for loser in filter(self.is_other_library, cut.losers):
                return cut.criterion.name, cut.criterion.contrast(self.entry, loser)
        return None


def choose(ranking: Ranking, on_gpu: bool, compiles: Mapping[str, float]) -> Recommendation:
    """Within one side. `compiles` has the seconds that each takes to start, by name."""
    scope, numpy = ranking.scope, ranking.numpy
    side = [entry for entry in ranking.entries if entry.is_gpu == on_gpu]
    if on_gpu and ranking.best_cpu:
        side = ranking.gpus_that_beat(ranking.best_cpu)
    # Ties are not transitive, so it is not enough to tie with the fastest, which may be noisy.
    unbeaten = [e for e in side if not any(beats(rival, e, scope) for rival in ranking.entries)]
    left = unbeaten or side[:1]
    if numpy and numpy in left:
        return Recommendation(numpy, [], [])  # People have NumPy already, so a tie goes to it.
    if numpy:
        left = [entry for entry in left if beats(entry, numpy, scope)] or left
    tied, cuts = left, []
    for criterion in _criteria(scope, compiles):
        if all(map(criterion.applies_to, left)):
            leader, *rest = sorted(left, key=criterion.value)
            if losers := [each for each in rest if criterion.is_clearly_better(leader, each)]:
                cuts.append(Elimination(criterion, losers))
                left = [each for each in left if each not in losers]
    return Recommendation(left[0], [each for each in tied if each is not left[0]], cuts)


def _criteria(scope: str, compiles: Mapping[str, float]) -> Iterator[Criterion]:
    def lines(entry: CaseSummary) -> int:
        return entry.source.lines if entry.source else 0

    def against(one: float, other: float, unit: str = "") -> str:
        return f"{format_seconds(one)}{unit} against {format_seconds(other)}"

    # A faster kernel counts only if a call shows it: some libraries' kernel times hold the launch.
    yield Criterion(
        "kernel time",
        lambda entry: entry.is_gpu and KERNEL in entry.times,
        lambda entry: entry.median(KERNEL),
        lambda a, b: all(beats(a, b, s) for s in RESIDENT_FIRST if s in a.times and s in b.times),
        lambda a, b: against(a.median(KERNEL), b.median(KERNEL)),
    )
    yield Criterion(
        "launch cost",
        lambda entry: entry.is_gpu and RESIDENT in entry.times,
        lambda entry: entry.median(RESIDENT),
        lambda a, b: beats(a, b, RESIDENT),
        lambda a, b: against(a.median(RESIDENT), b.median(RESIDENT), " a call"),
    )
    yield Criterion(
        "median time",
        lambda entry: True,
        lambda entry: entry.median(scope),
        lambda a, b: b.median(scope) > a.median(scope) * LONGER_MEDIAN,
        lambda a, b: against(a.median(scope), b.median(scope)),
    )
    yield Criterion(
        "compile time",
        lambda entry: entry.name in compiles,
        lambda entry: compiles[entry.name],
        lambda a, b: (
            compiles[b.name]
            > max(compiles[a.name] * LONGER_COMPILE, compiles[a.name] + LONGER_COMPILE_S)
        ),
        lambda a, b: against(compiles[a.name], compiles[b.name]),
    )
    yield Criterion(
        "lines of code",
        lambda entry: lines(entry) > 0,
        lines,
        lambda a, b: lines(a) <= lines(b) * SHORTER_CODE,
        lambda a, b: f"{lines(a)} against {lines(b)}",
    )
    yield Criterion(
        "installation",
        lambda entry: True,
        lambda entry: library_named(entry.case.backend).install_cost.rank,
        lambda a, b: (
            library_named(a.case.backend).install_cost.rank
            < library_named(b.case.backend).install_cost.rank
        ),
        lambda _, b: f"{b.case.backend} needs {library_named(b.case.backend).install_cost.text}",
    )
