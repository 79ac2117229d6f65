"""`kernelmatch run`, `tune` and `verify`."""

from __future__ import annotations

import sys
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from kernelmatch.cli import options
from kernelmatch.cli.exit_status import raise_exit_status
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.selection import Selection
from kernelmatch.results.file_names import reserve_run_path

if TYPE_CHECKING:
    from kernelmatch.results.records import RunRecord

Command = Literal["run", "verify", "tune"]
NoReport = Annotated[bool, typer.Option("--no-report", help="Make no charts or page.")]


def run(
    operations: options.Operations = None,
    backend: options.Backends = None,
    implementation: options.Implementations = None,
    plugin: options.Plugins = None,
    inputs: options.Inputs = None,
    size: options.Sizes = None,
    preset: options.Preset = "quick",
    dataset: options.Datasets = None,
    param: options.Parameters = None,
    vary: options.Varied = None,
    device: options.Device = None,
    timeout: options.Timeout = options.DEFAULT_TIMEOUT,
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
    """Verify every implementation, time those that are right, and give the answer."""
    _measure(options.build_selection(locals()), "run", scheduler, out, no_report, verbose)


def tune(
    operations: options.Operations = None,
    backend: options.Backends = None,
    implementation: options.Implementations = None,
    plugin: options.Plugins = None,
    inputs: options.Inputs = None,
    size: options.Sizes = None,
    preset: options.Preset = "quick",
    dataset: options.Datasets = None,
    param: options.Parameters = None,
    vary: options.Varied = None,
    device: options.Device = None,
    timeout: options.Timeout = options.DEFAULT_TIMEOUT,
    nodata: options.Nodata = None,
    rtol: options.Rtol = None,
    atol: options.Atol = None,
    scope: options.Scopes = None,
    threads: options.Threads = None,
    budget: Annotated[
        float | None,
        typer.Option(
            "--budget", metavar="SECONDS", help="Try what fits in this time. Default: try all."
        ),
    ] = None,
    scheduler: options.Scheduler = None,
    out: options.RunOut = None,
    no_report: NoReport = False,
    verbose: options.Verbose = False,
) -> None:
    """Find the best configuration of each implementation, then run them as `run` does."""
    _measure(options.build_selection(locals()), "tune", scheduler, out, no_report, verbose)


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
    with nullcontext(out) if out else reserve_run_path(Path("results")) as path:
        result = _execute(selection, command, path, verbose)
    if not no_report and any(case.status != "unavailable" for case in result.cases):
        from kernelmatch.reports.build import write_report

        folder = out.with_name(f"{out.stem}-report") if out else Path("reports", path.stem)
        print(f"Report and charts: {write_report([result], folder)}")
    raise_exit_status(result, selection)


def verify(
    operations: options.Operations = None,
    backend: options.Backends = None,
    implementation: options.Implementations = None,
    plugin: options.Plugins = None,
    inputs: options.Inputs = None,
    size: options.Sizes = None,
    preset: options.Preset = "quick",
    dataset: options.Datasets = None,
    param: options.Parameters = None,
    vary: options.Varied = None,
    device: options.Device = None,
    timeout: options.Timeout = options.DEFAULT_TIMEOUT,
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
        raise_exit_status(_execute(selection, "verify", out), selection)


def _execute(
    selection: Selection, command: Command, path: Path | None, verbose: bool = False
) -> RunRecord:
    from kernelmatch.cli.display import console, progress_display
    from kernelmatch.measuring.runner import execute
    from kernelmatch.measuring.tuning.tuner import tune as search
    from kernelmatch.reports.terminal import print_run

    before = _stamp(path)
    try:
        with progress_display() as progress:
            if command == "tune":
                result = search(selection, path, progress)
            else:
                result = execute(selection, command, path, progress)
    except (KeyboardInterrupt, KernelmatchError):
        if _stamp(path) != before:
            print(f"The finished cases are in {path}", file=sys.stderr)
        raise
    print_run(result, console(), verbose)
    if path:
        print(f"Run file: {path}")
    return result


def _stamp(path: Path | None) -> int | None:
    with suppress(OSError):
        return path.stat().st_mtime_ns if path else None
    return None
