"""What each of a run's searches found, in figures and in words."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from kernelmatch.core.scopes import KERNEL
from kernelmatch.core.search_space import CLEARLY_SLOWER_RATIO, count_configurations
from kernelmatch.core.text import join_names, pluralise
from kernelmatch.core.units import format_seconds
from kernelmatch.reports.ranking import is_tie
from kernelmatch.reports.summaries import CaseSummary, summarise_workloads
from kernelmatch.reports.wording import flag_note
from kernelmatch.results.records import Case, ImplementationRecord, RunRecord, SearchRecord

_MOST_TIES, _MOST_REASONS = 4, 3
_SKIPPED = {"wrong": "Wrong", "failed": "Failed", "unavailable": "Unsupported"}


@dataclass(frozen=True, eq=False)
class SearchSummary:
    search: SearchRecord
    implementation: ImplementationRecord
    device: str
    cases: list[Case]
    entries: list[CaseSummary]
    """Those that were timed, quickest first."""

    @property
    def title(self) -> str:
        workload = self.search.workload
        return f"Tuning {self.implementation.id} on {workload.data_label}, {workload.size}"

    @property
    def best(self) -> CaseSummary | None:
        return self._entry(self.search.best)

    @property
    def default(self) -> CaseSummary | None:
        return self._entry(self.implementation.configuration)

    @property
    def tied(self) -> list[CaseSummary]:
        if (best := self.best) is None:
            return []
        # The few samples of one that was dropped as slow may be too scattered to tell it apart.
        near = (
            e
            for e in self.entries
            if e.median(KERNEL) <= CLEARLY_SLOWER_RATIO * best.median(KERNEL)
        )
        return [each for each in near if each is not best and is_tie(best, each, KERNEL)]

    @property
    def coverage(self) -> str:
        size, tried = count_configurations(self.implementation.space), len(self.cases)
        whole = pluralise(size, "configuration")
        seen = f"all {whole}" if tried == size else f"a sample, {tried:,} of {whole}"
        statuses: list[str] = [case.status for case in self.cases]
        parts = [f"{n:,} {w.lower()}" for s, w in _SKIPPED.items() if (n := statuses.count(s))]
        return f"{seen}: {', '.join([f'{len(self.entries):,} timed', *parts])}"

    @property
    def findings(self) -> list[tuple[str, str]]:
        """Each with its topic."""
        return [*self._outcome(), ("Tried", self.coverage), *self._skipped()]

    def _entry(self, configuration: str) -> CaseSummary | None:
        return next((e for e in self.entries if e.case.configuration == configuration), None)

    def _outcome(self) -> Iterator[tuple[str, str]]:
        best, default, tied = self.best, self.default, self.tied
        if best is None:
            if self.entries:
                yield (
                    "Best",
                    f"none chosen; {_told(self.entries[0])} leads, not fully verified",
                )
            else:
                yield "Best", "none: no configuration has a time"
            return
        yield "Best", _told(best)
        if default is None:
            yield "Gain", f"the default, {self.implementation.configuration}, has no time"
        elif default is best:
            yield "Gain", "none: that is the default"
        elif default in tied:
            yield "Gain", f"none that counts: it ties with the default, {_told(default)}"
        else:
            gain = default.median(KERNEL) / best.median(KERNEL)
            yield "Gain", f"{gain:.2f}x as fast as the default, {_told(default)}"
        for each in tied[:_MOST_TIES]:
            yield "Ties with", _told(each)
        if more := tied[_MOST_TIES:]:
            yield "Ties with", f"{len(more)} more, up to {format_seconds(more[-1].median(KERNEL))}"
        if tied:
            yield "Caution", "only the best has passed the whole verifier; verify a tie before use"

    def _skipped(self) -> Iterator[tuple[str, str]]:
        for status, topic in _SKIPPED.items():
            reasons: dict[str, list[str]] = {}
            for case in (each for each in self.cases if each.status == status):
                reason = case.reason.removeprefix("unsupported: ")
                reasons.setdefault(reason, []).append(case.configuration)
            groups = [*reasons.items()]
            for reason, (first, *others) in groups[:_MOST_REASONS]:
                names = [first, pluralise(len(others), "other")] if others else [first]
                yield topic, f"{join_names(names)}: {reason}"
            if rest := sum(len(each) for _, each in groups[_MOST_REASONS:]):
                yield topic, f"{rest} more, for reasons that the CSV gives"


def summarise_searches(run: RunRecord) -> list[SearchSummary]:
    implementations = {each.id: each for each in run.implementations}
    devices = {each.name: each.label for each in run.backends}
    found = []
    for search in run.searches:
        cases = [
            _as_searched(case, search)
            for case in run.cases
            if (case.id, case.workload_id) == (search.implementation, search.workload)
        ]
        timed = (
            e for each in summarise_workloads(replace(run, cases=cases)) for e in each.timed(KERNEL)
        )
        entries = sorted(timed, key=lambda each: each.median(KERNEL))
        name = search.implementation
        device = devices.get(name.backend, "")
        found.append(SearchSummary(search, implementations[name], device, cases, entries))
    return found


def _as_searched(case: Case, search: SearchRecord) -> Case:
    if search.timing and case.timings and case.configuration == search.best:
        return replace(case, timings={KERNEL: search.timing})
    return replace(case, passed_over=False)


def _told(entry: CaseSummary) -> str:
    flags = (flag_note(each).name for each in entry.flags(KERNEL))
    return (
        f"{entry.case.configuration} ({', '.join([format_seconds(entry.median(KERNEL)), *flags])})"
    )
