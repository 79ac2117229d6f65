"""Time against size, and time against date."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import cycle

import pandas
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from kernelmatch.core.libraries import BASELINE_BACKEND, display_order, library_named
from kernelmatch.core.scopes import (
    RESIDENT,
    scope_named,
)
from kernelmatch.reports.breakeven import BreakEven, break_even, sweep_scopes
from kernelmatch.reports.charts.layout import (
    MUTED,
    WIDE,
    ChartLayout,
    format_tick_seconds,
    log_ticks,
    set_ticks,
    shorten_to_width,
)
from kernelmatch.reports.summaries import CaseSummary, WorkloadSummary
from kernelmatch.reports.tables import scope_heading
from kernelmatch.reports.wording import format_run_date

LEFT = 56.0
HEADINGS = {RESIDENT: "without transfer (call and wait)"}


def sizes_chart(sizes: Sequence[WorkloadSummary]) -> Figure | None:
    scopes = sweep_scopes(sizes)
    entries = {entry.case.backend: entry for contest in sizes for entry in contest.entries}
    scopes = scopes[: 3 if any(entry.is_gpu for entry in entries.values()) else 2]
    tables = [_best_of_each_library(sizes, scope) for scope in scopes]
    if all(table.empty for table in tables):
        return None
    drawn = [
        name
        for name in sorted(entries, key=display_order)
        if any(name in table for table in tables)
    ]
    numpy_is_alone = all(
        sum(entry.case.backend == BASELINE_BACKEND for entry in contest.entries) < 2
        for contest in sizes
    )
    workload = sizes[0].workload
    across = " x ".join(workload.axes) or "pixels in the image"
    break_evens = [break_even(sizes, scope) for scope in scopes]
    note = "Each library's fastest implementation at each size"
    note += "." if numpy_is_alone else ", which for NumPy need not be the baseline."
    if any(each and each.crossings for each in break_evens):
        note += " Shaded: the best GPU and CPU code change places."
    sheet = ChartLayout(
        f"{sizes[0].operation_label}: time against size",
        [sizes[0].data_label, *dict.fromkeys(device for each in sizes for device in each.devices)],
        width=WIDE,
        left=LEFT,
        plot_height=200,
        headings=[
            HEADINGS.get(scope, scope_heading(sizes[0], scope)).capitalize() for scope in scopes
        ],
        axis_label=f"{across} (both scales are logarithmic)",
        legend=[_line(entries[name], name) for name in drawn],
        notes=[note],
    )
    low, high = _limits(pandas.concat(tables))
    # The headroom is for the words about the break-even.
    high *= (high / low) ** (0.17 if any(break_evens) else 0)
    left, right = sizes[0].elements / 1.5, sizes[-1].elements * 1.5
    for panel, table, crossing in zip(sheet.panels, tables, break_evens, strict=True):
        panel.set(xscale="log", yscale="log", xlim=(left, right), ylim=(low, high))
        if len(workload.axes) > 1:  # A product of unlike lengths means little, so name the sizes.
            named = {float(each.elements): each.workload.size for each in (sizes[0], sizes[-1])}
            set_ticks(panel.xaxis, list(named), named.__getitem__)
            for label, side in zip(panel.get_xticklabels(), ("left", "right"), strict=False):
                label.set(horizontalalignment=side, size=7)
        else:
            set_ticks(panel.xaxis, log_ticks(left * 1.2, right / 1.2, 5), _round_count)
        is_first = panel is sheet.panels[0]
        set_ticks(
            panel.yaxis, log_ticks(low, high, 8), format_tick_seconds if is_first else lambda _: ""
        )
        for name in drawn:
            if name in table:
                panel.add_line(_line(entries[name], name, table[name].dropna()))
        if crossing:
            _mark(panel, crossing)
    return sheet.figure


def _best_of_each_library(sizes: Sequence[WorkloadSummary], scope: str) -> pandas.DataFrame:
    """Seconds, by size and library."""
    rows = [
        (contest.elements, entry.case.backend, entry.median(scope))
        for contest in sizes
        for entry in contest.timed(scope)
        if not entry.wrong_elsewhere
    ]
    frame = pandas.DataFrame(rows, columns=["elements", "library", "seconds"])
    return frame.groupby(["elements", "library"])["seconds"].min().unstack()


def _limits(seconds: pandas.DataFrame) -> tuple[float, float]:
    return float(seconds.min().min()) / 1.5, float(seconds.max().max()) * 1.5


def _mark(panel: Axes, found: BreakEven) -> None:
    for below, above in found.crossings:
        panel.axvspan(
            below.elements, above.elements, color=MUTED, alpha=0.16, linewidth=0, zorder=0
        )
    if not found.crossings:
        text = f"The GPU wins at {'every' if found.outcomes[0][1] else 'no'}\nsize measured"
    elif len(found.crossings) == 1 and found.outcomes[-1][1]:
        below, above = found.crossings[0]
        text = f"Break-even between\n{below.workload.size} and {above.workload.size}"
    else:
        text = "No single break-even:\nthe GPU wins at some sizes"
    panel.text(0.04, 0.98, text, transform=panel.transAxes, va="top", size=8)


def history_chart(repeats: Sequence[WorkloadSummary], scope: str) -> Figure:
    """`repeats` are one workload in several runs of one machine, oldest first."""
    times = pandas.DataFrame(
        [{entry.name: entry.median(scope) for entry in contest.timed(scope)} for contest in repeats]
    )
    entries = {entry.name: entry for contest in repeats for entry in contest.timed(scope)}
    markers = {backend: cycle("os^Dv<>") for backend in {e.case.backend for e in entries.values()}}
    shapes = {name: next(markers[entry.case.backend]) for name, entry in entries.items()}
    first = repeats[0]
    sheet = ChartLayout(
        f"{first.operation_label}: time {scope_named(scope).heading}, run by run",
        [
            f"{first.data_label}, {first.size_label}",
            *dict.fromkeys(e.device.label for e in entries.values()),
        ],
        width=WIDE,
        left=LEFT,
        plot_height=190,
        below=34,
        legend=[_line(entry, name, marker=shapes[name]) for name, entry in entries.items()],
        notes=["Each point is the median of one run; the scale is logarithmic. Dates are UTC."],
    )
    (panel,) = sheet.panels
    low, high = _limits(times)
    step = math.ceil(len(repeats) / 5)
    panel.set(yscale="log", ylim=(low, high), xlim=(-step / 2, len(repeats) - 1 + step / 2))
    set_ticks(panel.yaxis, log_ticks(low, high, 8), format_tick_seconds)

    def when(place: float) -> str:
        run = repeats[int(place)].run
        lines = format_run_date(run), run.environment.commit[:7]
        return "\n".join(shorten_to_width(line, 90, 8) for line in lines)

    set_ticks(panel.xaxis, range(0, len(repeats), step), when)
    for name, entry in entries.items():
        panel.add_line(_line(entry, name, times[name], shapes[name]))
    return sheet.figure


def _line(
    entry: CaseSummary, name: str, series: pandas.Series[float] | None = None, marker: str = "o"
) -> Line2D:
    """Without `series`, the legend's sample. Lines on a CPU are dashed."""
    return Line2D(
        [] if series is None else series.index,
        [] if series is None else series.to_numpy(),
        label=shorten_to_width(name if entry.is_gpu else f"{name} (CPU)", 150, 8),
        color=library_named(entry.case.backend).colour,
        linestyle="-" if entry.is_gpu else (0, (3, 1.5)),
        linewidth=1.3,
        marker=marker,
        markersize=3.5,
        markeredgewidth=0,
    )


def _round_count(count: float) -> str:
    for unit, scale in (("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if count >= scale:
            return f"{count / scale:g}{unit}"
    return f"{count:g}"
