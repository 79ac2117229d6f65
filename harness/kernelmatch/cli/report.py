"""`kernelmatch report`."""

from pathlib import Path
from typing import Annotated

import typer

from kernelmatch.cli import options


def report(
    runs: Annotated[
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

    loaded = [load(path) for path in runs]
    index = write_report(loaded, out)
    print_verdicts(loaded, console(), verbose)
    typer.echo(printable(f"Report: {index}"))
