"""`kernelmatch gate` fails if new code is slower than the old, or wrong."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from kernelmatch.cli import options
from kernelmatch.cli.compare import (
    JsonOut,
    MarkdownOut,
    Threshold,
    check_output_paths,
    report_comparison,
)
from kernelmatch.core.selection import DEFAULT_TIMEOUT

Base = Annotated[
    str,
    typer.Option(
        "--base",
        metavar="GITREF|PATH",
        help="The old code: a commit of this repository, or a plug-in file or folder.",
    ),
]
Unchanged = Annotated[
    list[str] | None,
    typer.Option(
        "--unchanged",
        metavar="MODULE",
        help="A module or data file that the old and the new code may share, such as a compiled "
        "module. Repeatable.",
        show_default=False,
    ),
]


def gate(
    base: Base,
    operations: options.Operations = None,
    threshold: Threshold = None,
    unchanged: Unchanged = None,
    markdown: MarkdownOut = None,
    json: JsonOut = None,
    scope: options.Scopes = None,
    backend: options.Backends = None,
    implementation: options.Implementations = None,
    plugin: options.Plugins = None,
    inputs: options.Inputs = None,
    examples: options.Examples = None,
    rival: options.Rivals = None,
    size: options.Sizes = None,
    dataset: options.Datasets = None,
    param: options.Parameters = None,
    vary: options.Varied = None,
    preset: options.Preset = "quick",
    device: options.Device = None,
    timeout: options.Timeout = DEFAULT_TIMEOUT,
    nodata: options.Nodata = None,
    threads: options.Threads = None,
    rtol: options.Rtol = None,
    atol: options.Atol = None,
) -> None:
    """Run old and new code in turns, and fail if the new is slower or wrong.

    Without --scope, it times kernel and resident.
    """
    from kernelmatch.core.progress_display import progress_display
    from kernelmatch.regression.gate import run_gate
    from kernelmatch.regression.thresholds import find_thresholds

    selection = options.build_selection(locals())
    thresholds = find_thresholds(threshold, Path.cwd())
    read_paths = [Path(name) for name in (base, *(plugin or ()), *(inputs or ()))]
    check_output_paths(markdown, json, *read_paths)
    with progress_display() as progress:
        comparison = run_gate(selection, base, thresholds, progress, unchanged or ())
    report_comparison(comparison, markdown, json)
