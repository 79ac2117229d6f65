"""`kernelmatch run`, `tune` and `verify` check the implementations, and the first two time them."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kernelmatch.cli import options
from kernelmatch.cli.exit_status import raise_exit_status
from kernelmatch.cli.run_outputs import (
    mention_partial_results,
    report_folder_of,
    run_path,
    write_report_if_anything_ran,
)
from kernelmatch.core.selection import DEFAULT_TIMEOUT, Command, Selection

if TYPE_CHECKING:
    from kernelmatch.results.records import RunRecord

NoReport = Annotated[bool, typer.Option("--no-report", help="Do not write the HTML report.")]


def run(
    operations: options.Operations = None,
    backend: options.Backends = None,
    implementation: options.Implementations = None,
    plugin: options.Plugins = None,
    inputs: options.Inputs = None,
    examples: options.Examples = None,
    rival: options.Rivals = None,
    size: options.Sizes = None,
    preset: options.Preset = "quick",
    dataset: options.Datasets = None,
    param: options.Parameters = None,
    vary: options.Varied = None,
    device: options.Device = None,
    timeout: options.Timeout = DEFAULT_TIMEOUT,
    nodata: options.Nodata = None,
    rtol: options.Rtol = None,
    atol: options.Atol = None,
    scope: options.Scopes = None,
    from_run: options.FromRun = None,
    threads: options.Threads = None,
    scheduler: options.Scheduler = None,
    out: options.RunOut = None,
    no_report: NoReport = False,
    verbose: options.Verbose = False,
) -> None:
    """Verify every implementation, time those that are right, and print a verdict."""
    _measure(options.build_selection(locals()), "run", scheduler, out, no_report, verbose)


def tune(
    operations: options.Operations = None,
    backend: options.Backends = None,
    implementation: options.Implementations = None,
    plugin: options.Plugins = None,
    inputs: options.Inputs = None,
    examples: options.Examples = None,
    rival: options.Rivals = None,
    size: options.Sizes = None,
    preset: options.Preset = "quick",
    dataset: options.Datasets = None,
    param: options.Parameters = None,
    vary: options.Varied = None,
    device: options.Device = None,
    timeout: options.Timeout = DEFAULT_TIMEOUT,
    nodata: options.Nodata = None,
    rtol: options.Rtol = None,
    atol: options.Atol = None,
    scope: options.Scopes = None,
    threads: options.Threads = None,
    budget: Annotated[
        float | None,
        typer.Option(
            "--budget",
            metavar="SECONDS",
            help="The time to spend on trying configurations. Default: try them all.",
        ),
    ] = None,
    scheduler: options.Scheduler = None,
    out: options.RunOut = None,
    no_report: NoReport = False,
    verbose: options.Verbose = False,
) -> None:
    """Find the best configuration of each implementation, then run them as `run` does."""
    _measure(options.build_selection(locals()), "tune", scheduler, out, no_report, verbose)


def verify(
    operations: options.Operations = None,
    backend: options.Backends = None,
    implementation: options.Implementations = None,
    plugin: options.Plugins = None,
    inputs: options.Inputs = None,
    examples: options.Examples = None,
    rival: options.Rivals = None,
    size: options.Sizes = None,
    preset: options.Preset = "quick",
    dataset: options.Datasets = None,
    param: options.Parameters = None,
    vary: options.Varied = None,
    device: options.Device = None,
    timeout: options.Timeout = DEFAULT_TIMEOUT,
    nodata: options.Nodata = None,
    rtol: options.Rtol = None,
    atol: options.Atol = None,
    from_run: options.FromRun = None,
    scheduler: options.Scheduler = None,
    out: options.RunOut = None,
) -> None:
    """Check every implementation against the reference, and time nothing."""
    selection = options.build_selection(locals())
    if scheduler is not None:
        from kernelmatch.cli.cluster import verify_on_cluster

        verify_on_cluster(selection, scheduler, out)
    else:
        raise_exit_status(_execute_and_print(selection, "verify", out), selection)


def _measure(
    selection: Selection,
    command: Command,
    scheduler: str | None,
    out: Path | None,
    no_report: bool,
    verbose: bool,
) -> None:
    if scheduler is not None:
        from kernelmatch.cli.cluster import run_on_cluster

        run_on_cluster(command, selection, scheduler, out, no_report, verbose)
        return
    with run_path(out) as path:
        record = _execute_and_print(selection, command, path, verbose)
    if not no_report:
        folder = report_folder_of(out) if out else Path("reports", path.stem)
        write_report_if_anything_ran([record], folder)
    raise_exit_status(record, selection)


def _execute_and_print(
    selection: Selection, command: Command, path: Path | None, verbose: bool = False
) -> RunRecord:
    from kernelmatch.cli.display import console
    from kernelmatch.core.progress_display import progress_display
    from kernelmatch.measuring.runner import execute_run
    from kernelmatch.measuring.tuning import tuner
    from kernelmatch.reports.terminal import print_run

    with mention_partial_results(path, command == "tune"), progress_display() as progress:
        if command == "tune":
            record = tuner.tune(selection, path, progress)
        else:
            record = execute_run(selection, command, path, progress)
    print_run(record, console(), verbose)
    if path:
        print(f"Run file: {path}")
    return record
