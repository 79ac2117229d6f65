"""These charts draw time as lines: against the size of the input, and from run to run."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import cycle

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from kernelmatch.core.failure import FAULT_STATUSES
from kernelmatch.core.libraries import BASELINE_BACKEND, display_order
from kernelmatch.core.scopes import RESIDENT, scope_named
from kernelmatch.core.text import join_names
from kernelmatch.reports.breakeven import BreakEven, find_break_even, sweep_scopes
from kernelmatch.reports.charts.layout import (
    MUTED_COLOUR,
    SMALL_FONT_SIZE,
    WIDE_WIDTH,
    ChartLayout,
    shorten_to_width,
)
from kernelmatch.reports.charts.ticks import (
    format_tick_count,
    format_tick_seconds,
    log_ticks,
    set_ticks,
)
from kernelmatch.reports.rivals import RivalComparison
from kernelmatch.reports.summaries import CaseSummary, WorkloadSummary
from kernelmatch.reports.tables import scope_heading
from kernelmatch.reports.wording import format_run_date

_LEFT_MARGIN, _MIN_PANEL_WIDTH = 56.0, 150.0
_MARKERS = "os^Dv<>"
_SPARE_COLOURS = ("#44aa99", "#aa4499", "#999933", "#cc6677", "#117733", "#88ccee")
"""These are from Tol's muted palette, and no library has them."""
# A logarithmic axis extends this factor beyond its data at each end.
_AXIS_PADDING = 1.5


def sizes_chart(sweep: Sequence[WorkloadSummary]) -> Figure | None:
    """Draw each library's best time against size, with the break-even shaded."""
    # Any one entry gives its library's colour, and says whether that ran on a GPU.
    examples = {entry.backend: entry for summary in sweep for entry in summary.entries}
    has_gpu = any(entry.is_gpu for entry in examples.values())
    scopes = sweep_scopes(sweep)[: 3 if has_gpu else 2]
    panel_times = [_best_times_by_library(sweep, scope) for scope in scopes]
    libraries = sorted({library for times in panel_times for library in times}, key=display_order)
    if not libraries:
        return None
    break_evens = [find_break_even(sweep, scope) for scope in scopes]
    devices = dict.fromkeys(device for summary in sweep for device in summary.devices)
    x_label = " x ".join(sweep[0].workload.axes) or "pixels in the image"
    layout = ChartLayout(
        f"{sweep[0].operation_label}: time against size",
        [sweep[0].data_label, *devices],
        width=WIDE_WIDTH,
        left_margin=_LEFT_MARGIN,
        panel_height=200,
        headings=[_panel_heading(sweep[0], scope) for scope in scopes],
        axis_label=f"{x_label} (both scales are logarithmic)",
        legend=[_line(examples[library], library) for library in libraries],
        notes=[_sizes_note(sweep, break_evens)],
    )

    low, high = _padded_limits(
        seconds for times in panel_times for line in times.values() for seconds in line.values()
    )
    if any(break_evens):
        high *= (high / low) ** 0.17  # This leaves room for the words about the break-even.
    for panel, times, break_even in zip(layout.panels, panel_times, break_evens, strict=True):
        panel.set(yscale="log", ylim=(low, high))
        _set_size_axis(panel, sweep)
        set_ticks(panel.yaxis, log_ticks(low, high, 8), format_tick_seconds)
        panel.tick_params(labelleft=panel is layout.panels[0])
        for library in libraries:
            if line := times.get(library):
                panel.add_line(_line(examples[library], library, list(line), list(line.values())))
        if break_even:
            _mark_break_even(panel, break_even)
    return layout.figure


def _best_times_by_library(
    sweep: Sequence[WorkloadSummary], scope: str
) -> dict[str, dict[int, float]]:
    """Return the lowest time in seconds, by library and then by number of elements."""
    times: dict[str, dict[int, float]] = {}
    for summary in sweep:
        for entry in summary.timed(scope):
            if not entry.wrong_elsewhere:
                line, count = times.setdefault(entry.backend, {}), summary.element_count
                line[count] = min(entry.median(scope), line.get(count, math.inf))
    return times


def _panel_heading(summary: WorkloadSummary, scope: str) -> str:
    if scope == RESIDENT:
        return "Without transfer (call and wait)"
    return scope_heading(summary, scope).capitalize()


