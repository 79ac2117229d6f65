"""`kernelmatch apply` computes results from the user's files."""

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
            help="A .fits, .tif, .png, .npy, .npz or .csv file. Or a folder, ending in /, which "
            "gets a file for each result of each input.",
        ),
    ],
    trailing: options.TrailingWords = None,
    inputs: Annotated[
        list[str] | None,
        typer.Option("--input", metavar="FILE...", help="Files, folders or patterns, in order."),
    ] = None,
    param: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=VALUE", help="A parameter, or an input by name, as bias=master.fits."
        ),
    ] = None,
    backend: Annotated[
        str | None, typer.Option(metavar="NAME", help="The library to run it in.")
    ] = None,
    implementation: Annotated[
        str | None, typer.Option(metavar="NAME", help="The code to run, as tuned or cupy/tuned.")
    ] = None,
    from_run: Annotated[
        Path | None,
        typer.Option(
            "--from",
            metavar="RUN.json",
            help="Use the implementation that was fastest with transfer in this run, in its tuned "
            "configuration.",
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
    from kernelmatch.cli.apply_worker import ApplyArguments, apply_in_process, apply_in_worker
    from kernelmatch.core.parameter_values import parse_settings
    from kernelmatch.core.progress_display import progress_display
    from kernelmatch.core.text import printable

    files, settings = options.assign_trailing_words(trailing or [], inputs or [], param or [])
    run = None
    if from_run:
        from kernelmatch.results.tuned_configurations import load_earlier_run

        run = load_earlier_run(from_run)
    arguments = ApplyArguments(
        operation=operation,
        inputs=files,
        out=out,
        settings=parse_settings(settings),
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
    execute = apply_in_worker if context.obj is options.OWN_PROCESS else apply_in_process
    with progress_display() as progress:
        failure = execute(progress, arguments)
    if failure:
        typer.echo(printable(f"Error: {failure}"), err=True)
        raise typer.Exit(1)
