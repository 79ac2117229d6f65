"""`kernelmatch apply`."""

from pathlib import Path
from typing import Annotated

import typer

from kernelmatch.cli import options


def apply(
    context: typer.Context,
    operation: Annotated[
        str, typer.Argument(metavar="OP", help="An operation, or a NumPy function as FILE.py:NAME.")
    ],
    out: Annotated[
        str,
        typer.Option(
            metavar="FILE",
            help="A .fits, .tif, .png, .npy, .npz or .csv file, or a folder (ending in /) for "
            "each result of each input.",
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
        typer.Option(
            "--from", metavar="RUN.json", help="Use this run's fastest with transfer, as tuned."
        ),
    ] = None,
    plugin: options.Plugins = None,
    device: options.Device = None,
    nodata: options.Nodata = None,
    rtol: options.Rtol = None,
    atol: options.Atol = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace results that exist, but never an input.")
    ] = False,
) -> None:
    """Run an operation on your files, and write its result."""
    from kernelmatch.cli.apply_worker import ApplyArguments, apply_here, apply_in_worker
    from kernelmatch.cli.display import progress_display
    from kernelmatch.core.parameter_values import parse_settings
    from kernelmatch.core.text import printable

    files, pairs = options.assign_trailing_words(following or [], inputs or [], param or [])
    run = None
    if from_run:
        from kernelmatch.results.tuned_configurations import load_earlier_run

        run = load_earlier_run(from_run)
    order = ApplyArguments(
        operation=operation,
        inputs=files,
        out=out,
        settings=parse_settings(pairs),
        backend=backend,
        implementation=implementation,
        device=device,
        from_run=from_run,
        run=run,
        plugins=tuple(plugin or ()),
        overwrite=overwrite,
        nodata=nodata,
        rtol=rtol,
        atol=atol,
    )
    carry_out = apply_in_worker if context.obj is options.OWN_PROCESS else apply_here
    with progress_display() as progress:
        fault = carry_out(progress, order)
    if fault:
        typer.echo(printable(f"Error: {fault}"), err=True)
        raise typer.Exit(1)
