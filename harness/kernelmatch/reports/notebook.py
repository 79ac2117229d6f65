"""A run where there is no terminal: as text, as HTML for a notebook's cell, and as a figure."""

from __future__ import annotations

import io
from collections.abc import Iterable, Iterator
from html import escape
from typing import TYPE_CHECKING

from rich.console import Console

from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.text import one_line, printable
from kernelmatch.reports.machines import group_by_machine
from kernelmatch.reports.searches import summarise_searches
from kernelmatch.reports.summaries import WorkloadSummary
from kernelmatch.reports.tables import Cell, Column, entry_columns, flags_in, stage_columns
from kernelmatch.reports.terminal import print_run
from kernelmatch.reports.untimed import (
    describe_unavailable,
    group_untimed_cases,
    unavailable_backends,
)
from kernelmatch.reports.verdict.build import build_verdicts
from kernelmatch.reports.wording import STAGE_NOTE, flag_note
from kernelmatch.results.records import RunRecord

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def as_text(run: RunRecord, verbose: bool) -> str:
    stream = io.StringIO()
    print_run(run, Console(file=stream, force_terminal=False, force_jupyter=False), verbose)
    return stream.getvalue().lstrip("\n")


def as_html(run: RunRecord) -> str:
    (machine,) = group_by_machine([run])
    parts = []
    for verdict in build_verdicts(machine):
        headline = verdict.operation.primary
        parts += [_tag("h4", verdict.headline), _list(verdict.reasons)]
        parts.append(_tag("p", verdict.next_step.lead))
        parts.append(f"<pre>{escape(printable(verdict.next_step.command))}</pre>")
        if findings := _list(f"{topic}: {text}" for topic, text in verdict.findings):
            parts.append(f"<details><summary>The findings behind it</summary>{findings}</details>")
        parts += [_tag("p", headline.title), *_table(_columns(headline))]
        if stages := stage_columns(headline):
            parts += [_tag("p", STAGE_NOTE), *_table(stages)]
        parts.append(_list(f"Note: {note}" for note in headline.notes))
    for each in summarise_searches(run):
        parts.append(_tag("h4", f"{each.title}, on {each.device}"))
        parts.append(_list(f"{topic}: {text}" for topic, text in each.findings))
    problems = (f"{p.case.status}: {p.case.id}: {p.case.reason}" for p in group_untimed_cases(run))
    notes = (f"Note: {note}" for note in run.notes)
    parts.append(_list([*problems, *map(describe_unavailable, unavailable_backends(run)), *notes]))
    # The classes keep Jupyter from reading dollar signs as formulas.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def as_figure(run: RunRecord) -> Figure:
    """A search's landscape, times against size, or the speed-ups, by operation if several."""
    import matplotlib.style

    from kernelmatch.reports.charts.bars import speedup_chart
    from kernelmatch.reports.charts.layout import STYLE
    from kernelmatch.reports.charts.lines import sizes_chart
    from kernelmatch.reports.charts.overview import overview_chart
    from kernelmatch.reports.charts.tuning import tuning_chart

    (machine,) = group_by_machine([run])
    figure = None
    with matplotlib.style.context(["default", STYLE]):
        if len(run.searches) == 1:
            figure = tuning_chart(summarise_searches(run)[0])
        elif len(machine.operations) > 1:
            figure = overview_chart(machine)
        for study in machine.operations:
            figure = figure or (sizes_chart(study.sweep) if study.sweep else None)
            figure = figure or speedup_chart(study.primary)
    if figure is None:
        raise KernelmatchError("this run has no times to plot; make one with km.run")
    return figure


def _columns(contest: WorkloadSummary) -> list[Column]:
    entries = contest.ranked()
    columns = [
        Column("implementation", [Cell(each.name) for each in entries]),
        Column("device", [Cell(each.device.label) for each in entries]),
    ]
    if contest.is_timed:
        columns += entry_columns(contest)
    else:
        columns.append(Column("status", [Cell("ok") for _ in entries]))
    return columns


def _table(columns: list[Column]) -> Iterator[str]:
    yield f"<table><tr>{''.join(_tag('th', each.heading) for each in columns)}</tr>"
    for cells in zip(*(each.cells for each in columns), strict=True):
        yield f"<tr>{''.join(_tag('th' if c.is_best else 'td', c.marked_text) for c in cells)}</tr>"
    yield "</table>"
    yield _list(f"{note.mark} {note.text}" for note in map(flag_note, sorted(flags_in(columns))))


def _list(lines: Iterable[str]) -> str:
    items = "".join(_tag("li", each) for each in lines)
    return f"<ul>{items}</ul>" if items else ""


def _tag(name: str, text: str) -> str:
    return f"<{name}>{escape(one_line(text))}</{name}>"
