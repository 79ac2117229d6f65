"""Progress on standard error: a bar on a terminal, and a line now and then in a log."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager

import typer
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

SECONDS_BETWEEN_LINES = 5.0


class Display:
    def __init__(self) -> None:
        console = Console(stderr=True)
        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        self._bar = Progress(*columns, console=console, transient=True, redirect_stdout=False)
        self._task = self._bar.add_task("")
        self._last_line = time.monotonic()

    def say(self, text: str) -> None:
        self.stop()
        typer.echo(text)
        self._last_line = time.monotonic()

    def update(self, what: str, done: int, total: int) -> None:
        if self._bar.console.is_terminal:
            self._bar.update(self._task, description=what, completed=done, total=total)
            self._bar.start()
        elif time.monotonic() - self._last_line >= SECONDS_BETWEEN_LINES:
            typer.echo(f"{done} of {total} {what}", err=True)
            self._last_line = time.monotonic()

    def stop(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()


@contextmanager
def showing_progress() -> Iterator[Display]:
    display = Display()
    try:
        yield display
    finally:
        display.stop()
