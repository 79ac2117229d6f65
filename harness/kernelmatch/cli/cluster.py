"""Does the work of `run`, `tune` and `verify` when they are given --scheduler."""

from __future__ import annotations

import logging
from pathlib import Path

import typer

from kernelmatch.cli.display import console
from kernelmatch.cli.exit_status import raise_exit_status
from kernelmatch.cli.run_outputs import (
    mention_partial_results,
    run_path,
    write_report_if_anything_ran,
)
from kernelmatch.cluster.entry_point import execute_on_cluster
from kernelmatch.cluster.result import ClusterResult
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.progress_display import progress_display
from kernelmatch.core.selection import Command, Selection
from kernelmatch.core.text import join_names, printable
from kernelmatch.reports.output_folder import check_folder
from kernelmatch.reports.terminal import print_run


def run_on_cluster(
    command: Command,
    selection: Selection,
    scheduler: str,
    out: Path | None,
    no_report: bool,
    verbose: bool,
) -> None:
    """Run or tune on the cluster, and save each Dask worker's run file in one folder."""
    with run_path(out) as path:
        folder = out or path.with_suffix("")
        report_folder = out / "report" if out else Path("reports", folder.name)
        if not no_report:
            check_folder(report_folder)
        result = _execute_and_print(command, selection, scheduler, folder, verbose)
    if not no_report:
        write_report_if_anything_ran(list(result.runs.values()), report_folder)
    _raise_exit_status(result, selection)


def verify_on_cluster(selection: Selection, scheduler: str, out: Path | None) -> None:
    _raise_exit_status(_execute_and_print("verify", selection, scheduler, out), selection)


def _execute_and_print(
    command: Command,
    selection: Selection,
    scheduler: str,
    folder: Path | None,
    verbose: bool = False,
) -> ClusterResult:
    # Dask's client logs a traceback for each broken connection, which we report in one line.
    logging.getLogger("distributed.client").addFilter(lambda record: False)
    earlier_files = list(folder.glob("*.json")) if folder else []
    with mention_partial_results(folder), progress_display() as progress:
        result = execute_on_cluster(command, selection, scheduler, folder, progress)
    for name, run in result.runs.items():
        print(f"\nWorker {name}")
        print_run(run, console(), verbose)
    print()
    if idle := result.idle_workers:
        print(f"No case ran on {join_names(idle, len(idle))}.")
    if folder:
        paths = [folder / f"{name}.json" for name in result.runs]
        print(f"Run files: {' '.join(map(str, paths))}")
        if others := sorted(path.name for path in earlier_files if path not in paths):
            print(printable(f"Already in {folder}, and no part of this run: {join_names(others)}"))
    return result


def _raise_exit_status(result: ClusterResult, selection: Selection) -> None:
    if any(run.has_faults for run in result.runs.values()):
        raise typer.Exit(1)
    if result.missing:
        raise KernelmatchError("\n  ".join(["these are missing:", *result.missing]))
    for device, run in result.runs_by_device:
        try:
            raise_exit_status(run, selection)
        except KernelmatchError as error:
            raise KernelmatchError(f"on {device}, {error}") from None
