"""A search's times against each of its names."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from kernelmatch.core.libraries import library_named
from kernelmatch.core.scopes import KERNEL
from kernelmatch.core.search_space import split_configuration
from kernelmatch.reports.charts import layout as sheet
from kernelmatch.reports.charts.layout import INK, ChartLayout
from kernelmatch.reports.searches import SearchSummary
from kernelmatch.reports.summaries import CaseSummary

_MOST_PANELS = 5
_BAND = 0.5
"""The width over which one value's dots are spread, so that they do not hide one another."""
_GOLDEN = 0.618034


def tuning_chart(landscape: SearchSummary) -> Figure | None:
    entries = landscape.entries
    varied = [(name, values) for name, values in landscape.implementation.space if values[1:]]
    if len(entries) < 2 or not varied:
        return None
    colour = library_named(landscape.implementation.backend).colour
    styles: dict[str, dict[str, Any]] = {
        "a configuration": {
            "ls": "",
            "marker": "o",
            "ms": 3.5,
            "mew": 0,
            "c": colour,
            "alpha": 0.5,
        },
        "the quickest with that value": {"lw": 1.2, "c": colour},
        "the default": {"ls": "", "marker": "o", "ms": 9, "mfc": "none", "c": INK},
        "the best": {"ls": "", "marker": "*", "ms": 11, "mew": 0, "c": INK},
    }
    notes = [f"Tried {landscape.coverage}."]
    if best := landscape.best:
        notes.insert(0, f"The best is {best.case.configuration}.")
    if unshown := [name for name, _ in varied[_MOST_PANELS:]]:
        notes.append(f"No panel for {', '.join(unshown)}.")
    page = ChartLayout(
        landscape.title,
        [f"{landscape.device}, without transfer"],
        width=sheet.WIDE,
        left=58,
        plot_height=190,
        headings=[name for name, _ in varied[:_MOST_PANELS]],
        below=22,
        legend=[Line2D([], [], label=label, **style) for label, style in styles.items()],
        notes=notes,
    )
    low, high = entries[0].median(KERNEL) / 1.12, entries[-1].median(KERNEL) * 1.12
    for panel, (name, values) in zip(page.panels, varied, strict=False):
        panel.set_yscale("log")
        panel.set_ylim(low, high)
        sheet.set_ticks(panel.yaxis, _ticks(low, high), sheet.format_tick_seconds)
        panel.tick_params(labelleft=panel is page.panels[0])
        ordered = _in_order(values)
        _draw(panel, landscape, name, ordered, [*styles.values()])
        widest = min(50.0, max(sheet.text_width(each, 8) for each in ordered))
        step = 1 + int((widest + 4) * len(ordered) // page.panel_width)
        labels = [sheet.shorten_to_width(each, 50, 8) for each in ordered[::step]]
        panel.set_xticks(range(0, len(ordered), step), labels)
        panel.set_xlim(-0.5, len(ordered) - 0.5)
    return page.figure


def _ticks(low: float, high: float) -> list[float]:
    """At least two, or there is no scale. Times that nearly tie span few round numbers."""
    if len(ticks := sheet.log_ticks(low, high, 8)) >= 2:
        return ticks
    return [each for each in MaxNLocator(4).tick_values(low, high) if low <= each <= high]


def _draw(
    panel: Axes,
    landscape: SearchSummary,
    name: str,
    values: list[str],
    styles: list[dict[str, Any]],
) -> None:
    dots, floor, *marks = styles
    points: dict[CaseSummary, tuple[float, float]] = {}
    quickest = []
    for place, value in enumerate(values):
        own = [
            e
            for e in landscape.entries
            if split_configuration(e.case.configuration).get(name) == value
        ]
        for number, entry in enumerate(own):
            aside = _BAND * ((0.5 + number * _GOLDEN) % 1 - 0.5)
            points[entry] = place + aside, entry.median(KERNEL)
        # A line drawn across a value that was wrong or failed would read as its time.
        quickest.append(points[own[0]] if own else (place, math.nan))
    panel.plot(*zip(*points.values(), strict=True), **dots)
    panel.plot(*zip(*quickest, strict=True), **floor)
    for marked, style in zip((landscape.default, landscape.best), marks, strict=True):
        if marked in points:
            panel.plot(*points[marked], **style)


def _in_order(values: Sequence[str]) -> list[str]:
    """A space has its default first, wherever that belongs."""
    try:
        return sorted(values, key=lambda each: [float(part) for part in each.split("x")])
    except ValueError:
        return list(values)
