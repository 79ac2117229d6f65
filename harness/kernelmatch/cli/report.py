"""`kernelmatch report`."""

from pathlib import Path
from typing import Annotated

import typer


def report(
    runs: Annotated[
        list[Path],
        typer.Argument(metavar="RUN.json...", help="Run files, from one machine or several."),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write the report in.")],
) -> None:
    """Make a report from run files: index.html, summary.md, results.csv and the charts."""
    from kernelmatch.base.text import printable
    from kernelmatch.reports.build import write_report
    from kernelmatch.runs.runfile import load

    index = write_report([load(path) for path in runs], out)
    typer.echo(printable(f"Report: {index}"))
