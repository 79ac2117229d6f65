"""`kernelmatch apply`."""

from pathlib import Path
from typing import Annotated

import typer

from kernelmatch.cli import options


def apply(
    operation: Annotated[str, typer.Argument(metavar="OP", help="The operation to run.")],
    out: Annotated[
        str,
        typer.Option(
            metavar="FILE",
            help="A .fits, .tif, .png, .npy or .csv file, or a folder (ending in /) for a result "
            "from each input.",
        ),
    ],
    following: Annotated[list[str] | None, typer.Argument(metavar="FILE", hidden=True)] = None,
    inputs: Annotated[
        list[str] | None,
        typer.Option("--input", metavar="FILE...", help="Files, folders or patterns, in order."),
    ] = None,
    param: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=VALUE", help="A parameter, or an input by name: bias=master.fits."
        ),
    ] = None,
    backend: Annotated[str | None, typer.Option(metavar="NAME", help="The backend.")] = None,
    implementation: Annotated[
        str | None, typer.Option(metavar="NAME", help="A bare or a full name.")
    ] = None,
    from_run: Annotated[
        Path | None,
        typer.Option("--from", metavar="RUN.json", help="Use this run's fastest with transfer."),
    ] = None,
    plugin: options.Plugins = None,
    device: options.Device = None,
    nodata: options.Nodata = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace results that exist, but never an input.")
    ] = False,
) -> None:
    """Run an operation on your files, and write its result."""
    from kernelmatch.applying.batch import Request, apply_files
    from kernelmatch.applying.choice import Wish
    from kernelmatch.applying.stage import ImplementationError
    from kernelmatch.base.text import printable
    from kernelmatch.cli.display import showing_progress
    from kernelmatch.model.settings import parse_settings
    from kernelmatch.model.sources import Sources
    from kernelmatch.plugins.catalog import load_catalog
    from kernelmatch.runs.runfile import load

    files, pairs = options.with_trailing(following or [], inputs or [], param or [])
    request = Request(
        operation,
        files,
        out,
        parse_settings(pairs),
        Wish(backend, implementation, device, load(from_run) if from_run else None),
        overwrite,
        also_read=[from_run] if from_run else [],
        nodata=nodata,
    )
    catalog = load_catalog(Sources(tuple(plugin or ())))
    try:
        with showing_progress() as progress:
            apply_files(catalog, request, progress)
    except ImplementationError as error:
        typer.echo(printable(f"Error: {error}"), err=True)
        raise typer.Exit(1) from None