def _sizes_note(sweep: Sequence[WorkloadSummary], break_evens: list[BreakEven | None]) -> str:
    has_several_numpy_entries = any(
        sum(entry.backend == BASELINE_BACKEND for entry in summary.entries) > 1 for summary in sweep
    )
    note = "Each library's fastest implementation at each size"
    note += ", which for NumPy need not be the baseline." if has_several_numpy_entries else "."
    if any(break_even and break_even.crossings for break_even in break_evens):
        note += " Shaded: the best GPU and CPU code change places."
    return note


def _set_size_axis(panel: Axes, sweep: Sequence[WorkloadSummary]) -> None:
    left, right = _padded_limits(summary.element_count for summary in sweep)
    panel.set(xscale="log", xlim=(left, right))
    if len(sweep[0].workload.axes) <= 1:
        set_ticks(panel.xaxis, log_ticks(left * 1.2, right / 1.2, 5), format_tick_count)
        return
    # The product of different kinds of length means little, so name the first and the last size.
    labels = {float(end.element_count): end.workload.size for end in (sweep[0], sweep[-1])}
    set_ticks(panel.xaxis, list(labels), lambda tick: labels[tick])
    for label, alignment in zip(panel.get_xticklabels(), ("left", "right"), strict=False):
        label.set(horizontalalignment=alignment, size=7)


def _mark_break_even(panel: Axes, break_even: BreakEven) -> None:
    for below, above in break_even.crossings:
        span = below.element_count, above.element_count
        panel.axvspan(*span, color=MUTED_COLOUR, alpha=0.16, linewidth=0, zorder=0)
    if not break_even.crossings:
        text = f"The GPU wins at {'every' if break_even.has_win else 'no'}\nsize measured"
    elif bracket := break_even.bracket:
        text = f"Break-even between\n{bracket[0]} and {bracket[1]}"
    else:
        text = "No single break-even:\nthe GPU wins at some sizes"
    panel.text(0.04, 0.98, text, transform=panel.transAxes, va="top", size=SMALL_FONT_SIZE)


def rivals_chart(comparison: RivalComparison) -> Figure:
    """Draw a line for the function, each rival and each library's best other code, by group."""
    summaries, groups = comparison.summaries, comparison.groups
    best = {
        summary: _rivals_and_best_others(summary, comparison.scopes[-1]) for summary in summaries
    }
    examples = {name: entry for own in best.values() for name, entry in own.items()}
    markers, colours = dict(zip(examples, cycle(_MARKERS))), _distinct_colours(examples)
    has_both = any(len(comparison.scopes_of(entry)) > 1 for entry in examples.values())
    x_label = " x ".join(summaries[0].workload.axes) or "pixels in the image"
    condition, notes = scope_named(comparison.scopes[-1]).condition, []
    if has_both:
        notes.append(f"Calls are {condition}. Faint: on data that is already on the device.")
    cases = (case for summary in summaries for case in summary.cases if not case.automatic)
    if faulty := [*dict.fromkeys(c.id.short_name for c in cases if c.status in FAULT_STATUSES)]:
        notes.append(f"No time where they were wrong or failed: {join_names(faulty)}.")
    layout = ChartLayout(
        comparison.title,
        comparison.devices,
        width=max(WIDE_WIDTH, _MIN_PANEL_WIDTH * len(groups)),
        left_margin=_LEFT_MARGIN,
        panel_height=220,
        headings=list(groups),
        axis_label=f"{x_label} (both scales are logarithmic)" if comparison.has_sizes else "",
        legend=[
            _line(e, name, (), (), markers[name], colours[name]) for name, e in examples.items()
        ],
        notes=notes,
    )

    drawn: list[float] = []
    for panel, group in zip(layout.panels, groups.values(), strict=True):
        x = [own.element_count if comparison.has_sizes else n for n, own in enumerate(group)]
        for name, example in examples.items():
            entries = [best[summary].get(name) for summary in group]
            for scope in comparison.scopes_of(example):
                y = [e.median(scope) if e and scope in e.times else math.nan for e in entries]
                line = panel.add_line(_line(example, name, x, y, markers[name], colours[name]))
                line.set(alpha=1.0 if scope == comparison.scopes[-1] else 0.35, markersize=5)
                drawn += [seconds for seconds in y if not math.isnan(seconds)]
        if comparison.has_sizes:
            _set_size_axis(panel, group)
        else:
            labels = [shorten_to_width(own.variant, layout.panel_width / len(x)) for own in group]
            panel.set(xlim=(-0.5, len(x) - 0.5), xticks=x, xticklabels=labels)
    low, high = _padded_limits(drawn)
    for panel in layout.panels:
        panel.set(yscale="log", ylim=(low, high))
        set_ticks(panel.yaxis, log_ticks(low, high, 8), format_tick_seconds)
        panel.tick_params(labelleft=panel is layout.panels[0])
    return layout.figure


