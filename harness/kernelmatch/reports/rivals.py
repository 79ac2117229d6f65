"""Sets a function and its rivals side by side, over all the sizes and varied values of a run."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

from kernelmatch.core.libraries import library_named
from kernelmatch.core.scopes import scope_named
from kernelmatch.core.sizes import describe_axes
from kernelmatch.reports.breakeven import sweep_scopes
from kernelmatch.reports.machines import Machine
from kernelmatch.reports.ranking import rank
from kernelmatch.reports.summaries import CaseSummary, WorkloadSummary, group_by_size
from kernelmatch.reports.tables import Cell, Column, text_column, without_empty
from kernelmatch.reports.wording import format_ratio


@dataclass(frozen=True, eq=False)
class RivalComparison:
    """The workloads of one function in one run, as groups that share the same positions.

    A position is a size, and a group has one set of varied values. If the run has just one size,
    there is one group, and a position is a set of varied values.
    """

    summaries: list[WorkloadSummary]

    @property
    def has_sizes(self) -> bool:
        return any(len(sizes) > 1 for sizes in group_by_size(self.summaries))

    @property
    def groups(self) -> dict[str, list[WorkloadSummary]]:
        if not self.has_sizes:
            return {"": self.summaries}
        return {sizes[0].variant: sizes for sizes in group_by_size(self.summaries)}

    def position_of(self, summary: WorkloadSummary) -> str:
        return summary.workload.size if self.has_sizes else summary.variant

    @property
    def title(self) -> str:
        workload = self.summaries[0].workload
        subject = f"{workload.operation} and its rivals on {workload.dataset}"
        if not self.has_sizes:
            return f"{subject}, {self.summaries[0].size_label}"
        return f"{subject}, by size ({describe_axes(workload.axes)})"

    @property
    def devices(self) -> list[str]:
        return [*dict.fromkeys(device for summary in self.summaries for device in summary.devices)]

    @property
    def scopes(self) -> list[str]:
        """The scope without transfer and the one with it, as far as they were measured."""
        return sweep_scopes(self.summaries)[:2]

    def scopes_of(self, entry: CaseSummary) -> list[str]:
        """Code on NumPy's arrays transfers nothing, so the last scope stands for both."""
        return self.scopes[-1:] if library_named(entry.backend).is_host else self.scopes

    def columns(self) -> list[Column]:
        """Return a row for each group, implementation and scope, and a column for each position."""
        rows = list(self._rows())
        positions = dict.fromkeys(map(self.position_of, chain(*self.groups.values())))

        def cell(group: str, name: str, scope: str, position: str) -> Cell:
            found = (own for own in self.groups[group] if self.position_of(own) == position)
            summary = next(found, None)
            return _time_cell(summary, name, scope, scope == self.scopes[-1]) if summary else Cell()

        transfers = (
            "" if library_named(entry.backend).is_host else scope_named(scope).short_heading
            for _, entry, scope in rows
        )
        return without_empty(
            [
                text_column("values", (group for group, _, _ in rows)),
                text_column("implementation", (entry.name for _, entry, _ in rows)),
                text_column("on", (entry.device_text for _, entry, _ in rows)),
                text_column("scope", transfers),
                *(
                    Column(position, [cell(g, e.name, scope, position) for g, e, scope in rows])
                    for position in positions
                ),
            ]
        )

    def _rows(self) -> Iterator[tuple[str, CaseSummary, str]]:
        for group, summaries in self.groups.items():
            entries: dict[str, CaseSummary] = {}
            for summary in reversed(summaries):  # The largest size decides the order.
                for entry in summary.in_table_order():
                    entries.setdefault(entry.name, entry)
            for entry in entries.values():
                yield from ((group, entry, scope) for scope in self.scopes_of(entry))


def compare_rivals(machine: Machine) -> list[RivalComparison]:
    """Return one for each run's function that has rivals, and times on several workloads."""
    comparisons = []
    summaries = [summary for operation in machine.operations for summary in operation.summaries]
    for run in machine.runs:
        for name in {record.operation for record in run.implementations if record.is_rival}:
            own = [s for s in summaries if s.run is run and s.workload.operation == name]
            if sum(summary.is_timed for summary in own) > 1 and sweep_scopes(own):
                comparisons.append(RivalComparison(own))
    return comparisons


def _time_cell(summary: WorkloadSummary, name: str, scope: str, marks_best: bool) -> Cell:
    entry = next((entry for entry in summary.timed(scope) if entry.name == name), None)
    if entry is None:
        statuses = (case.status for case in summary.cases if case.id.short_name == name)
        return Cell(next((status for status in statuses if status != "ok"), ""))
    ranking, text = rank(summary, scope), entry.time_text(scope)
    if entry is not summary.baseline and scope in entry.speedups:
        text = f"({format_ratio(entry.speedups[scope])}) {text}"
    is_best = marks_best and ranking is not None and entry in (ranking.fastest, *ranking.tied)
    return Cell(text, entry.median(scope), entry.flags(scope), is_best)
