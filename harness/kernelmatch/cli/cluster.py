"""What `--scheduler` prints and writes, for each command that takes it."""

from __future__ import annotations

import logging
import sys
from contextlib import nullcontext
from pathlib import Path

import typer

from kernelmatch.cli.display import console, progress_display
from kernelmatch.cli.exit_status import raise_exit_status
from kernelmatch.cluster.entry_point import execute_on_cluster
from kernelmatch.cluster.job_bundle import Command
from kernelmatch.cluster.result import ClusterResult
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.selection import Selection
from kernelmatch.core.text import join_names, printable
from kernelmatch.reports.output_folder import check_folder
from kernelmatch.reports.terminal import print_run
from kernelmatch.results.file_names import reserve_run_path


def run_on_cluster(
    command: Command,
    selection: Selection,
    scheduler: str,
    out: Path | None,
    no_report: bool,
    verbose: bool,
) -> None:
    with nullcontext(out) if out else reserve_run_path(Path("results")) as path:
        folder = out or path.with_suffix("")
        report = out / "report" if out else Path("reports", folder.name)
        if not no_report:
            check_folder(report)
        outcome = _spread_and_print(command, selection, scheduler, folder, verbose)
    runs = list(outcome.runs.values())
    if not no_report and any(case.status != "unavailable" for run in runs for case in run.cases):
        from kernelmatch.reports.build import write_report

        print(f"Report and charts: {write_report(runs, report)}")
    _exit_for(outcome, selection)


def verify_on_cluster(selection: Selection, scheduler: str, out: Path | None) -> None:
    _exit_for(_spread_and_print("verify", selection, scheduler, out), selection)


def _spread_and_print(
    command: Command,
    selection: Selection,
    scheduler: str,
    folder: Path | None,
    verbose: bool = False,
) -> ClusterResult:
    # Dask's client logs a traceback for each broken connection, which we report in a line.
    logging.getLogger("distributed.client").addFilter(lambda record: False)
    before = _stamps(folder)
    try:
        with progress_display() as progress:
            outcome = execute_on_cluster(command, selection, scheduler, folder, progress)
    except (KeyboardInterrupt, KernelmatchError):
        if _stamps(folder) != before:
            print(f"The finished cases are in {folder}", file=sys.stderr)
        raise
    for name, run in outcome.runs.items():
        print(f"\nWorker {name}")
        print_run(run, console(), verbose)
    print()
    if outcome.idle_workers:
        print(f"No case ran on {join_names(outcome.idle_workers, len(outcome.idle_workers))}.")
    if folder:
        paths = [folder / f"{name}.json" for name in outcome.runs]
        print(f"Run files: {' '.join(map(str, paths))}")
        if older := sorted(each.name for each in before if each not in paths):
            print(printable(f"Already in {folder}, and no part of this run: {join_names(older)}"))
    return outcome


def _stamps(folder: Path | None) -> dict[Path, int]:
    files = folder.glob("*.json") if folder else ()
    return {each: each.lstat().st_mtime_ns for each in files}


def _exit_for(outcome: ClusterResult, selection: Selection) -> None:
    if any(run.has_faults for run in outcome.runs.values()):
        raise typer.Exit(1)
    if outcome.missing:
        raise KernelmatchError("\n  ".join(["these are missing:", *outcome.missing]))
    for device, run in outcome.runs_by_device:
        try:
            raise_exit_status(run, selection)
        except KernelmatchError as error:
            raise KernelmatchError(f"on {device}, {error}") from None
