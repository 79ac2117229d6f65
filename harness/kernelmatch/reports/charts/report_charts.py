"""Which charts a report has, and what their files are called."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import matplotlib.style
from matplotlib.figure import Figure

from kernelmatch.reports.charts import bars
from kernelmatch.reports.charts.export import to_png, to_svg
from kernelmatch.reports.charts.layout import STYLE
from kernelmatch.reports.charts.tuning import tuning_chart
from kernelmatch.reports.machines import Machine, OperationSummary
from kernelmatch.reports.searches import summarise_searches
from kernelmatch.reports.verdict.costs import first_call_contest
from kernelmatch.results.records import SearchRecord


@dataclass(frozen=True)
class Chart:
    machine: Machine
    study: OperationSummary | None
    """None for a chart of all operations."""
    name: str
    """The stem of its files, which is unique and safe on any file system."""
    description: str
    width: int
    height: int
    """In points."""
    svg: str
    png: bytes
    search: SearchRecord | None = None


class Drawing(NamedTuple):
    kind: str
    figure: Figure | None
    dataset: str = ""
    search: SearchRecord | None = None


def draw_charts(machines: Sequence[Machine]) -> list[Chart]:
    charts: dict[str, Chart] = {}
    # "default" shuts out the user's matplotlibrc, which may send every label through TeX.
    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        for machine in machines:
            prefix = machine.name.split(" (CPU")[0] if len(machines) > 1 else ""
            for study in (None, *machine.operations):
                for kind, figure, dataset, search in _drawings(machine, study):
                    if figure is not None:
                        words = prefix, study.label if study else "", dataset, kind
                        name = _unique("-".join(filter(None, map(slug, words))), charts)
                        width, height = (round(side * 72) for side in figure.get_size_inches())
                        description = f"{figure.texts[0].get_text()}, on {machine.name}"
                        files = to_svg(figure), to_png(figure)
                        charts[name] = Chart(
                            machine, study, name, description, width, height, *files, search
                        )
    return list(charts.values())


def _drawings(machine: Machine, study: OperationSummary | None) -> Iterator[Drawing]:
    # Only the overview and the lines need pandas, which would double the time of a small report.
    if study is None:
        if len(machine.operations) > 1:
            from kernelmatch.reports.charts.overview import overview_chart

            yield Drawing("overview", overview_chart(machine))
        for each in (each for run in machine.runs for each in summarise_searches(run)):
            yield Drawing("tuning", tuning_chart(each), str(each.implementation.id), each.search)
        return
    yield Drawing("speedup", bars.speedup_chart(study.primary))
    if study.sweep:
        from kernelmatch.reports.charts.lines import sizes_chart

        yield Drawing("sizes", sizes_chart(study.sweep))
    for other in study.per_dataset[1:]:
        yield Drawing("speedup", bars.speedup_chart(other), other.workload.dataset)
    if repeats := study.history:
        from kernelmatch.reports.charts.lines import history_chart

        yield Drawing("history", history_chart(repeats, repeats[-1].main_scopes[0]))
    yield Drawing("job", bars.job_chart(study.primary))
    yield Drawing("transfer", bars.transfer_chart(study.primary))
    yield Drawing("ceiling", bars.ceiling_chart(study.primary))
    if first_calls := first_call_contest(study):
        yield Drawing("first-call", bars.first_call_chart(first_calls))


def slug(text: str) -> str:
    text = re.sub(r"\((r|tm)\)", "", text.lower())
    return re.sub(r"[^a-z0-9_]+", "-", text)[:40].strip("-")


def _unique(name: str, taken: dict[str, Chart]) -> str:
    choices = (name, *(f"{name}-{number}" for number in range(2, len(taken) + 2)))
    return next(choice for choice in choices if choice not in taken)
