"""Renders index.html, the page of a report."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from kernelmatch.core.libraries import BACKENDS
from kernelmatch.core.scopes import JOB, PINNED, ROUNDTRIP, STAGED, WITHOUT_TRANSFER
from kernelmatch.reports.charts.report_charts import Chart
from kernelmatch.reports.machines import Machine
from kernelmatch.reports.page.previews import PreviewStore
from kernelmatch.reports.page.templating import render_template
from kernelmatch.reports.ranking import DEVICE_TIE_MARGIN, HOST_TIE_MARGIN, rank
from kernelmatch.reports.searches import summarise_searches
from kernelmatch.reports.summaries import WorkloadSummary
from kernelmatch.reports.tables import Cell, Column, text_column, time_cell, without_empty
from kernelmatch.reports.verdict.model import Verdict
from kernelmatch.reports.wording import format_percent
from kernelmatch.results.records import ImplementationRecord, OperationRecord


@dataclass
class OperationSection:
    """This is the part of the page about one operation, on every machine that ran it."""

    name: str
    anchor: str
    record: OperationRecord | None = None
    verdicts: dict[Machine, Verdict] = field(default_factory=dict)
    source_anchors: dict[ImplementationRecord, str] = field(default_factory=dict)

    def add(self, machine: Machine, verdict: Verdict) -> None:
        self.verdicts[machine] = verdict
        operation = verdict.operation
        name, records = operation.primary.workload.operation, operation.primary.run.operations
        if self.record is None:
            self.record = next((record for record in records if record.name == name), None)
        for source in _sources_that_ran([*operation.per_dataset, *operation.sweep]):
            anchor = f"{self.anchor}-source-{len(self.source_anchors) + 1}"
            self.source_anchors.setdefault(source, anchor)

    def machine_columns(self) -> list[Column]:
        """Return a row for each machine, with its own best times."""
        summaries = [verdict.operation.primary for verdict in self.verdicts.values()]

        def time_column(
            heading: str, role: Literal["numpy", "best_cpu", "best_gpu"], *scopes: str
        ) -> Column:
            cells = [
                time_cell(getattr(ranking, role), ranking.scope) if ranking else Cell()
                for ranking in (rank(summary, *scopes) for summary in summaries)
            ]
            return Column(heading, cells)

        inputs = [f"{summary.data_label}, {summary.size_label}" for summary in summaries]
        return without_empty(
            [
                text_column("machine", (machine.name for machine in self.verdicts)),
                text_column("input", inputs),
                time_column("NumPy", "numpy", ROUNDTRIP, *WITHOUT_TRANSFER),
                time_column("best CPU", "best_cpu", ROUNDTRIP, *WITHOUT_TRANSFER),
                time_column("GPU without transfer", "best_gpu", *WITHOUT_TRANSFER),
                time_column("GPU with transfer", "best_gpu", ROUNDTRIP),
                time_column("GPU staged", "best_gpu", STAGED),
                time_column("GPU pinned", "best_gpu", PINNED),
                time_column("CPU job", "best_cpu", JOB),
                time_column("GPU job", "best_gpu", JOB),
            ]
        )


def render_page(
    verdicts_by_machine: Mapping[Machine, list[Verdict]], charts: Sequence[Chart]
) -> str:
    sections: dict[str, OperationSection] = {}
    for machine, verdicts in verdicts_by_machine.items():
        for verdict in verdicts:
            name = verdict.operation.label
            if name not in sections:
                sections[name] = OperationSection(name, f"operation-{len(sections) + 1}")
            sections[name].add(machine, verdict)
    runs = [run for machine in verdicts_by_machine for run in machine.runs]
    return render_template(
        "index.html",
        machines=list(verdicts_by_machine),
        sections=list(sections.values()),
        charts=charts,
        tuning_searches=[search for run in runs for search in summarise_searches(run)],
        previews=PreviewStore(),
        colours={name: library.colour for name, library in BACKENDS.items()},
        host_tie_margin=format_percent(HOST_TIE_MARGIN),
        device_tie_margin=format_percent(DEVICE_TIE_MARGIN),
    )


def _sources_that_ran(summaries: Iterable[WorkloadSummary]) -> Iterator[ImplementationRecord]:
    for summary in summaries:
        ran = {case.id for case in summary.cases if case.status != "unavailable"}
        yield from (source for source in summary.run.implementations if source.id in ran)
