"""Shows a `km.Run` in Python: as text, as HTML for a notebook, and as a figure."""

from __future__ import annotations

import io
from typing import TYPE_CHECKING

from rich.console import Console

from kernelmatch.core.errors import KernelmatchError
from kernelmatch.reports.machines import group_by_machine
from kernelmatch.reports.rivals import compare_rivals
from kernelmatch.reports.searches import summarise_searches
from kernelmatch.reports.summaries import WorkloadSummary
from kernelmatch.reports.tables import Column, entry_columns, text_column
from kernelmatch.reports.terminal import print_run
from kernelmatch.reports.verdict.build import build_verdicts
from kernelmatch.results.records import RunRecord

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def as_text(run: RunRecord, verbose: bool) -> str:
    """Return what the command prints at the end of this run."""
    stream = io.StringIO()
    print_run(run, Console(file=stream, force_terminal=False, force_jupyter=False), verbose)
    return stream.getvalue().lstrip("\n")


def as_html(run: RunRecord) -> str:
    """Return the run's verdicts and tables as HTML that needs no style sheet."""
    from kernelmatch.reports.page.templating import render_template

    (machine,) = group_by_machine([run])
    return render_template(
        "notebook.html",
        run=run,
        verdicts=build_verdicts(machine),
        comparisons=compare_rivals(machine),
        columns_of=_table_columns,
    )


def as_figure(run: RunRecord) -> Figure:
    """Return the chart that best sums up the run. Raise KernelmatchError if it has no times."""
    from kernelmatch.reports.charts.bars import speedup_chart
    from kernelmatch.reports.charts.layout import chart_style
    from kernelmatch.reports.charts.lines import rivals_chart, sizes_chart
    from kernelmatch.reports.charts.overview import overview_chart
    from kernelmatch.reports.charts.tuning import tuning_chart

    (machine,) = group_by_machine([run])
    figure = None
    with chart_style():
        if len(run.searches) == 1:
            figure = tuning_chart(summarise_searches(run)[0])
        elif comparisons := compare_rivals(machine):
            figure = rivals_chart(comparisons[0])
        elif len(machine.operations) > 1:
            figure = overview_chart(machine)
        for operation in machine.operations:
            figure = figure or sizes_chart(operation.sweep) or speedup_chart(operation.primary)
    if figure is None:
        raise KernelmatchError("this run has no times to plot; make one with km.run")
    return figure


def _table_columns(summary: WorkloadSummary) -> list[Column]:
    entries = summary.in_table_order()
    columns = [
        text_column("implementation", (entry.name for entry in entries)),
        text_column("device", (entry.device.label for entry in entries)),
    ]
    if summary.is_timed:
        return columns + entry_columns(summary)
    return [*columns, text_column("status", ("ok" for _ in entries))]
