"""A run as flat rows, one for each case and scope, and as CSV."""

from __future__ import annotations

import csv
import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, TextIO

from kernelmatch.core.parameter_values import describe_settings
from kernelmatch.core.scopes import KERNEL
from kernelmatch.core.text import csv_cell
from kernelmatch.results.metrics import CaseMetrics, metrics_by_workload
from kernelmatch.results.records import RunRecord

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True)
class CsvRow:
    """The fields are the CSV's columns, which scripts depend on: add at the end, never rename."""

    device: str
    operation: str
    backend: str
    implementation: str
    dataset: str
    size: str
    status: str
    reason: str
    scope: str = ""
    samples: int | None = None
    median_s: float | None = None
    low_s: float | None = None
    high_s: float | None = None
    spread: float | None = None
    speedup: float | None = None
    """NumPy's baseline time over this one, in the same scope."""
    gb_per_s: float | None = None
    ceiling_share: float | None = None
    flags: str = ""
    device_kind: str = ""
    threads: int | None = None
    created: str = ""
    parameters: str = ""
    gflop_per_s: float | None = None
    excused: int | None = None
    configuration: str = ""


COLUMNS = tuple(field.name for field in dataclasses.fields(CsvRow))


def rows_of(run: RunRecord) -> list[CsvRow]:
    rows: list[CsvRow] = []
    for workload, cases in metrics_by_workload(run):
        for device, figures in cases:
            case = figures.case
            row = CsvRow(
                device.label if device else "",
                *case.id[:3],
                case.dataset,
                case.size,
                case.status,
                case.reason,
                device_kind=("gpu" if device.is_gpu else "cpu") if device else "",
                threads=figures.threads,
                created=run.created,
                parameters=describe_settings(workload.all_settings),
                excused=case.excused if case.status == "ok" else None,
                configuration=case.configuration,
            )
            rows += [_timed(row, figures, scope) for scope in figures.times] or [row]
    return rows


def _timed(row: CsvRow, figures: CaseMetrics, scope: str) -> CsvRow:
    summary = figures.times[scope]
    return dataclasses.replace(
        row,
        scope=scope,
        samples=summary.count,
        median_s=summary.median,
        low_s=summary.low,
        high_s=summary.high,
        spread=summary.spread,
        speedup=figures.speedups.get(scope),
        gb_per_s=figures.gb_per_s if scope == KERNEL else None,
        ceiling_share=figures.ceiling_share if scope == KERNEL else None,
        gflop_per_s=figures.gflop_per_s if scope == KERNEL else None,
        flags=" ".join(figures.case.timings[scope].flags),
    )


def to_frame(run: RunRecord) -> pandas.DataFrame:
    import pandas

    frame = pandas.DataFrame([vars(row) for row in rows_of(run)], columns=list(COLUMNS))
    floats = ("median_s", "low_s", "high_s", "spread", "speedup", "gb_per_s", "ceiling_share")
    counts = dict.fromkeys(("samples", "threads", "excused"), "Int64")
    return frame.astype({**counts, **dict.fromkeys((*floats, "gflop_per_s"), float)})


def write_csv(runs: Iterable[RunRecord], stream: TextIO) -> None:
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(COLUMNS)
    for run in runs:
        writer.writerows([csv_cell(value) for value in vars(row).values()] for row in rows_of(run))
