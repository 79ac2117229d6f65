"""Flattens a run into one row for each case and scope, as CSV or as a DataFrame."""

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
    """One row of the CSV, whose columns are described in docs/commands.md.

    Users' scripts depend on the columns, so add new ones at the end and never rename any.
    """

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
    on_host: str = ""
    borrowed: str = ""
    serial: str = ""


COLUMNS = tuple(field.name for field in dataclasses.fields(CsvRow))
# A column that may be empty needs its dtype stated, or pandas would choose by the values.
_NULLABLE_DTYPES = {
    **dict.fromkeys(("samples", "threads", "excused"), "Int64"),
    **dict.fromkeys(("median_s", "low_s", "high_s", "spread", "speedup"), "float64"),
    **dict.fromkeys(("gb_per_s", "ceiling_share", "gflop_per_s"), "float64"),
}


def csv_rows_of(run: RunRecord) -> list[CsvRow]:
    """Return a row for each case and scope. A case without times gets one with no scope."""
    rows: list[CsvRow] = []
    for workload, cases in metrics_by_workload(run):
        for device, metrics in cases:
            case = metrics.case
            row = CsvRow(
                device=device.label if device else "",
                operation=case.operation,
                backend=case.backend,
                implementation=case.implementation,
                dataset=case.dataset,
                size=case.size,
                status=case.status,
                reason=case.reason,
                device_kind=device.kind if device else "",
                threads=metrics.threads,
                created=run.created,
                parameters=describe_settings(workload.all_settings),
                excused=case.excused if case.status == "ok" else None,
                configuration=case.configuration,
                on_host="; ".join(step.name for step in case.host_steps),
                borrowed="; ".join(case.borrowed),
                serial="; ".join(case.serial_loops),
            )
            rows += [_with_times(row, metrics, scope) for scope in metrics.times] or [row]
    return rows


def _with_times(row: CsvRow, metrics: CaseMetrics, scope: str) -> CsvRow:
    summary = metrics.times[scope]
    return dataclasses.replace(
        row,
        scope=scope,
        samples=summary.count,
        median_s=summary.median,
        low_s=summary.low,
        high_s=summary.high,
        spread=summary.spread,
        speedup=metrics.speedups.get(scope),
        gb_per_s=metrics.gb_per_s if scope == KERNEL else None,
        ceiling_share=metrics.ceiling_share if scope == KERNEL else None,
        gflop_per_s=metrics.gflop_per_s if scope == KERNEL else None,
        flags=" ".join(metrics.case.timings[scope].flags),
    )


def to_frame(run: RunRecord) -> pandas.DataFrame:
    import pandas

    frame = pandas.DataFrame([vars(row) for row in csv_rows_of(run)], columns=list(COLUMNS))
    return frame.astype(_NULLABLE_DTYPES)


def write_csv(runs: Iterable[RunRecord], stream: TextIO) -> None:
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(COLUMNS)
    for run in runs:
        writer.writerows(
            [csv_cell(value) for value in vars(row).values()] for row in csv_rows_of(run)
        )
