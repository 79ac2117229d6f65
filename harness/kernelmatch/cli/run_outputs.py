"""These helpers handle the run files and the report, for a local run and a cluster's alike."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from kernelmatch.core.errors import KernelmatchError
from kernelmatch.results.file_names import reserve_run_path

if TYPE_CHECKING:
    from kernelmatch.results.records import RunRecord


def run_path(out: Path | None) -> AbstractContextManager[Path]:
    """Yield the path from --out, or else reserve a new name in results/."""
    return nullcontext(out) if out else reserve_run_path(Path("results"))


def report_folder_of(out: Path) -> Path:
    return out.with_name(f"{out.stem}-report")


@contextmanager
def mention_partial_results(path: Path | None, can_resume: bool = False) -> Iterator[None]:
    """If the block is cut short after it saved some cases at `path`, say where they are."""
    before = _modification_times(path)
    try:
        yield
    except (KeyboardInterrupt, KernelmatchError):
        if _modification_times(path) != before:
            print(f"The finished cases are in {path}", file=sys.stderr)
            if can_resume:
                print(f"To resume, repeat the command with --out {path}", file=sys.stderr)
        raise


def write_report_if_anything_ran(runs: Sequence[RunRecord], folder: Path) -> None:
    if any(case.status != "unavailable" for run in runs for case in run.cases):
        from kernelmatch.reports.build import write_report

        print(f"Report and charts: {write_report(runs, folder)}")


def _modification_times(path: Path | None) -> dict[Path, int]:
    """Return when a run file was last written, or each run file if `path` is a cluster's folder."""
    times = {}
    if path:
        with suppress(OSError):
            for file in path.glob("*.json") if path.is_dir() else [path]:
                with suppress(FileNotFoundError):
                    times[file] = file.stat().st_mtime_ns
    return times
