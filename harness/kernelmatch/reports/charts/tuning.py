"""This chart shows the times from a tuning search, with a panel for each tuned setting."""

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
from kernelmatch.reports.charts.layout import (
    SMALL_FONT_SIZE,
    TEXT_COLOUR,
    WIDE_WIDTH,
    ChartLayout,
    shorten_to_width,
    text_width,
)
from kernelmatch.reports.charts.ticks import format_tick_seconds, log_ticks, set_ticks
from kernelmatch.reports.searches import SearchSummary
from kernelmatch.reports.summaries import CaseSummary

_MAX_PANELS = 5
_MAX_LABEL_WIDTH = 50.0
# One value's dots are spread sideways so that they do not hide one another. Steps of the golden
# ratio spread any number of them evenly.
_JITTER_WIDTH = 0.5
_JITTER_STEP = 0.618034

_Style = dict[str, Any]


def tuning_chart(search: SearchSummary) -> Figure | None:
    """Return None if there are no two configurations to compare."""
    entries = search.entries
    varied = [(name, values) for name, values in search.implementation.space if len(values) > 1]
    if len(entries) < 2 or not varied:
        return None
    shown, not_shown = varied[:_MAX_PANELS], varied[_MAX_PANELS:]
    notes = [f"The best is {search.best.case.configuration}."] if search.best else []
    notes.append(f"Tried {search.coverage}.")
    if not_shown:
        notes.append(f"No panel for {', '.join(name for name, _ in not_shown)}.")
    styles = _styles_by_label(library_named(search.implementation.backend).colour)
    layout = ChartLayout(
        search.title,
        [f"{search.device}, without transfer"],
        width=WIDE_WIDTH,
        left_margin=58,
        panel_height=190,
        headings=[name for name, _ in shown],
        tick_label_height=22,
        legend=[Line2D([], [], label=label, **style) for label, style in styles.items()],
        notes=notes,
    )
    low, high = entries[0].median(KERNEL) / 1.12, entries[-1].median(KERNEL) * 1.12
    for panel, (setting, values) in zip(layout.panels, shown, strict=True):
        panel.set(yscale="log", ylim=(low, high))
        set_ticks(panel.yaxis, _time_ticks(low, high), format_tick_seconds)
        panel.tick_params(labelleft=panel is layout.panels[0])
        ordered = _sort_numerically(values)
        _draw_configurations(panel, search, setting, ordered, list(styles.values()))
        _label_values(panel, ordered, layout.panel_width)
    return layout.figure


def _styles_by_label(colour: str) -> dict[str, _Style]:
    circle: _Style = {"linestyle": "", "marker": "o"}
    star: _Style = {"linestyle": "", "marker": "*"}
    dot = circle | {"markersize": 3.5, "markeredgewidth": 0}
    return {
        "a configuration": dot | {"color": colour, "alpha": 0.5},
        "the quickest with that value": {"linewidth": 1.2, "color": colour},
        "the default": circle | {"markersize": 9, "markerfacecolor": "none", "color": TEXT_COLOUR},
        "the best": star | {"markersize": 11, "markeredgewidth": 0, "color": TEXT_COLOUR},
    }


def _time_ticks(low: float, high: float) -> list[float]:
    """Return at least two ticks, even if times that nearly tie span few round numbers."""
    if len(ticks := log_ticks(low, high, 8)) >= 2:
        return ticks
    return [tick for tick in MaxNLocator(4).tick_values(low, high) if low <= tick <= high]


def _draw_configurations(
    panel: Axes, search: SearchSummary, setting: str, values: list[str], styles: list[_Style]
) -> None:
    dot_style, quickest_style, default_style, best_style = styles
    points: dict[CaseSummary, tuple[float, float]] = {}
    quickest = []
    for x, value in enumerate(values):
        with_value = [
            entry
            for entry in search.entries
            if split_configuration(entry.case.configuration).get(setting) == value
        ]
        for index, entry in enumerate(with_value):
            jitter = _JITTER_WIDTH * ((0.5 + index * _JITTER_STEP) % 1 - 0.5)
            points[entry] = x + jitter, entry.median(KERNEL)
        # A line drawn across a value that was wrong or failed would read as its time.
        quickest.append(points[with_value[0]] if with_value else (x, math.nan))
    panel.plot(*zip(*points.values(), strict=True), **dot_style)
    panel.plot(*zip(*quickest, strict=True), **quickest_style)
    for marked, style in ((search.default, default_style), (search.best, best_style)):
        if marked in points:
            panel.plot(*points[marked], **style)


def _label_values(panel: Axes, values: list[str], panel_width: float) -> None:
    """Label the x axis, skipping values if their labels would overlap."""
    widest = min(_MAX_LABEL_WIDTH, max(text_width(value, SMALL_FONT_SIZE) for value in values))
    step = 1 + int((widest + 4) * len(values) // panel_width)
    labels = [shorten_to_width(text, _MAX_LABEL_WIDTH, SMALL_FONT_SIZE) for text in values[::step]]
    panel.set_xticks(range(0, len(values), step), labels)
    panel.set_xlim(-0.5, len(values) - 0.5)


def _sort_numerically(values: Sequence[str]) -> list[str]:
    """Sort numbers and shapes such as 8x32, since a space lists its default first."""
    try:
        return sorted(values, key=lambda value: [float(part) for part in value.split("x")])
    except ValueError:
        return list(values)
