"""`kernelmatch port` writes a function's port as a module that needs no kernelmatch."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Annotated

import typer

from kernelmatch.cli import options
from kernelmatch.core.libraries import PORTED_BACKENDS
from kernelmatch.core.selection import DEFAULT_TIMEOUT
from kernelmatch.core.text import printable


def port(
    operations: Annotated[
        list[str], typer.Argument(metavar="FILE.py:NAME", help="Your NumPy function.")
    ],
    out: Annotated[Path, typer.Option("--out", metavar="FILE.py", help="The module to write.")],
    backend: Annotated[
        list[str] | None,
        typer.Option("--backend", metavar="NAME", help=f"One of {', '.join(PORTED_BACKENDS)}."),
    ] = None,
    run_file: Annotated[
        Path | None,
        typer.Option(
            "--from",
            metavar="RUN.json",
            help="Take the winner, as tuned, and the examples of a run.",
        ),
    ] = None,
    inputs: options.Inputs = None,
    examples: options.Examples = None,
    size: Annotated[
        list[str] | None,
        typer.Option("--size", metavar="HxW", help="A size to verify it at. Repeatable."),
    ] = None,
    param: options.Parameters = None,
    vary: Annotated[
        list[str] | None,
        typer.Option(
            "--vary",
            metavar="NAME=A,B",
            help="Make one module serve each value, as dtype=float32,float64. Repeatable.",
        ),
    ] = None,
    device: options.Device = None,
    timeout: options.Timeout = DEFAULT_TIMEOUT,
    rtol: options.Rtol = None,
    atol: options.Atol = None,
    test: Annotated[
        bool, typer.Option("--test", help="Write a pytest file that compares it with the original.")
    ] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace existing files.")] = False,
) -> None:
    """Write a verified replacement for a function, which needs only NumPy and one library."""
    selection = options.build_selection({"preset": "quick", "nodata": None, **locals()})

    from kernelmatch.core.progress_display import progress_display
    from kernelmatch.results.tuned_configurations import load_earlier_run
    from kernelmatch.standalone.porting import PortRequest, execute_port

    run = load_earlier_run(run_file) if run_file else None
    request = PortRequest(selection, run, out, overwrite, test)
    with tempfile.TemporaryDirectory(prefix="kernelmatch-") as folder, progress_display() as shown:
        outcome = execute_port(request, Path(folder), shown)
    name, (_, *others) = selection.functions[0].name, outcome.written
    lines = [f"Wrote {out}: {name} in {outcome.backend}, verified on {outcome.module.device}."]
    lines += [f"Wrote {path}." for path in others]
    lines += [f"Note: {note}" for note in (*outcome.notes, *outcome.module.copy_notes)]
    for line in (*lines, "To use it:", f"  from {out.stem} import {name}"):
        print(printable(line))
