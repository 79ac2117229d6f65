"""Shows progress, as a bar on a terminal and as plain lines anywhere else."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

import rich.progress
from rich.console import Console

from kernelmatch.core.progress import Progress
from kernelmatch.core.text import printable

SECONDS_BETWEEN_LINES = 5.0
_SECONDS_BETWEEN_DRAWS = 0.1


class _ProgressLines(Progress):
    """This prints progress as lines on standard error, for a log or a pipe."""

    def __init__(self) -> None:
        self._last_shown_at = time.monotonic()

    def start_phase(self, phase: str) -> None:
        print(printable(phase), file=sys.stderr, flush=True)
        self._last_shown_at = time.monotonic()

    def count_items(self, done: int, total: int, what: str) -> None:
        if time.monotonic() - self._last_shown_at >= SECONDS_BETWEEN_LINES:
            self.start_phase(f"{done} of {total} {what}")

    def finish_case(self, done: int, total: int, outcome: str) -> None:
        self.start_phase(f"[{done}/{total}] {outcome}")

    def print_line(self, text: str) -> None:
        print(printable(text), flush=True)
        self._last_shown_at = time.monotonic()


class _ProgressBar(_ProgressLines):
    """This draws progress as a bar, which disappears when the work is done. Results stay."""

    def __init__(self, bar: rich.progress.Progress) -> None:
        super().__init__()
        self._bar, self._task = bar, bar.add_task("", total=None)

    def start_phase(self, phase: str) -> None:
        self._bar.start()
        self._bar.update(self._task, description=printable(phase), refresh=True)
        self._last_shown_at = time.monotonic()

    def count_items(self, done: int, total: int, what: str) -> None:
        if time.monotonic() - self._last_shown_at >= _SECONDS_BETWEEN_DRAWS:
            self.finish_case(done, total, what)

    def finish_case(self, done: int, total: int, outcome: str) -> None:
        self._bar.update(self._task, completed=done, total=total)
        self.start_phase(outcome)

    def show_result(self, done: int, total: int, result: str) -> None:
        self._bar.console.print(printable(result), soft_wrap=True)
        self._bar.update(self._task, completed=done, total=total, refresh=True)

    def print_line(self, text: str) -> None:
        self._bar.live.stop()
        super().print_line(text)


@contextmanager
def progress_display() -> Iterator[Progress]:
    """Yield the `Progress` that suits standard error."""
    # The bar is drawn only between steps, since a thread that redrew it would disturb the timing.
    bar = rich.progress.Progress(
        rich.progress.BarColumn(24),
        rich.progress.MofNCompleteColumn(),
        rich.progress.TimeElapsedColumn(),
        rich.progress.TextColumn("{task.description}", markup=False),
        console=Console(stderr=True, markup=False, highlight=False, emoji=False),
        transient=True,
        auto_refresh=False,
        redirect_stdout=False,
    )
    try:
        yield _ProgressBar(bar) if sys.stderr.isatty() else _ProgressLines()
    finally:
        bar.live.stop()
