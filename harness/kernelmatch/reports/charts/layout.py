"""A titled figure with a row of panels.

Margins are computed from the text. matplotlib's layout engines would draw each figure several
times over, and a full report has some eighty.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from matplotlib.ticker import FixedFormatter, FixedLocator, NullLocator

from kernelmatch.core.text import one_line
from kernelmatch.reports.wording import shorten

INK, MUTED, GRID = "#1f2328", "#59636e", "#dde1e6"
FONT_SIZE = 9.0
STYLE = {
    "font.size": FONT_SIZE,
    # An SVG names these in order. Verdana is about as wide as the first, which sets the margins.
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "text.parse_math": False,
    "text.color": INK,
    "svg.fonttype": "none",
    "svg.hashsalt": "kernelmatch",
    "axes.edgecolor": MUTED,
    "axes.linewidth": 0.6,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": GRID,
    "grid.linewidth": 0.6,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "xtick.labelsize": 8,
    "ytick.labelsize": 8,
}

# Lengths are in points.
NARROW, WIDE = 470.0, 680.0
EDGE, PANEL_GAP, LINE = 12.0, 16.0, 13.0
LONGEST_LABEL = 190.0


@cache
def text_width(text: str, size: float = FONT_SIZE, bold: bool = False) -> float:
    font = FontProperties(family=["DejaVu Sans"], size=size, weight="bold" if bold else "normal")
    return float(text_to_path.get_text_width_height_descent(text, font, ismath=False)[0])


def shorten_to_width(text: str, room: float, size: float = FONT_SIZE, bold: bool = False) -> str:
    whole = text = one_line(text)
    while len(text) > 5 and (width := text_width(text, size, bold)) > room:
        text = shorten(whole, max(5, min(len(text) - 1, int(len(text) * room / width))))
    return text


class ChartLayout:
    """A title, the devices, panels side by side, an axis label, then a legend and notes."""

    def __init__(
        self,
        title: str,
        devices: Sequence[str],
        *,
        width: float,
        left: float,
        plot_height: float,
        headings: Sequence[str] = ("",),
        below: float = 16.0,
        axis_label: str = "",
        legend: Sequence[Artist] = (),
        notes: Sequence[str] = (),
    ) -> None:
        room = width - 2 * EDGE
        together = "  |  ".join(devices)
        subtitles = [together] if text_width(one_line(together)) <= room else list(devices)
        columns, legend_rows = _legend_shape(legend, room)
        top = 30 + LINE * len(subtitles) + (22 if any(headings) else 6)
        footer = 8 + LINE * (len(notes) + legend_rows) + (6 if legend else 0)
        bottom = footer + below + (LINE + 4 if axis_label else 0)
        self.width, self.height = width, top + plot_height + bottom
        self.left, self.bottom, self.plot_height = left, bottom, plot_height
        self.figure = Figure(figsize=(width / 72, self.height / 72), facecolor="white")

        self.write(
            EDGE, self.height - 17, shorten_to_width(title, room, 12, True), size=12, weight="bold"
        )
        for number, line in enumerate(subtitles):
            self.write(
                EDGE, self.height - 33 - LINE * number, shorten_to_width(line, room), color=MUTED
            )
        if axis_label:
            middle = (left + width - EDGE) / 2
            label = shorten_to_width(axis_label, 2 * (width - EDGE - middle))
            self.write(middle, footer + 10, label, ha="center")
        for number, note in enumerate(reversed(notes)):
            self.write(
                EDGE, 12 + LINE * number, shorten_to_width(note, room, 8), size=8, color=MUTED
            )
        if legend:
            self.figure.legend(
                legend,
                [str(handle.get_label()) for handle in legend],
                loc="upper left",
                bbox_to_anchor=(EDGE / width, (footer - 6) / self.height),
                ncols=columns,
                fontsize=8,
                frameon=False,
                borderpad=0,
                borderaxespad=0,
                columnspacing=1.5,
            )
        self.panel_width = (width - left - EDGE + PANEL_GAP) / len(headings) - PANEL_GAP
        self.panels = [self._panel(number, heading) for number, heading in enumerate(headings)]

    def _panel(self, number: int, heading: str) -> Axes:
        x = self.left + number * (self.panel_width + PANEL_GAP)
        if heading:
            text = shorten_to_width(heading, self.panel_width, bold=True)
            self.write(x, self.bottom + self.plot_height + 9, text, weight="bold")
        place = x / self.width, self.bottom / self.height
        extent = self.panel_width / self.width, self.plot_height / self.height
        return self.figure.add_axes((*place, *extent))

    def write(self, x: float, y: float, text: str, **style: Any) -> None:
        self.figure.text(x / self.width, y / self.height, text, va="center_baseline", **style)

    def label_rows(self, labels: Sequence[str]) -> None:
        """Row 0 is at the top, and each row is one unit of every panel's y axis."""
        for row, label in enumerate(labels):
            y = self.bottom + self.plot_height * (1 - (row + 0.5) / len(labels))
            self.write(self.left - 7, y, shorten_to_width(label, LONGEST_LABEL), ha="right")
        for panel in self.panels:
            panel.set_ylim(len(labels) - 0.5, -0.5)
            panel.yaxis.set_visible(False)
            panel.spines["left"].set_visible(False)


def label_margin(labels: Sequence[str]) -> float:
    return EDGE + 7 + max(text_width(shorten_to_width(label, LONGEST_LABEL)) for label in labels)


def _legend_shape(legend: Sequence[Artist], room: float) -> tuple[int, int]:
    if not legend:
        return 0, 0
    widths = [text_width(str(handle.get_label()), 8) + 35 for handle in legend]
    if sum(widths) <= room:
        return len(legend), 1
    columns = max(1, int(room // max(widths)))
    return columns, math.ceil(len(legend) / columns)


def set_ticks(axis: Axis, places: Sequence[float], show: Callable[[float], str]) -> None:
    axis.set_major_locator(FixedLocator(places))
    axis.set_major_formatter(FixedFormatter([show(place) for place in places]))
    axis.set_minor_locator(NullLocator())
    axis.grid(True)


def log_ticks(low: float, high: float, most: int) -> list[float]:
    """At most `most` round numbers from `low` to `high`."""
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    choices = [
        [float(f"{digit}e{power}") for power in powers for digit in digits if power % step == 0]
        for digits, step in (
            ((1, 1.5, 2, 3, 5, 7), 1),
            ((1, 2, 5), 1),
            ((1, 3), 1),
            ((1,), 1),
            ((1,), 2),
            ((1,), 3),
            ((1,), 6),
        )
    ]
    within = [[tick for tick in ticks if low <= tick <= high] for ticks in choices]
    return next((ticks for ticks in within if len(ticks) <= most), within[-1])


def format_tick_seconds(seconds: float) -> str:
    for unit, scale in (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= scale * 0.9999:
            return f"{seconds / scale:g} {unit}"
    return f"{seconds * 1e9:g} ns" if seconds else "0"
