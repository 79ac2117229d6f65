"""Summarises what each tuning search of a run found, in figures and in words."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from kernelmatch.core.scopes import KERNEL
from kernelmatch.core.search_space import CLEARLY_SLOWER_RATIO, count_configurations
from kernelmatch.core.text import pluralise
from kernelmatch.reports.ranking import is_tie
from kernelmatch.reports.summaries import CaseSummary, summarise_workloads
from kernelmatch.reports.wording import TopicLine, flag_note
from kernelmatch.results.records import Case, ImplementationRecord, RunRecord, SearchRecord

_MAX_TIES_SHOWN = 4
_MAX_REASONS_SHOWN = 3
_UNTIMED_TOPICS = {"wrong": "Wrong", "failed": "Failed", "unavailable": "Unsupported"}


@dataclass(frozen=True, eq=False)
class SearchSummary:
    """A search summary holds the configurations that were tried for one implementation."""

    search: SearchRecord
    implementation: ImplementationRecord
    device: str
    cases: list[Case]
    entries: list[CaseSummary]
    """The configurations that were timed, fastest first."""

    @property
    def title(self) -> str:
        workload = self.search.workload
        return f"Tuning {self.implementation.id} on {workload.data_label}, {workload.size}"

    @property
    def best(self) -> CaseSummary | None:
        return self._entry_for(self.search.best)

    @property
    def default(self) -> CaseSummary | None:
        return self._entry_for(self.implementation.configuration)

    @property
    def tied(self) -> list[CaseSummary]:
        """The other configurations that tie with the best."""
        if (best := self.best) is None:
            return []
        # One that was dropped as slow has few samples, which may be scattered enough to tie.
        max_seconds = CLEARLY_SLOWER_RATIO * best.median(KERNEL)
        close = [entry for entry in self.entries if entry.median(KERNEL) <= max_seconds]
        return [entry for entry in close if entry is not best and is_tie(best, entry, KERNEL)]

    @property
    def coverage(self) -> str:
        """How much of the space was tried, as in "all 8 configurations: 7 timed, 1 wrong"."""
        space_size = count_configurations(self.implementation.space)
        whole_space = pluralise(space_size, "configuration")
        if len(self.cases) == space_size:
            tried = f"all {whole_space}"
        else:
            tried = f"a sample, {len(self.cases):,} of {whole_space}"
        counts = [f"{len(self.entries):,} timed"]
        for status, topic in _UNTIMED_TOPICS.items():
            if count := sum(case.status == status for case in self.cases):
                counts.append(f"{count:,} {topic.lower()}")
        return f"{tried}: {', '.join(counts)}"

    @property
    def findings(self) -> list[TopicLine]:
        return [*self._best_lines(), TopicLine("Tried", self.coverage), *self._untimed_lines()]

    def _entry_for(self, configuration: str) -> CaseSummary | None:
        matches = (entry for entry in self.entries if entry.case.configuration == configuration)
        return next(matches, None)

    def _best_lines(self) -> Iterator[TopicLine]:
        if not self.entries:
            yield TopicLine("Best", "none: no configuration has a time")
            return
        if (best := self.best) is None:
            leader = _describe(self.entries[0])
            yield TopicLine("Best", f"none chosen; {leader} leads, not fully verified")
            return
        yield TopicLine("Best", _describe(best))
        yield TopicLine("Gain", self._describe_gain(best))
        tied = self.tied
        for entry in tied[:_MAX_TIES_SHOWN]:
            yield TopicLine("Ties with", _describe(entry))
        if more := tied[_MAX_TIES_SHOWN:]:
            yield TopicLine("Ties with", f"{len(more)} more, up to {more[-1].time_text(KERNEL)}")
        if tied:
            caution = "only the best has passed the whole verifier; verify a tie before use"
            yield TopicLine("Caution", caution)

    def _describe_gain(self, best: CaseSummary) -> str:
        default = self.default
        if default is None:
            return f"the default, {self.implementation.configuration}, has no time"
        if default is best:
            return "none: that is the default"
        if default in self.tied:
            return f"none that counts: it ties with the default, {_describe(default)}"
        speedup = default.median(KERNEL) / best.median(KERNEL)
        return f"{speedup:.2f}x as fast as the default, {_describe(default)}"

    def _untimed_lines(self) -> Iterator[TopicLine]:
        for status, topic in _UNTIMED_TOPICS.items():
            by_reason: dict[str, list[str]] = {}
            for case in self.cases:
                if case.status == status:
                    reason = case.reason.removeprefix("unsupported: ")
                    by_reason.setdefault(reason, []).append(case.configuration)
            groups = list(by_reason.items())
            for reason, (first, *others) in groups[:_MAX_REASONS_SHOWN]:
                which = f"{first} and {pluralise(len(others), 'other')}" if others else first
                yield TopicLine(topic, f"{which}: {reason}")
            if count := sum(len(group) for _, group in groups[_MAX_REASONS_SHOWN:]):
                yield TopicLine(topic, f"{count} more, for reasons that the CSV gives")


def summarise_searches(run: RunRecord) -> list[SearchSummary]:
    return [_summarise_search(run, search) for search in run.searches]


def _summarise_search(run: RunRecord, search: SearchRecord) -> SearchSummary:
    implementations = {record.id: record for record in run.implementations}
    devices = {backend.name: backend.label for backend in run.backends}
    cases = [
        _as_timed_in_search(case, search)
        for case in run.cases
        if (case.id, case.workload_id) == (search.implementation, search.workload)
    ]
    summaries = summarise_workloads(replace(run, cases=cases))
    entries = [entry for summary in summaries for entry in summary.timed(KERNEL)]
    entries.sort(key=lambda entry: entry.median(KERNEL))
    device = devices.get(search.implementation.backend, "")
    return SearchSummary(search, implementations[search.implementation], device, cases, entries)


def _as_timed_in_search(case: Case, search: SearchRecord) -> Case:
    """Give the best case its time from the search, and let the others into a summary too."""
    if search.timing and case.timings and case.configuration == search.best:
        return replace(case, timings={KERNEL: search.timing})
    return replace(case, passed_over=False)


def _describe(entry: CaseSummary) -> str:
    details = [entry.time_text(KERNEL), *(flag_note(flag).name for flag in entry.flags(KERNEL))]
    return f"{entry.case.configuration} ({', '.join(details)})"
