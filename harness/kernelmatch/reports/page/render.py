"""Filling the page's template."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from urllib.parse import quote

import jinja2
from markupsafe import Markup

from kernelmatch.core.libraries import BACKENDS
from kernelmatch.core.scopes import (
    JOB,
    PINNED,
    ROUNDTRIP,
    STAGED,
    WITHOUT_TRANSFER,
    scope_named,
)
from kernelmatch.core.text import pluralise, printable
from kernelmatch.core.units import format_bytes, format_size, format_three_digits
from kernelmatch.reports import wording
from kernelmatch.reports.breakeven import break_even, sweep_scopes
from kernelmatch.reports.charts.report_charts import Chart
from kernelmatch.reports.machines import Machine
from kernelmatch.reports.page.previews import PreviewStore
from kernelmatch.reports.ranking import DEVICE_TIE_MARGIN, HOST_TIE_MARGIN, rank
from kernelmatch.reports.searches import summarise_searches
from kernelmatch.reports.summaries import WorkloadSummary
from kernelmatch.reports.tables import (
    Cell,
    Column,
    entry_columns,
    flags_in,
    stage_columns,
    sweep_columns,
    time_cell,
)
from kernelmatch.reports.untimed import group_untimed_cases, unavailable_backends
from kernelmatch.reports.verdict.build import Verdict
from kernelmatch.results.records import ImplementationRecord, OperationRecord, Timing
from kernelmatch.results.statistics import summarise


@dataclass
class Section:
    """One operation, on every machine that ran it."""

    name: str
    anchor: str
    record: OperationRecord | None = None
    verdicts: dict[Machine, Verdict] = field(default_factory=dict)
    sources: dict[ImplementationRecord, str] = field(default_factory=dict)
    """Each version of each implementation, with its anchor."""


def render_page(verdicts: Mapping[Machine, list[Verdict]], charts: Sequence[Chart]) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_printable,
    )
    templates.filters |= {
        "bytes": format_bytes,
        "shape": format_size,
        "date": wording.format_run_date,
        "counted": pluralise,
        "svg_address": _svg_address,
        "rate": _rate,
        "breakable": _breakable,
    }
    templates.globals |= {
        "absent_backends": unavailable_backends,
        "break_even": break_even,
        "entry_columns": entry_columns,
        "flags_in": flags_in,
        "machine_columns": _machine_columns,
        "problems_of": group_untimed_cases,
        "stage_columns": stage_columns,
        "sweep_columns": sweep_columns,
        "sweep_scopes": sweep_scopes,
        "album": PreviewStore(),
        "colours": {name: each.colour for name, each in BACKENDS.items()},
        "described": scope_named,
        "wording": wording,
    }
    return templates.get_template("index.html").render(
        machines=list(verdicts),
        sections=_sections(verdicts),
        charts=charts,
        landscapes=[
            e for machine in verdicts for run in machine.runs for e in summarise_searches(run)
        ],
        host_tie=wording.format_percent(HOST_TIE_MARGIN),
        device_tie=wording.format_percent(DEVICE_TIE_MARGIN),
    )


def _sections(verdicts: Mapping[Machine, list[Verdict]]) -> list[Section]:
    sections: dict[str, Section] = {}
    for machine, its_verdicts in verdicts.items():
        for verdict in its_verdicts:
            study = verdict.operation
            name, operation = study.label, study.primary.workload.operation
            section = sections.setdefault(name, Section(name, f"operation-{len(sections) + 1}"))
            section.verdicts[machine] = verdict
            records = (each for each in study.primary.run.operations if each.name == operation)
            section.record = section.record or next(records, None)
            for source in _sources([*study.per_dataset, *study.sweep]):
                anchor = f"{section.anchor}-source-{len(section.sources) + 1}"
                section.sources.setdefault(source, anchor)
    return list(sections.values())


def _sources(contests: Iterable[WorkloadSummary]) -> Iterable[ImplementationRecord]:
    for contest in contests:
        ran = {case.id for case in contest.cases if case.status != "unavailable"}
        yield from (each for each in contest.run.implementations if each.id in ran)


def _machine_columns(section: Section) -> list[Column]:
    """A row for each machine: its own best times, never mixed with another's."""
    contests = [verdict.operation.primary for verdict in section.verdicts.values()]

    def best(heading: str, side: str, *scopes: str) -> Column:
        rankings = [rank(contest, *scopes) for contest in contests]
        return Column(
            heading, [time_cell(getattr(r, side), r.scope) if r else Cell() for r in rankings]
        )

    columns = [
        Column("machine", [Cell(machine.name) for machine in section.verdicts]),
        Column("input", [Cell(f"{c.data_label}, {c.size_label}") for c in contests]),
        best("NumPy", "numpy", ROUNDTRIP, *WITHOUT_TRANSFER),
        best("best CPU", "best_cpu", ROUNDTRIP, *WITHOUT_TRANSFER),
        best("GPU without transfer", "best_gpu", *WITHOUT_TRANSFER),
        best("GPU with transfer", "best_gpu", ROUNDTRIP),
        best("GPU staged", "best_gpu", STAGED),
        best("GPU pinned", "best_gpu", PINNED),
        best("CPU job", "best_cpu", JOB),
        best("GPU job", "best_gpu", JOB),
    ]
    return [column for column in columns if any(cell.text for cell in column.cells)]


def _printable(value: object) -> object:
    return printable(value) if type(value) is str else value


def _breakable(name: str) -> Markup:
    """A chain's name may wrap between its stages."""
    return Markup("+<wbr>").join(printable(name).split("+"))


def _svg_address(svg: str) -> Markup:
    """For a single-quoted attribute. This is a third smaller than base64."""
    return Markup("data:image/svg+xml," + quote(svg, safe=' "=/:;,()*{}<>'))


def _rate(timing: Timing, nbytes: int) -> str:
    return f"{format_three_digits(nbytes / summarise(timing.samples).median / 1e9)} GB/s"
