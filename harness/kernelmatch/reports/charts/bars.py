"""These charts have a horizontal bar for each implementation."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import to_hex, to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from kernelmatch.core.scopes import DOWNLOAD, FIRST_CALL, JOB, KERNEL, PINNED, ROUNDTRIP, UPLOAD
from kernelmatch.core.units import format_seconds, format_three_digits
from kernelmatch.reports.charts.layout import (
    MUTED_COLOUR,
    NARROW_WIDTH,
    POINTS_PER_INCH,
    SMALL_FONT_SIZE,
    TEXT_COLOUR,
    WIDE_WIDTH,
    ChartLayout,
    margin_for_labels,
    text_width,
)
from kernelmatch.reports.charts.ticks import format_tick_seconds, log_ticks, set_ticks
from kernelmatch.reports.ranking import rank
from kernelmatch.reports.summaries import CaseSummary, WorkloadSummary
from kernelmatch.reports.tables import scope_heading
from kernelmatch.reports.wording import format_percent, format_ratio

_ROW_HEIGHT_POINTS = 17.0
# These are shares of a row's height.
_BAR_HALF_HEIGHT, _WHISKER_HALF_HEIGHT = 0.33, 0.16
_ROUNDTRIP_PARTS = (UPLOAD, KERNEL, DOWNLOAD)


@dataclass(frozen=True)
class Bar:
    """A bar spans part of one row, and may have a confidence interval and text at its end."""

    row: int
    start: float
    end: float
    colour: str
    text: str = ""
    interval: tuple[float, float] | None = None

    @property
    def x_values(self) -> tuple[float, ...]:
        return self.start, self.end, *(self.interval or ())


def speedup_chart(summary: WorkloadSummary) -> Figure | None:
    """Draw the speed-ups over NumPy, or else over the last row, with a panel for each scope."""
    scopes = summary.main_scopes
    other_roundtrips = [scope for scope in (ROUNDTRIP, PINNED) if scope not in scopes]
    if summary.has_gpu and (third_scope := summary.first_timed_scope(other_roundtrips)):
        scopes.append(third_scope)
    if not scopes:
        return None
    entries = [entry for entry in summary.in_table_order() if entry.times.keys() & scopes]
    baseline = summary.baseline if summary.baseline in entries else entries[-1]
    baseline_name = "NumPy" if baseline is summary.baseline else baseline.name
    scopes = [scope for scope in scopes if scope in baseline.times]
    rankings = [rank(summary, scope) for scope in scopes]
    best_cpus = [ranking.best_cpu if ranking and summary.has_gpu else None for ranking in rankings]
    note = "Medians, with 95% intervals."
    if best_cpus[0]:
        note += f" Shaded: slower than the best CPU code, {best_cpus[0].label}."
    layout = _bar_layout(
        summary,
        f"speed-up over {baseline_name}",
        entries,
        width=WIDE_WIDTH,
        headings=[scope_heading(summary, scope).capitalize() for scope in scopes],
        axis_label=f"times as fast as {baseline_name} (log scale)",
        notes=[note],
    )

    bars_by_scope = {scope: _speedup_bars(entries, baseline, scope) for scope in scopes}
    low, high = _log_limits(layout, [bar for bars in bars_by_scope.values() for bar in bars])
    # The label of a tick at the very end of a panel would run into the next panel.
    max_tick = high / (high / low) ** 0.06
    ticks = log_ticks(low, max_tick, max_count=int(layout.panel_width // 38))
    for panel, scope, cpu in zip(layout.panels, scopes, best_cpus, strict=True):
        panel.set(xscale="log", xlim=(low, high))
        set_ticks(panel.xaxis, ticks, lambda tick: f"{tick:,g}x")
        if cpu:
            cpu_speedup = baseline.median(scope) / cpu.median(scope)
            panel.axvspan(low, cpu_speedup, color=MUTED_COLOUR, alpha=0.11, linewidth=0, zorder=0)
        _draw_bars(layout, panel, bars_by_scope[scope])
        panel.axvline(1, color=TEXT_COLOUR, linewidth=0.9)
    return layout.figure


def _speedup_bars(entries: list[CaseSummary], baseline: CaseSummary, scope: str) -> list[Bar]:
    bars, baseline_time = [], baseline.times[scope]
    for row, entry in enumerate(entries):
        if entry is baseline:
            text = f"{format_ratio(1)} ({baseline.time_text(scope)})"
            bars.append(Bar(row, 1, 1, entry.colour, text))
        elif time := entry.times.get(scope):
            speedup = baseline_time.median / time.median
            interval = baseline_time.low / time.high, baseline_time.high / time.low
            bars.append(Bar(row, 1, speedup, entry.colour, format_ratio(speedup), interval))
    return bars


def transfer_chart(summary: WorkloadSummary) -> Figure | None:
    """Stack each GPU implementation's upload, kernel and download, beside the CPU's time."""
    entries = [
        entry
        for entry in summary.in_table_order()
        if entry.is_gpu and all(scope in entry.times for scope in _ROUNDTRIP_PARTS)
    ]
    if not entries:
        return None
    bars = [bar for row, entry in enumerate(entries) for bar in _stacked_bars(row, entry)]
    # A far slower CPU would squeeze the stacks out of sight.
    max_cpu_seconds = 3 * max(bar.end for bar in bars)
    if ranking := rank(summary, KERNEL):
        for cpu in dict.fromkeys((ranking.best_cpu, ranking.numpy)):
            if cpu and cpu.median(KERNEL) < max_cpu_seconds:
                bars.append(_time_bar(len(entries), cpu, KERNEL))
                entries.append(cpu)
    layout = _bar_layout(
        summary,
        "where the time goes",
        entries,
        axis_label="time, by plain copies of ordinary arrays",
        legend=[Patch(label=s, color=_part_colour(s, MUTED_COLOUR)) for s in _ROUNDTRIP_PARTS],
    )
    longest = _draw_from_zero(layout, bars)
    _set_time_ticks(layout, longest, max_intervals=3, max_tick=longest * 1.2)
    return layout.figure


def _stacked_bars(row: int, entry: CaseSummary) -> list[Bar]:
    total = sum(entry.median(scope) for scope in _ROUNDTRIP_PARTS)
    label = f"{format_seconds(total)}, {format_percent(entry.median(KERNEL) / total)} kernel"
    bars, start = [], 0.0
    for scope in _ROUNDTRIP_PARTS:
        end = start + entry.median(scope)
        text = label if scope == DOWNLOAD else ""
        bars.append(Bar(row, start, end, _part_colour(scope, entry.colour), text))
        start = end
    return bars


def _part_colour(scope: str, colour: str) -> str:
    """Return black for the kernel, and a light or a dark tint of `colour` for a copy."""
    if scope == KERNEL:
        return TEXT_COLOUR
    strength = 0.35 if scope == UPLOAD else 0.75
    red, green, blue = (1 - strength * (1 - channel) for channel in to_rgb(colour))
    return to_hex((red, green, blue))


def job_chart(summary: WorkloadSummary) -> Figure | None:
    """Draw the time from files to files, with a line for reading alone."""
    entries = sorted(summary.timed(JOB), key=lambda entry: entry.median(JOB))
    if not entries:
        return None
    reading = summary.reading_seconds
    layout = _bar_layout(
        summary,
        "files to files",
        entries,
        axis_label="time, without start-up and compiling",
        notes=[f"The line marks reading alone, {format_seconds(reading)}."] if reading else [],
    )
    _draw_times(layout, entries, JOB)
    if reading:
        layout.panels[0].axvline(reading, color=TEXT_COLOUR, linewidth=0.9)
    return layout.figure


def first_call_chart(summary: WorkloadSummary) -> Figure | None:
    entries = [entry for entry in summary.in_table_order() if FIRST_CALL in entry.times]
    if not entries:
        return None
    axis_label = "time to compile and run once, caches cold"
    layout = _bar_layout(summary, "first call", entries, axis_label=axis_label)
    _draw_times(layout, entries, FIRST_CALL)
    return layout.figure


def ceiling_chart(summary: WorkloadSummary) -> Figure | None:
    """Draw each kernel's data rate as a share of a plain copy's."""
    entries: list[CaseSummary] = []
    bars: list[Bar] = []
    for entry in summary.in_table_order():
        share, rate = entry.ceiling_share, entry.gb_per_s
        if share is not None and rate is not None:
            text = f"{format_percent(share)}, {format_three_digits(rate)} GB/s"
            bars.append(Bar(len(bars), 0, share, entry.colour, text))
            entries.append(entry)
    if not bars:
        return None
    axis_label = "share of a plain copy's rate on the same device"
    layout = _bar_layout(summary, "share of the ceiling", entries, axis_label=axis_label)
    longest = _draw_from_zero(layout, bars, min_extent=1.0)
    step = 0.25 if longest < 1.4 else float(MaxNLocator(4).tick_values(0, longest)[1])
    ticks = [step * index for index in range(int(longest / step) + 1)]
    (panel,) = layout.panels
    set_ticks(panel.xaxis, ticks, lambda tick: f"{tick:.0%}")
    panel.axvspan(0, 1, color=MUTED_COLOUR, alpha=0.08, linewidth=0, zorder=0)
    return layout.figure


def _bar_layout(
    summary: WorkloadSummary,
    title: str,
    entries: list[CaseSummary],
    *,
    axis_label: str,
    width: float = NARROW_WIDTH,
    headings: Sequence[str] = ("",),
    legend: Sequence[Patch] = (),
    notes: Sequence[str] = (),
) -> ChartLayout:
    labels = [entry.label for entry in entries]
    devices = dict.fromkeys(entry.device.label for entry in entries)
    layout = ChartLayout(
        f"{summary.operation_label}: {title}",
        [f"{summary.data_label}, {summary.size_label}", *devices],
        width=width,
        left_margin=margin_for_labels(labels),
        panel_height=_ROW_HEIGHT_POINTS * len(entries),
        headings=headings,
        axis_label=axis_label,
        legend=legend,
        notes=notes,
    )
    layout.label_rows(labels)
    return layout


def _time_bar(row: int, entry: CaseSummary, scope: str) -> Bar:
    return Bar(row, 0, entry.median(scope), entry.colour, entry.time_text(scope))


def _draw_times(layout: ChartLayout, entries: list[CaseSummary], scope: str) -> None:
    bars = [_time_bar(row, entry, scope) for row, entry in enumerate(entries)]
    longest = _draw_from_zero(layout, bars)
    _set_time_ticks(layout, longest, max_intervals=4, max_tick=longest * 1.05)


def _set_time_ticks(
    layout: ChartLayout, longest: float, max_intervals: int, max_tick: float
) -> None:
    candidates = MaxNLocator(max_intervals).tick_values(0, longest)
    ticks = [float(tick) for tick in candidates if tick <= max_tick]
    set_ticks(layout.panels[0].xaxis, ticks, format_tick_seconds)


def _usable_share(layout: ChartLayout, bar: Bar) -> float:
    """Return how far across the panel a bar may reach and still leave room for its text."""
    return max(0.2, 1 - (text_width(bar.text, SMALL_FONT_SIZE) + 6) / layout.panel_width)


def _log_limits(layout: ChartLayout, bars: list[Bar]) -> tuple[float, float]:
    """Return the limits of a logarithmic axis that has room for every bar and its text."""
    low = min(min(bar.x_values) for bar in bars) / 1.5
    needed = [low * (max(bar.x_values) / low) ** (1 / _usable_share(layout, bar)) for bar in bars]
    return low, max(needed)


def _draw_from_zero(layout: ChartLayout, bars: list[Bar], min_extent: float = 0.0) -> float:
    """Draw bars on a linear axis. Return where the longest ends, but at least `min_extent`."""
    (panel,) = layout.panels
    needed = [bar.end / _usable_share(layout, bar) for bar in bars]
    panel.set_xlim(0, max(min_extent * 1.08, *needed))
    _draw_bars(layout, panel, bars)
    return max(min_extent, *(bar.end for bar in bars))


def _draw_bars(layout: ChartLayout, panel: Axes, bars: list[Bar]) -> None:
    outlines = [
        [
            (bar.start, bar.row - _BAR_HALF_HEIGHT),
            (bar.end, bar.row - _BAR_HALF_HEIGHT),
            (bar.end, bar.row + _BAR_HALF_HEIGHT),
            (bar.start, bar.row + _BAR_HALF_HEIGHT),
        ]
        for bar in bars
    ]
    colours = [bar.colour for bar in bars]
    panel.add_collection(PolyCollection(outlines, facecolors=colours, linewidths=0), autolim=False)

    # Each interval is one line that goes up and down a cap at each of its ends.
    cap = 0, -_WHISKER_HALF_HEIGHT, _WHISKER_HALF_HEIGHT, 0
    whiskers = [
        [(x, bar.row + offset) for x in bar.interval for offset in cap]
        for bar in bars
        if bar.interval
    ]
    lines = LineCollection(whiskers, colors=TEXT_COLOUR, linewidths=0.6)
    panel.add_collection(lines, autolim=False)

    to_inches = panel.transData + layout.figure.dpi_scale_trans.inverted()
    for bar in bars:
        if bar.text:
            x, y = to_inches.transform((max(bar.x_values), bar.row)) * POINTS_PER_INCH
            layout.write(x + 4, y, bar.text, size=SMALL_FONT_SIZE)
