"""`kernelmatch export` converts a run file for other tools."""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from kernelmatch.core.failure import FAULT_STATUSES
from kernelmatch.core.text import require_among


def export(
    run_file: Annotated[Path, typer.Argument(metavar="RUN.json")],
    output_format: Annotated[
        str, typer.Option("--format", metavar="NAME", help="csv or pytest-benchmark.")
    ] = "csv",
) -> None:
    """Write a run to standard output, for a spreadsheet or another tool."""
    from kernelmatch.results.csv_rows import write_csv
    from kernelmatch.results.pytest_benchmark import to_pytest_benchmark
    from kernelmatch.results.runfile import load

    require_among("format", [output_format], ["csv", "pytest-benchmark"])
    run = load(run_file)
    if output_format == "csv":
        write_csv([run], sys.stdout)
        return
    print(json.dumps(to_pytest_benchmark(run), indent=2))
    if fault_count := sum(case.status in FAULT_STATUSES for case in run.cases):
        print(
            f"Left out wrong or failed cases, which have no times: {fault_count}", file=sys.stderr
        )
