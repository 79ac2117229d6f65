"""Draws all of a report's charts, and names their files."""

from __future__ import annotations

import re
import warnings
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from itertools import count

from matplotlib.figure import Figure

from kernelmatch.reports.charts import bars
from kernelmatch.reports.charts.export import to_png, to_svg
from kernelmatch.reports.charts.layout import POINTS_PER_INCH, chart_style
from kernelmatch.reports.charts.lines import history_chart, rivals_chart, sizes_chart
from kernelmatch.reports.charts.overview import overview_chart
from kernelmatch.reports.charts.tuning import tuning_chart
from kernelmatch.reports.machines import Machine, OperationSummary
from kernelmatch.reports.rivals import compare_rivals
from kernelmatch.reports.searches import summarise_searches
from kernelmatch.results.records import SearchRecord

ChartSubject = Machine | OperationSummary | SearchRecord


@dataclass(frozen=True)
class Chart:
    """A chart is a finished figure, as SVG and as PNG."""

    subject: ChartSubject
    """What it is about, which decides where the page shows it."""
    name: str
    """The stem of its file names, which is unique and safe on any file system."""
    description: str
    width_points: int
    height_points: int
    svg: str
    png: bytes


def draw_charts(machines: Sequence[Machine]) -> list[Chart]:
    """Draw every chart that the runs have times for, in the order that the page shows them."""
    charts: dict[str, Chart] = {}
    with chart_style(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        for machine in machines:
            prefix = machine.name.split(" (CPU")[0] if len(machines) > 1 else ""
            for subject, name_parts, figure in _machine_figures(machine):
                if figure is None:
                    continue
                name = _unique_name([prefix, *name_parts], taken=charts)
                width, height = (round(side * POINTS_PER_INCH) for side in figure.get_size_inches())
                description = f"{figure.texts[0].get_text()}, on {machine.name}"
                svg, png = to_svg(figure), to_png(figure)
                charts[name] = Chart(subject, name, description, width, height, svg, png)
    return list(charts.values())


def _machine_figures(machine: Machine) -> Iterator[tuple[ChartSubject, list[str], Figure | None]]:
    """Yield each figure with its subject and the parts of its name."""
    yield machine, ["overview"], overview_chart(machine)
    for comparison in compare_rivals(machine):
        name = comparison.summaries[0].workload.operation
        yield machine, [name, "rivals"], rivals_chart(comparison)
    for run in machine.runs:
        for summary in summarise_searches(run):
            yield summary.search, [str(summary.implementation.id), "tuning"], tuning_chart(summary)
    for operation in machine.operations:
        for name_parts, figure in _operation_figures(operation):
            yield operation, [operation.label, *name_parts], figure


def _operation_figures(operation: OperationSummary) -> Iterator[tuple[list[str], Figure | None]]:
    yield ["speedup"], bars.speedup_chart(operation.primary)
    yield ["sizes"], sizes_chart(operation.sweep)
    for summary in operation.per_dataset[1:]:
        yield [summary.workload.dataset, "speedup"], bars.speedup_chart(summary)
    if history := operation.history:
        yield ["history"], history_chart(history)
    yield ["job"], bars.job_chart(operation.primary)
    yield ["transfer"], bars.transfer_chart(operation.primary)
    yield ["ceiling"], bars.ceiling_chart(operation.primary)
    if first_calls := operation.with_first_calls:
        yield ["first-call"], bars.first_call_chart(first_calls)


def _unique_name(parts: list[str], taken: Container[str]) -> str:
    name = "-".join(filter(None, map(_slugify, parts)))
    if name not in taken:
        return name
    return next(f"{name}-{number}" for number in count(2) if f"{name}-{number}" not in taken)


def _slugify(text: str) -> str:
    without_trademarks = re.sub(r"\((r|tm)\)", "", text.lower())
    return re.sub(r"[^a-z0-9_]+", "-", without_trademarks)[:40].strip("-")
