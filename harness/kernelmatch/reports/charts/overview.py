"""This chart is a heat map of one machine's best speed-ups, by operation and library."""

from __future__ import annotations

import math

from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from kernelmatch.core.libraries import display_order, library_named
from kernelmatch.core.scopes import ROUNDTRIP, STAGED, WITHOUT_TRANSFER
from kernelmatch.reports.charts.layout import (
    MUTED_COLOUR,
    SMALL_FONT_SIZE,
    TEXT_COLOUR,
    WIDE_WIDTH,
    ChartLayout,
    margin_for_labels,
)
from kernelmatch.reports.machines import Machine
from kernelmatch.reports.summaries import WorkloadSummary
from kernelmatch.reports.wording import format_ratio

# The colours stop getting darker at a speed-up of ten to this power.
_DARKEST_LOG10 = 3.5
_CELL_WIDTH, _CELL_HEIGHT = 0.96, 0.92

_Speedups = dict[str, dict[str, float]]
"""The best speed-up, by operation and then by library."""


def overview_chart(machine: Machine) -> Figure | None:
    """Draw a panel without transfer and one with. Return None for fewer than two operations."""
    summaries = [operation.primary for operation in machine.operations]
    panels = _speedups_by_panel(summaries)
    operations = [
        summary.operation_label
        for summary in summaries
        if any(summary.operation_label in speedups for speedups in panels.values())
    ]
    if len(operations) < 2:
        return None
    is_gpu = {entry.backend: entry.is_gpu for summary in summaries for entry in summary.entries}
    timed = {name for speedups in panels.values() for row in speedups.values() for name in row}
    libraries = sorted(timed, key=lambda name: (is_gpu[name], display_order(name), name))
    notes = [
        "Each library's fastest implementation against NumPy's plain one, at the size of the "
        "verdict. Bold: the fastest in its row. Blank: not timed."
    ]
    if any(summary.transfer_scope == STAGED for summary in summaries):
        notes.append("Transfer is staged, as in km.apply, where that was measured.")
    layout = ChartLayout(
        "Speed-up over NumPy, by operation and library",
        list(dict.fromkeys(device for summary in summaries for device in summary.devices)),
        width=WIDE_WIDTH + 100,
        left_margin=margin_for_labels(operations),
        panel_height=22.0 * len(operations),
        headings=list(panels),
        tick_label_height=46,
        notes=notes,
    )
    layout.label_rows(operations)
    for panel, speedups in zip(layout.panels, panels.values(), strict=True):
        panel.set_xlim(-0.5, len(libraries) - 0.5)
        panel.set_axis_off()
        for row, operation in enumerate(operations):
            by_library = speedups.get(operation, {})
            for column, library in enumerate(libraries):
                if speedup := by_library.get(library):
                    is_best = speedup == max(by_library.values())
                    _draw_cell(panel, row, column, speedup, is_best)
        for column, library in enumerate(libraries):
            _label_column(panel, column, len(operations), library, is_gpu[library])
    return layout.figure


def _speedups_by_panel(summaries: list[WorkloadSummary]) -> dict[str, _Speedups]:
    """Return the speed-ups under the heading of each panel that has any."""
    without_transfer: _Speedups = {}
    with_transfer: _Speedups = {}
    for summary in summaries:
        if scope := summary.first_timed_scope(WITHOUT_TRANSFER):
            _add_best_speedups(without_transfer, summary, scope)
        if (scope := summary.transfer_scope) and scope in (ROUNDTRIP, STAGED):
            _add_best_speedups(with_transfer, summary, scope)
    panels = {"Without transfer": without_transfer, "With transfer": with_transfer}
    return {heading: speedups for heading, speedups in panels.items() if speedups}


def _add_best_speedups(speedups: _Speedups, summary: WorkloadSummary, scope: str) -> None:
    for entry in summary.entries:
        if scope in entry.speedups and not entry.wrong_elsewhere:
            row = speedups.setdefault(summary.operation_label, {})
            row[entry.backend] = max(entry.speedups[scope], row.get(entry.backend, 0))


def _draw_cell(panel: Axes, row: int, column: int, speedup: float, is_best: bool) -> None:
    shade = max(-1.0, min(1.0, math.log10(speedup) / _DARKEST_LOG10))
    colour = colormaps["PuOr"](0.5 + 0.42 * shade)
    corner = column - _CELL_WIDTH / 2, row - _CELL_HEIGHT / 2
    panel.add_artist(Rectangle(corner, _CELL_WIDTH, _CELL_HEIGHT, facecolor=colour))
    text = format_ratio(speedup)
    panel.text(
        column,
        row,
        text,
        size=_font_size_to_fit(text),
        ha="center",
        va="center_baseline",
        color="white" if abs(shade) > 0.68 else TEXT_COLOUR,
        weight="bold" if is_best else "normal",
    )


def _font_size_to_fit(text: str) -> float:
    if len(text) < 7:
        return SMALL_FONT_SIZE
    return 7.5 if len(text) == 7 else 6


def _label_column(panel: Axes, column: int, row_count: int, library: str, is_gpu: bool) -> None:
    """Put the library's colour, its name and its kind of device under the last row."""
    top = row_count - 0.4
    corner, colour = (column - _CELL_WIDTH / 2, top), library_named(library).colour
    panel.add_artist(Rectangle(corner, _CELL_WIDTH, 0.14, facecolor=colour, clip_on=False))
    name = library.replace("-", "-\n")
    panel.text(column, top + 0.3, name, size=SMALL_FONT_SIZE, ha="center", va="top")
    device_kind = "GPU" if is_gpu else "CPU"
    panel.text(column, top + 1.3, device_kind, size=7, ha="center", va="top", color=MUTED_COLOUR)
