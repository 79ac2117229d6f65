"""`kernelmatch export`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated

import typer

from kernelmatch.execution.selection import require_among


def export(
    run_file: Annotated[Path, typer.Argument(metavar="RUN.json")],
    form: Annotated[
        str, typer.Option("--format", metavar="NAME", help="csv or pytest-benchmark.")
    ] = "csv",
) -> None:
    """Write a run to standard output, for a spreadsheet or another tool."""
    from kernelmatch.runs.rows import write_csv
    from kernelmatch.runs.runfile import load

    require_among("format", [form], ["csv", "pytest-benchmark"])
    write_csv([load(run_file)], sys.stdout)
