"""The consoles, and progress on them."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import rich.progress
from rich.console import Console

from kernelmatch.base.progress import Progress
from kernelmatch.runs.records import Case

_PIPED_WIDTH = 100


def console(stderr: bool = False) -> Console:
    """Users' text must never be read as markup, so there is none."""
    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else _PIPED_WIDTH
    return Console(stderr=stderr, width=width, markup=False, highlight=False, emoji=False)


class _Lines(Progress):
    def __init__(self) -> None:
        self._total = self._done = 0

    def begin(self, cases: int) -> None:
        self._total = cases

    def announce(self, phase: str) -> None:
        print(phase, file=sys.stderr, flush=True)

    def finish(self, case: Case) -> None:
        self._done += 1
        place = f"[{self._done}/{self._total}]"
        self.announce(f"{place} {case.full_name} {case.dataset} {case.size}: {case.status}")


class _Bar(Progress):
    def __init__(self, bar: rich.progress.Progress) -> None:
        self._bar, self._task = bar, bar.add_task("planning", total=None)

    def begin(self, cases: int) -> None:
        self._bar.update(self._task, total=cases, refresh=True)

    def announce(self, phase: str) -> None:
        self._bar.update(self._task, description=phase, refresh=True)

    def start(self, label: str) -> None:
        self.announce(label)

    def finish(self, case: Case) -> None:
        self._bar.advance(self._task)


@contextmanager
def showing_progress() -> Iterator[Progress]:
    """A bar on a terminal and plain lines elsewhere, on standard error."""
    if not sys.stderr.isatty():
        yield _Lines()
        return
    # It is drawn between cases only: a thread that redraws it would disturb the timing.
    with rich.progress.Progress(
        rich.progress.BarColumn(24),
        rich.progress.MofNCompleteColumn(),
        rich.progress.TimeElapsedColumn(),
        rich.progress.TextColumn("{task.description}", markup=False),
        console=console(stderr=True),
        transient=True,
        auto_refresh=False,
    ) as bar:
        yield _Bar(bar)
