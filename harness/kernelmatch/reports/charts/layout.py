"""Gives every chart its style, its title, its panels and its legend.

Margins are computed from the text. matplotlib's layout engines would draw each figure several
times over, and a full report has some eighty figures. All lengths are in points.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import matplotlib.style
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from kernelmatch.core.text import one_line
from kernelmatch.reports.wording import shorten

TEXT_COLOUR, MUTED_COLOUR, GRID_COLOUR = "#1f2328", "#59636e", "#dde1e6"
TITLE_FONT_SIZE, FONT_SIZE, SMALL_FONT_SIZE = 12.0, 9.0, 8.0
POINTS_PER_INCH = 72
NARROW_WIDTH, WIDE_WIDTH = 470.0, 680.0
_MARGIN, _PANEL_GAP, _LABEL_GAP, _LINE_HEIGHT = 12.0, 16.0, 7.0, 13.0
_MAX_LABEL_WIDTH = 190.0
_MIN_LABEL_LENGTH = 5

_STYLE = {
    "font.size": FONT_SIZE,
    # An SVG names these in order. Verdana is about as wide as the first, which sets the margins.
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "text.parse_math": False,
    "text.color": TEXT_COLOUR,
    "svg.fonttype": "none",
    "svg.hashsalt": "kernelmatch",
    "axes.edgecolor": MUTED_COLOUR,
    "axes.linewidth": 0.6,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": GRID_COLOUR,
    "grid.linewidth": 0.6,
    "xtick.color": MUTED_COLOUR,
    "ytick.color": MUTED_COLOUR,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "xtick.labelsize": SMALL_FONT_SIZE,
    "ytick.labelsize": SMALL_FONT_SIZE,
}


def chart_style() -> AbstractContextManager[None]:
    """Use our style and ignore the user's matplotlibrc, which may send every label through TeX."""
    return matplotlib.style.context(["default", _STYLE])


