"""Every operation against every library, on one machine."""

from __future__ import annotations

import math

import pandas
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from kernelmatch.core.libraries import display_order, library_named
from kernelmatch.core.scopes import (
    ROUNDTRIP,
    STAGED,
    WITHOUT_TRANSFER,
)
from kernelmatch.reports.charts.layout import INK, MUTED, WIDE, ChartLayout, label_margin
from kernelmatch.reports.machines import Machine
from kernelmatch.reports.summaries import WorkloadSummary
from kernelmatch.reports.wording import format_ratio

SIDES = ("Without transfer", "With transfer")
DEEPEST = 3.5
"""The power of ten at which the colours stop deepening."""


def overview_chart(machine: Machine) -> Figure | None:
    contests = [study.primary for study in machine.operations]
    frame = _speedups(contests)
    operations = list(frame["operation"].unique())
    if len(operations) < 2:
        return None
    on_gpu = {e.case.backend: e.is_gpu for contest in contests for e in contest.entries}
    libraries = sorted(frame["library"].unique(), key=lambda n: (on_gpu[n], display_order(n)))
    sides = [side for side in SIDES if side in frame["side"].array]
    is_staged = any(contest.transfer_scope == STAGED for contest in contests)
    sheet = ChartLayout(
        "Speed-up over NumPy, by operation and library",
        list(dict.fromkeys(device for contest in contests for device in contest.devices)),
        width=WIDE + 100,
        left=label_margin(operations),
        plot_height=22.0 * len(operations),
        headings=sides,
        below=46,
        notes=[
            "Each library's fastest implementation against NumPy's plain one, at the size of the "
            "verdict. Bold: the fastest in its row. Blank: not timed.",
            *["Transfer is staged, as in km.apply, where that was measured."] * is_staged,
        ],
    )
    sheet.label_rows(operations)
    for panel, side in zip(sheet.panels, sides, strict=True):
        table = frame[frame["side"] == side].pivot_table("speedup", "operation", "library", "max")
        cells = table.reindex(index=operations, columns=libraries).to_numpy()
        panel.set_xlim(-0.5, len(libraries) - 0.5)
        panel.set_axis_off()
        for row, ratios in enumerate(cells):
            known = {column: ratio for column, ratio in enumerate(ratios) if not math.isnan(ratio)}
            for column, ratio in known.items():
                depth = max(-1.0, min(1.0, math.log10(ratio) / DEEPEST))
                colour = colormaps["PuOr"](0.5 + 0.42 * depth)
                panel.add_artist(Rectangle((column - 0.48, row - 0.46), 0.96, 0.92, fc=colour))
                panel.text(
                    column,
                    row,
                    format_ratio(ratio),
                    size=8
                    if len(format_ratio(ratio)) < 7
                    else 7.5
                    if len(format_ratio(ratio)) < 8
                    else 6,
                    ha="center",
                    va="center_baseline",
                    color="white" if abs(depth) > 0.68 else INK,
                    weight="bold" if ratio == max(known.values()) else "normal",
                )
        for column, name in enumerate(libraries):
            y = len(operations) - 0.4
            stripe = Rectangle(
                (column - 0.48, y), 0.96, 0.14, fc=library_named(name).colour, clip_on=False
            )
            panel.add_artist(stripe)
            panel.text(column, y + 0.3, name.replace("-", "-\n"), size=8, ha="center", va="top")
            kind = "GPU" if on_gpu[name] else "CPU"
            panel.text(column, y + 1.3, kind, size=7, ha="center", va="top", color=MUTED)
    return sheet.figure


def _speedups(contests: list[WorkloadSummary]) -> pandas.DataFrame:
    rows = [
        (side, contest.operation_label, entry.case.backend, entry.speedups.get(scope or ""))
        for contest in contests
        for side, scope in zip(
            SIDES, (contest.first_scope(WITHOUT_TRANSFER), contest.transfer_scope), strict=True
        )
        if scope in (*WITHOUT_TRANSFER, ROUNDTRIP, STAGED)
        for entry in contest.entries
        if not entry.wrong_elsewhere
    ]
    return pandas.DataFrame(rows, columns=["side", "operation", "library", "speedup"]).dropna()
