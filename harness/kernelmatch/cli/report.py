"""`kernelmatch report` builds a report from run files."""

from pathlib import Path
from typing import Annotated

import typer

from kernelmatch.cli import options


def report(
    run_files: Annotated[
        list[Path],
        typer.Argument(metavar="RUN.json...", help="Run files, from one machine or several."),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write the report in.")],
    verbose: options.Verbose = False,
) -> None:
    """Make a report from run files: index.html, summary.md, results.csv and the charts."""
    from kernelmatch.cli.display import console
    from kernelmatch.core.text import printable
    from kernelmatch.reports.build import write_report
    from kernelmatch.reports.terminal import print_verdicts
    from kernelmatch.results.runfile import load

    runs = [load(path) for path in run_files]
    index = write_report(runs, out)
    print_verdicts(runs, console(), verbose)
    typer.echo(printable(f"Report: {index}"))
