"""A run as flat rows, one for each case and scope, and as CSV."""

from __future__ import annotations

import csv
import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, TextIO

from kernelmatch.model.names import SCOPES
from kernelmatch.runs.records import Case, Run
from kernelmatch.runs.statistics import summarise

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True)
class Row:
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


COLUMNS = tuple(field.name for field in dataclasses.fields(Row))


def baseline_of(cases: Iterable[Case]) -> Case | None:
    """Among one workload's cases, NumPy's `plain`, or its first if none has that name."""
    numpy = [case for case in cases if case.backend == "numpy"]
    chosen = [case for case in numpy if case.implementation == "plain"] or numpy
    return chosen[0] if chosen and chosen[0].status == "ok" else None


def cases_by_workload(run: Run) -> dict[tuple[str, str, str], list[Case]]:
    groups: dict[tuple[str, str, str], list[Case]] = {}
    for case in run.cases:
        groups.setdefault(case.workload_key, []).append(case)
    return groups


def rows_of(run: Run) -> list[Row]:
    backends = {backend.name: backend for backend in run.backends}
    bytes_moved = {workload.key: workload.bytes_moved for workload in run.workloads}
    ceilings = {(c.device, c.nbytes): summarise(c.timing.samples).median for c in run.ceilings}
    rows: list[Row] = []
    for key, cases in cases_by_workload(run).items():
        baseline = baseline_of(cases)
        for case in cases:
            backend = backends[case.backend]
            device = backend.device
            row = Row(
                device.label if device else "",
                case.operation,
                case.backend,
                case.implementation,
                case.dataset,
                case.size,
                case.status,
                case.reason,
                device_kind=("gpu" if device.is_gpu else "cpu") if device else "",
                threads=backend.threads,
                created=run.created,
            )
            moved = bytes_moved[key]
            ceiling = ceilings.get((row.device, moved))
            scopes = [scope for scope in SCOPES if scope in case.timings]
            rows += [_timed(row, case, s, baseline, moved, ceiling) for s in scopes] or [row]
    return rows


def _timed(
    row: Row, case: Case, scope: str, baseline: Case | None, moved: int, ceiling: float | None
) -> Row:
    summary = summarise(case.timings[scope].samples)
    base = baseline.timings.get(scope) if baseline else None
    is_kernel = scope == "kernel"
    return dataclasses.replace(
        row,
        scope=scope,
        samples=summary.count,
        median_s=summary.median,
        low_s=summary.low,
        high_s=summary.high,
        spread=summary.spread,
        speedup=summarise(base.samples).median / summary.median if base else None,
        gb_per_s=moved / summary.median / 1e9 if is_kernel else None,
        ceiling_share=ceiling / summary.median if is_kernel and ceiling else None,
        flags=" ".join(case.timings[scope].flags),
    )


def to_frame(run: Run) -> pandas.DataFrame:
    import pandas

    frame = pandas.DataFrame([vars(row) for row in rows_of(run)], columns=list(COLUMNS))
    floats = ("median_s", "low_s", "high_s", "spread", "speedup", "gb_per_s", "ceiling_share")
    return frame.astype({"samples": "Int64", "threads": "Int64", **dict.fromkeys(floats, float)})


def write_csv(runs: Iterable[Run], stream: TextIO) -> None:
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(COLUMNS)
    for run in runs:
        writer.writerows([csv_cell(value) for value in vars(row).values()] for row in rows_of(run))


def csv_cell(value: object) -> object:
    """Spreadsheets run text that starts like a formula; an apostrophe keeps it text."""
    if isinstance(value, str):
        text = value.replace("\r", " ")
        return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
    return f"{value:.6g}" if isinstance(value, float) else value
