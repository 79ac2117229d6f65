"""Gathers the commands into one Typer application."""

from __future__ import annotations

from typing import Annotated

import typer

from kernelmatch.cli import (
    apply,
    compare,
    doctor,
    export,
    gate,
    listing,
    new,
    port,
    profile,
    report,
    run,
)
from kernelmatch.core import __version__

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
app.command()(run.run)
app.command()(run.verify)
app.command()(run.tune)
app.command()(profile.profile)
app.command()(port.port)
app.command()(gate.gate)
app.command()(compare.compare)
app.command()(report.report)
app.command()(export.export)
app.command()(apply.apply)
app.command("list")(listing.list_operations)
app.command()(doctor.doctor)
app.command()(new.new)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"kernelmatch {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """Should this array operation go on a GPU, through which library, and from what size?

    The exit status is 0 for success, 1 if a case was wrong, failed or regressed, and 2 if the usage
    or the input was bad or nothing could run.
    """
