"""Helpers that show progress, text and figures in a Jupyter notebook."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from html import escape
from pathlib import Path
from typing import Any
from urllib.parse import quote

from kernelmatch.core.progress import Progress
from kernelmatch.core.text import one_line, printable

_MAX_RESULTS_SHOWN = 20


class DisplayText(str):
    """Text that a prompt or a cell shows as lines, not as a quoted string."""

    def __repr__(self) -> str:
        return str(self)


class LinkedPath(type(Path())):  # type: ignore[misc]
    """A path that a notebook shows as a link."""

    def _repr_html_(self) -> str:
        # Jupyter serves files by their place beside the notebook, and a browser follows no file://.
        address = quote(os.fsencode(os.path.relpath(self)))
        return f'<a href="./{address}" target="_blank">{escape(printable(str(self)))}</a>'


class _CellProgress(Progress):
    """Shows a progress bar in a cell's output, through an IPython display handle."""

    def __init__(self, handle: Any) -> None:
        self._handle = handle
        self._bar_attributes = ""
        self._phase = ""
        self._results: list[str] = []

    def start_phase(self, phase: str) -> None:
        self._phase = one_line(phase)
        results = self._results[-_MAX_RESULTS_SHOWN:]
        bar = f"<progress{self._bar_attributes}></progress> {escape(self._phase)}"
        text, html = "\n".join([*results, self._phase]), "<br>".join([*map(escape, results), bar])
        self._handle.update({"text/plain": text, "text/html": html}, raw=True)

    def finish_case(self, done: int, total: int, outcome: str) -> None:
        self._bar_attributes = f' value="{done}" max="{total}"'
        self.start_phase(outcome)

    def show_result(self, done: int, total: int, result: str) -> None:
        self._results.append(one_line(result))
        self.finish_case(done, total, self._phase)


@contextmanager
def interactive_progress() -> Iterator[Progress]:
    """Show progress in a notebook's cell or on a terminal. A log or a pipe gets nothing."""
    ipython = sys.modules.get("IPython")
    shell = ipython.get_ipython() if ipython else None
    if getattr(shell, "kernel", None) is None:
        with _terminal_progress() as progress:
            yield progress
        return
    blank = {"text/plain": "", "text/html": ""}
    handle = sys.modules["IPython.display"].display(blank, raw=True, display_id=True)
    try:
        yield _CellProgress(handle)
    finally:
        handle.update(blank, raw=True)


def _terminal_progress() -> AbstractContextManager[Progress]:
    if not (sys.stderr and sys.stderr.isatty()):
        return nullcontext(Progress())
    from kernelmatch.core.progress_display import progress_display  # It is slow to import.

    return progress_display()


def add_png_repr(figure: Any) -> None:
    """Make a notebook draw the figure, which it otherwise does only once pyplot has been used."""

    def png() -> bytes:
        stream = io.BytesIO()
        figure.savefig(stream, format="png")
        return stream.getvalue()

    figure._repr_png_ = png
