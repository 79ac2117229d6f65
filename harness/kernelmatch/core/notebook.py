"""Helpers that show progress, text and figures in a Jupyter notebook."""

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from html import escape
from typing import Any

from kernelmatch.core.progress import Progress
from kernelmatch.core.text import one_line


class DisplayText(str):
    """Text that a prompt or a cell shows as lines, not as a quoted string."""

    def __repr__(self) -> str:
        return str(self)


class _CellProgress(Progress):
    """Shows a progress bar in a cell's output, through an IPython display handle."""

    def __init__(self, handle: Any) -> None:
        self._handle = handle
        self._bar_attributes = ""

    def start_phase(self, phase: str) -> None:
        text = one_line(phase)
        html = f"<progress{self._bar_attributes}></progress> {escape(text)}"
        self._handle.update({"text/plain": text, "text/html": html}, raw=True)

    def finish_case(self, done: int, total: int, outcome: str) -> None:
        self._bar_attributes = f' value="{done}" max="{total}"'
        self.start_phase(outcome)


@contextmanager
def notebook_progress() -> Iterator[Progress]:
    """Show a progress bar while the block runs. Outside a notebook, nothing is shown."""
    ipython = sys.modules.get("IPython")
    shell = ipython.get_ipython() if ipython else None
    if getattr(shell, "kernel", None) is None:
        yield Progress()
        return
    blank = {"text/plain": "", "text/html": ""}
    handle = sys.modules["IPython.display"].display(blank, raw=True, display_id=True)
    try:
        yield _CellProgress(handle)
    finally:
        handle.update(blank, raw=True)


def add_png_repr(figure: Any) -> None:
    """Make a notebook draw the figure, which it otherwise does only once pyplot has been used."""

    def png() -> bytes:
        stream = io.BytesIO()
        figure.savefig(stream, format="png")
        return stream.getvalue()

    figure._repr_png_ = png