class ChartLayout:
    """This is a figure with a title, subtitles, a row of panels, a legend and notes, in that order.

    There is one panel for each of `headings`.
    """

    def __init__(
        self,
        title: str,
        subtitles: Sequence[str],
        *,
        width: float,
        left_margin: float,
        panel_height: float,
        headings: Sequence[str] = ("",),
        tick_label_height: float = 16.0,
        axis_label: str = "",
        legend: Sequence[Artist] = (),
        notes: Sequence[str] = (),
    ) -> None:
        self._width, self._left_margin, self._panel_height = width, left_margin, panel_height
        self._text_width = width - 2 * _MARGIN
        on_one_line = "  |  ".join(subtitles)
        if text_width(one_line(on_one_line)) <= self._text_width:
            subtitles = [on_one_line]
        legend_columns, legend_rows = _legend_shape(legend, self._text_width)

        header_height = 30 + _LINE_HEIGHT * len(subtitles) + (22 if any(headings) else 6)
        footer_height = 8 + _LINE_HEIGHT * (len(notes) + legend_rows) + (6 if legend else 0)
        axis_label_height = _LINE_HEIGHT + 4 if axis_label else 0
        self._panel_bottom = footer_height + tick_label_height + axis_label_height
        self._height = header_height + panel_height + self._panel_bottom
        inches = width / POINTS_PER_INCH, self._height / POINTS_PER_INCH
        self.figure = Figure(figsize=inches, facecolor="white")

        self._write_header(title, subtitles)
        if axis_label:
            middle = (left_margin + width - _MARGIN) / 2
            label = shorten_to_width(axis_label, 2 * (width - _MARGIN - middle))
            self.write(middle, footer_height + 10, label, ha="center")
        self._write_notes(notes)
        if legend:
            self._add_legend(legend, legend_columns, top=footer_height - 6)
        self.panel_width = (width - left_margin - _MARGIN + _PANEL_GAP) / len(headings) - _PANEL_GAP
        self.panels = [self._add_panel(index, heading) for index, heading in enumerate(headings)]

    def write(self, x: float, y: float, text: str, **style: Any) -> None:
        """Write text at a position that is measured from the figure's bottom left corner."""
        self.figure.text(x / self._width, y / self._height, text, va="center_baseline", **style)

    def label_rows(self, labels: Sequence[str]) -> None:
        """Make each label one unit of every panel's y axis, with row 0 at the top."""
        for row, label in enumerate(labels):
            y = self._panel_bottom + self._panel_height * (1 - (row + 0.5) / len(labels))
            text = shorten_to_width(label, _MAX_LABEL_WIDTH)
            self.write(self._left_margin - _LABEL_GAP, y, text, ha="right")
        for panel in self.panels:
            panel.set_ylim(len(labels) - 0.5, -0.5)
            panel.yaxis.set_visible(False)
            panel.spines["left"].set_visible(False)

    def _write_header(self, title: str, subtitles: Sequence[str]) -> None:
        title = shorten_to_width(title, self._text_width, TITLE_FONT_SIZE, bold=True)
        self.write(_MARGIN, self._height - 17, title, size=TITLE_FONT_SIZE, weight="bold")
        for index, subtitle in enumerate(subtitles):
            y = self._height - 33 - _LINE_HEIGHT * index
            self.write(_MARGIN, y, shorten_to_width(subtitle, self._text_width), color=MUTED_COLOUR)

    def _write_notes(self, notes: Sequence[str]) -> None:
        for index, note in enumerate(reversed(notes)):
            y = _MARGIN + _LINE_HEIGHT * index
            text = shorten_to_width(note, self._text_width, SMALL_FONT_SIZE)
            self.write(_MARGIN, y, text, size=SMALL_FONT_SIZE, color=MUTED_COLOUR)

    def _add_legend(self, handles: Sequence[Artist], column_count: int, top: float) -> None:
        self.figure.legend(
            handles,
            [str(handle.get_label()) for handle in handles],
            loc="upper left",
            bbox_to_anchor=(_MARGIN / self._width, top / self._height),
            ncols=column_count,
            fontsize=SMALL_FONT_SIZE,
            frameon=False,
            borderpad=0,
            borderaxespad=0,
            columnspacing=1.5,
        )

    def _add_panel(self, index: int, heading: str) -> Axes:
        left = self._left_margin + index * (self.panel_width + _PANEL_GAP)
        if heading:
            text = shorten_to_width(heading, self.panel_width, bold=True)
            self.write(left, self._panel_bottom + self._panel_height + 9, text, weight="bold")
        corner = left / self._width, self._panel_bottom / self._height
        size = self.panel_width / self._width, self._panel_height / self._height
        return self.figure.add_axes((*corner, *size))


@cache
def text_width(text: str, size: float = FONT_SIZE, bold: bool = False) -> float:
    font = FontProperties(family=["DejaVu Sans"], size=size, weight="bold" if bold else "normal")
    return float(text_to_path.get_text_width_height_descent(text, font, ismath=False)[0])


def shorten_to_width(
    text: str, max_width: float, size: float = FONT_SIZE, bold: bool = False
) -> str:
    full_text = text = one_line(text)
    while len(text) > _MIN_LABEL_LENGTH and (width := text_width(text, size, bold)) > max_width:
        length = min(len(text) - 1, int(len(text) * max_width / width))
        text = shorten(full_text, max(_MIN_LABEL_LENGTH, length))
    return text


def margin_for_labels(labels: Sequence[str]) -> float:
    """Return the left margin that `ChartLayout.label_rows` needs for these labels."""
    widths = [text_width(shorten_to_width(label, _MAX_LABEL_WIDTH)) for label in labels]
    return _MARGIN + _LABEL_GAP + max(widths)


def _legend_shape(handles: Sequence[Artist], max_width: float) -> tuple[int, int]:
    """Return how many columns and rows the legend needs."""
    if not handles:
        return 0, 0
    symbol_width = 35
    labels = [str(handle.get_label()) for handle in handles]
    widths = [text_width(label, SMALL_FONT_SIZE) + symbol_width for label in labels]
    if sum(widths) <= max_width:
        return len(handles), 1
    column_count = max(1, int(max_width // max(widths)))
    return column_count, math.ceil(len(handles) / column_count)