def _distinct_colours(entries: Mapping[str, CaseSummary]) -> dict[str, str]:
    """Give each library's first line its colour, and the others spare ones. Rivals come last."""
    colours: dict[str, str] = {}
    spare = cycle(_SPARE_COLOURS)
    for name, entry in sorted(entries.items(), key=lambda item: item[1].is_rival):
        colours[name] = next(spare) if entry.colour in colours.values() else entry.colour
    return colours


def _rivals_and_best_others(summary: WorkloadSummary, scope: str) -> dict[str, CaseSummary]:
    """Return the entry for each line, by the line's name."""
    lines: dict[str, CaseSummary] = {}
    for entry in sorted(summary.timed(scope), key=lambda entry: entry.median(scope)):
        if entry.is_rival or entry is summary.baseline:
            lines[entry.name] = entry
        elif not entry.wrong_elsewhere:
            lines.setdefault(f"{entry.backend}, best generated", entry)
    return lines


def history_chart(history: Sequence[WorkloadSummary]) -> Figure:
    """Draw each implementation's time on one workload, over several runs of one machine."""
    first, scope = history[0], history[-1].main_scopes[0]
    times = [
        {entry.name: entry.median(scope) for entry in summary.timed(scope)} for summary in history
    ]
    entries = {entry.name: entry for summary in history for entry in summary.timed(scope)}
    # A library's implementations share its colour, so each gets a marker of its own.
    unused_markers = {entry.backend: cycle(_MARKERS) for entry in entries.values()}
    markers = {name: next(unused_markers[entry.backend]) for name, entry in entries.items()}
    devices = dict.fromkeys(entry.device.label for entry in entries.values())
    layout = ChartLayout(
        f"{first.operation_label}: time {scope_named(scope).heading}, run by run",
        [f"{first.data_label}, {first.size_label}", *devices],
        width=WIDE_WIDTH,
        left_margin=_LEFT_MARGIN,
        panel_height=190,
        tick_label_height=34,
        legend=[_line(entry, name, marker=markers[name]) for name, entry in entries.items()],
        notes=["Each point is the median of one run; the scale is logarithmic. Dates are UTC."],
    )

    def date_and_commit(index: float) -> str:
        run = history[int(index)].run
        lines = format_run_date(run), run.environment.commit[:7]
        return "\n".join(shorten_to_width(line, 90, SMALL_FONT_SIZE) for line in lines)

    (panel,) = layout.panels
    low, high = _padded_limits(seconds for by_name in times for seconds in by_name.values())
    step = math.ceil(len(history) / 5)
    panel.set(yscale="log", ylim=(low, high), xlim=(-step / 2, len(history) - 1 + step / 2))
    set_ticks(panel.yaxis, log_ticks(low, high, 8), format_tick_seconds)
    set_ticks(panel.xaxis, range(0, len(history), step), date_and_commit)
    for name, entry in entries.items():
        seconds = [by_name.get(name, math.nan) for by_name in times]
        panel.add_line(_line(entry, name, range(len(history)), seconds, markers[name]))
    return layout.figure


def _padded_limits(values: Iterable[float]) -> tuple[float, float]:
    ordered = sorted(values)
    return ordered[0] / _AXIS_PADDING, ordered[-1] * _AXIS_PADDING


def _line(
    entry: CaseSummary,
    name: str,
    x: Sequence[float] = (),
    y: Sequence[float] = (),
    marker: str = "o",
    colour: str = "",
) -> Line2D:
    """Return a line in the entry's colour, dashed on a CPU. Without points it is a legend's key."""
    is_cpu = entry.device.kind == "cpu"
    return Line2D(
        x,
        y,
        label=shorten_to_width(f"{name} (CPU)" if is_cpu else name, 150, SMALL_FONT_SIZE),
        color=colour or entry.colour,
        linestyle="-" if entry.is_gpu else (0, (3, 1.5)),
        linewidth=1.3,
        marker=marker,
        markersize=3.5,
        markeredgewidth=0,
    )
