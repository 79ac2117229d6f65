"""The charts with a bar for each implementation."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import to_hex, to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from kernelmatch.core.libraries import library_named
from kernelmatch.core.scopes import (
    DOWNLOAD,
    FIRST_CALL,
    JOB,
    KERNEL,
    PINNED,
    ROUNDTRIP,
    UPLOAD,
)
from kernelmatch.core.units import format_seconds, format_three_digits
from kernelmatch.reports.charts.layout import (
    INK,
    MUTED,
    NARROW,
    WIDE,
    ChartLayout,
    format_tick_seconds,
    label_margin,
    log_ticks,
    set_ticks,
    text_width,
)
from kernelmatch.reports.ranking import rank
from kernelmatch.reports.summaries import CaseSummary, WorkloadSummary
from kernelmatch.reports.tables import scope_heading
from kernelmatch.reports.wording import format_percent, format_ratio

ROW = 17.0
HALF_BAR = 0.33
VALUE_SIZE = 8.0


@dataclass(frozen=True)
class Bar:
    row: int
    start: float
    end: float
    colour: str
    text: str = ""
    interval: tuple[float, float] | None = None

    @property
    def extent(self) -> tuple[float, ...]:
        return self.start, self.end, *(self.interval or ())


def speedup_chart(contest: WorkloadSummary) -> Figure | None:
    scopes = contest.main_scopes
    has_gpu = any(entry.is_gpu for entry in contest.entries)
    if has_gpu and (
        third := contest.first_scope(s for s in (ROUNDTRIP, PINNED) if s not in scopes)
    ):
        scopes.append(third)
    if not scopes:
        return None
    entries = [entry for entry in contest.ranked() if entry.times.keys() & scopes]
    base = contest.baseline if contest.baseline in entries else entries[-1]
    scopes = [scope for scope in scopes if scope in base.times]
    panels = [_speedup_bars(entries, base, scope) for scope in scopes]
    over = "NumPy" if base is contest.baseline else base.name
    rankings = [rank(contest, scope) for scope in scopes]
    notes = ["Medians, with 95% intervals."]
    if has_gpu and rankings[0] and (cpu := rankings[0].best_cpu):
        notes[0] += f" Shaded: slower than the best CPU code, {cpu.label}."
    sheet = _sheet(
        contest,
        f"speed-up over {over}",
        entries,
        WIDE,
        headings=[scope_heading(contest, scope).capitalize() for scope in scopes],
        axis_label=f"times as fast as {over} (log scale)",
        notes=notes,
    )
    low, high = _log_limits(sheet, [bar for bars in panels for bar in bars])
    for panel, bars, ranking in zip(sheet.panels, panels, rankings, strict=True):
        panel.set(xscale="log", xlim=(low, high))
        ticks = log_ticks(low, high / (high / low) ** 0.06, int(sheet.panel_width // 38))
        set_ticks(panel.xaxis, ticks, lambda tick: f"{tick:,g}x")
        if has_gpu and ranking and ranking.best_cpu:
            best = base.median(ranking.scope) / ranking.best_cpu.median(ranking.scope)
            panel.axvspan(low, best, color=MUTED, alpha=0.11, linewidth=0, zorder=0)
        _draw(sheet, panel, bars)
        panel.axvline(1, color=INK, linewidth=0.9)
    return sheet.figure


def _speedup_bars(entries: list[CaseSummary], base: CaseSummary, scope: str) -> list[Bar]:
    bars, over = [], base.times[scope]
    for row, entry in enumerate(entries):
        if time := entry.times.get(scope):
            ratio = over.median / time.median
            interval = None if entry is base else (over.low / time.high, over.high / time.low)
            text = (
                f"{format_ratio(ratio)} ({format_seconds(over.median)})"
                if entry is base
                else format_ratio(ratio)
            )
            bars.append(
                Bar(row, 1, ratio, library_named(entry.case.backend).colour, text, interval)
            )
    return bars


def transfer_chart(contest: WorkloadSummary) -> Figure | None:
    parts = {UPLOAD: 0.35, KERNEL: 0.0, DOWNLOAD: 0.75}
    entries = [e for e in contest.ranked() if e.is_gpu and parts.keys() <= e.times.keys()]
    if not entries:
        return None
    bars = []
    for row, entry in enumerate(entries):
        start = 0.0
        for scope, strength in parts.items():
            colour = _tint(library_named(entry.case.backend).colour, strength) if strength else INK
            share = format_percent(entry.median(KERNEL) / sum(map(entry.median, parts)))
            end = start + entry.median(scope)
            text = f"{format_seconds(end)}, {share} kernel" if scope == DOWNLOAD else ""
            bars.append(Bar(row, start, end, colour, text))
            start = end
    ranking = rank(contest, KERNEL)
    for cpu in dict.fromkeys((ranking.best_cpu, ranking.numpy) if ranking else ()):
        # A far slower CPU would squeeze the stacks out of sight.
        if cpu and cpu.median(KERNEL) < 3 * max(bar.end for bar in bars[: 3 * row + 3]):
            time = cpu.median(KERNEL)
            bars.append(
                Bar(
                    len(entries),
                    0,
                    time,
                    library_named(cpu.case.backend).colour,
                    format_seconds(time),
                )
            )
            entries.append(cpu)
    legend = [
        Patch(label=scope, color=_tint(MUTED, strength) if strength else INK)
        for scope, strength in parts.items()
    ]
    label = "time, by plain copies of ordinary arrays"
    sheet = _sheet(contest, "where the time goes", entries, NARROW, axis_label=label, legend=legend)
    top = _linear_panel(sheet, bars)
    ticks = [float(tick) for tick in MaxNLocator(3).tick_values(0, top) if tick <= top * 1.2]
    set_ticks(sheet.panels[0].xaxis, ticks, format_tick_seconds)
    return sheet.figure


def job_chart(contest: WorkloadSummary) -> Figure | None:
    entries = sorted(contest.timed(JOB), key=lambda entry: entry.median(JOB))
    if not entries:
        return None
    jobs = [(entry.median(JOB), library_named(entry.case.backend).colour) for entry in entries]
    bars = [Bar(n, 0, time, colour, format_seconds(time)) for n, (time, colour) in enumerate(jobs)]
    reading = contest.reading_seconds
    notes = [f"The line: reading alone, {format_seconds(reading)}."] if reading else []
    label = "time, less start-up and compiling"
    sheet = _sheet(contest, "files to files", entries, NARROW, axis_label=label, notes=notes)
    _seconds_panel(sheet, bars)
    if reading:
        sheet.panels[0].axvline(reading, color=INK, linewidth=0.9)
    return sheet.figure


def ceiling_chart(contest: WorkloadSummary) -> Figure | None:
    entries: list[CaseSummary] = []
    bars: list[Bar] = []
    for entry in contest.ranked():
        if entry.ceiling_share is not None and entry.gb_per_s is not None:
            text = (
                f"{format_percent(entry.ceiling_share)}, {format_three_digits(entry.gb_per_s)} GB/s"
            )
            bars.append(
                Bar(
                    len(bars),
                    0,
                    entry.ceiling_share,
                    library_named(entry.case.backend).colour,
                    text,
                )
            )
            entries.append(entry)
    if not bars:
        return None
    label = "share of a plain copy's rate on the same device"
    sheet = _sheet(contest, "share of the ceiling", entries, NARROW, axis_label=label)
    top = _linear_panel(sheet, bars, at_least=1.0)
    step = 0.25 if top < 1.4 else float(MaxNLocator(4).tick_values(0, top)[1])
    ticks = [step * number for number in range(int(top / step) + 1)]
    set_ticks(sheet.panels[0].xaxis, ticks, lambda tick: f"{tick:.0%}")
    sheet.panels[0].axvspan(0, 1, color=MUTED, alpha=0.08, linewidth=0, zorder=0)
    return sheet.figure


def first_call_chart(contest: WorkloadSummary) -> Figure | None:
    entries = [entry for entry in contest.ranked() if FIRST_CALL in entry.times]
    if not entries:
        return None
    firsts = [
        (entry.median(FIRST_CALL), library_named(entry.case.backend).colour) for entry in entries
    ]
    bars = [
        Bar(n, 0, time, colour, format_seconds(time)) for n, (time, colour) in enumerate(firsts)
    ]
    label = "time to compile and run once, caches cold"
    sheet = _sheet(contest, "first call", entries, NARROW, axis_label=label)
    _seconds_panel(sheet, bars)
    return sheet.figure


def _seconds_panel(sheet: ChartLayout, bars: list[Bar]) -> None:
    top = _linear_panel(sheet, bars)
    ticks = [float(tick) for tick in MaxNLocator(4).tick_values(0, top) if tick <= top * 1.05]
    set_ticks(sheet.panels[0].xaxis, ticks, format_tick_seconds)


def _sheet(
    contest: WorkloadSummary,
    subject: str,
    entries: list[CaseSummary],
    width: float,
    *,
    axis_label: str,
    headings: Sequence[str] = ("",),
    legend: Sequence[Patch] = (),
    notes: Sequence[str] = (),
) -> ChartLayout:
    labels = [entry.label for entry in entries]
    sheet = ChartLayout(
        f"{contest.operation_label}: {subject}",
        [
            f"{contest.data_label}, {contest.size_label}",
            *dict.fromkeys(e.device.label for e in entries),
        ],
        width=width,
        left=label_margin(labels),
        plot_height=ROW * len(entries),
        headings=headings,
        axis_label=axis_label,
        legend=legend,
        notes=notes,
    )
    sheet.label_rows(labels)
    return sheet


def _free_share(sheet: ChartLayout, bar: Bar) -> float:
    """How far across the panel a bar may reach and still leave room for its text."""
    return max(0.2, 1 - (text_width(bar.text, VALUE_SIZE) + 6) / sheet.panel_width)


def _log_limits(sheet: ChartLayout, bars: list[Bar]) -> tuple[float, float]:
    low = min(min(bar.extent) for bar in bars) / 1.5
    return low, max(low * (max(bar.extent) / low) ** (1 / _free_share(sheet, bar)) for bar in bars)


def _linear_panel(sheet: ChartLayout, bars: list[Bar], at_least: float = 0.0) -> float:
    """Draw bars from zero and return where the longest ends."""
    ends = [bar.end / _free_share(sheet, bar) for bar in bars]
    sheet.panels[0].set_xlim(0, max(at_least * 1.08, *ends))
    _draw(sheet, sheet.panels[0], bars)
    return max(at_least, *(bar.end for bar in bars))


def _draw(sheet: ChartLayout, panel: Axes, bars: list[Bar]) -> None:
    outlines = [
        [
            (bar.start, bar.row - HALF_BAR),
            (bar.end, bar.row - HALF_BAR),
            (bar.end, bar.row + HALF_BAR),
            (bar.start, bar.row + HALF_BAR),
        ]
        for bar in bars
    ]
    colours = [bar.colour for bar in bars]
    panel.add_collection(PolyCollection(outlines, facecolors=colours, linewidths=0), autolim=False)
    whiskers = [
        [(end, bar.row + offset) for end in bar.interval for offset in (0, -0.16, 0.16, 0)]
        for bar in bars
        if bar.interval
    ]
    panel.add_collection(LineCollection(whiskers, colors=INK, linewidths=0.6), autolim=False)
    to_points = panel.transData + sheet.figure.dpi_scale_trans.inverted()
    for bar in bars:
        if bar.text:
            x, y = to_points.transform((max(bar.extent), bar.row)) * 72
            sheet.write(x + 4, y, bar.text, size=VALUE_SIZE)


def _tint(colour: str, strength: float) -> str:
    red, green, blue = (1 - strength * (1 - part) for part in to_rgb(colour))
    return to_hex((red, green, blue))
