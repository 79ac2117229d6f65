"""What `--scheduler` prints and writes, for each command that takes it."""

from __future__ import annotations

import logging
import sys
from contextlib import nullcontext
from pathlib import Path

import typer

from kernelmatch.cli.display import console, showing_progress
from kernelmatch.cli.status import exit_for
from kernelmatch.cluster.job_bundle import Command
from kernelmatch.cluster.outcome import Outcome
from kernelmatch.cluster.spreading import spread
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.selection import Selection
from kernelmatch.core.text import listed, printable
from kernelmatch.reports.folder import check_folder
from kernelmatch.reports.terminal import print_run
from kernelmatch.results.file_names import fresh_path


def run_on_cluster(
    command: Command,
    selection: Selection,
    scheduler: str,
    out: Path | None,
    no_report: bool,
    verbose: bool,
) -> None:
    with nullcontext(out) if out else fresh_path(Path("results")) as path:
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
) -> Outcome:
    # Dask's client logs a traceback for each broken connection, which we report in a line.
    logging.getLogger("distributed.client").addFilter(lambda record: False)
    before = _stamps(folder)
    try:
        with showing_progress() as progress:
            outcome = spread(command, selection, scheduler, folder, progress)
    except (KeyboardInterrupt, KernelmatchError):
        if _stamps(folder) != before:
            print(f"The finished cases are in {folder}", file=sys.stderr)
        raise
    for name, run in outcome.runs.items():
        print(f"\nWorker {name}")
        print_run(run, console(), verbose)
    print()
    if outcome.idle:
        print(f"No case ran on {listed(outcome.idle, len(outcome.idle))}.")
    if folder:
        paths = [folder / f"{name}.json" for name in outcome.runs]
        print(f"Run files: {' '.join(map(str, paths))}")
        if older := sorted(each.name for each in before if each not in paths):
            print(printable(f"Already in {folder}, and no part of this run: {listed(older)}"))
    return outcome


def _stamps(folder: Path | None) -> dict[Path, int]:
    files = folder.glob("*.json") if folder else ()
    return {each: each.lstat().st_mtime_ns for each in files}


def _exit_for(outcome: Outcome, selection: Selection) -> None:
    if any(run.has_faults for run in outcome.runs.values()):
        raise typer.Exit(1)
    if outcome.missing:
        raise KernelmatchError("\n  ".join(["these are missing:", *outcome.missing]))
    for device, run in outcome.by_kind:
        try:
            exit_for(run, selection)
        except KernelmatchError as error:
            raise KernelmatchError(f"on {device}, {error}") from None
