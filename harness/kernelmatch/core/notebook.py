"""Progress and figures in a notebook. Anywhere else, nothing here shows anything."""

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
    def __init__(self, handle: Any) -> None:
        self._handle, self._amount = handle, ""

    def start_phase(self, phase: str) -> None:
        text = one_line(phase)
        html = f"<progress{self._amount}></progress> {escape(text)}"
        self._handle.update({"text/plain": text, "text/html": html}, raw=True)

    def finish_case(self, done: int, total: int, outcome: str) -> None:
        self._amount = f' value="{done}" max="{total}"'
        self.start_phase(outcome)


@contextmanager
def notebook_progress() -> Iterator[Progress]:
    """One line in the cell's output, which goes when the work ends."""
    ipython = sys.modules.get("IPython")
    if getattr(ipython and ipython.get_ipython(), "kernel", None) is None:
        yield Progress()
        return
    nothing = {"text/plain": "", "text/html": ""}
    handle = sys.modules["IPython.display"].display(nothing, raw=True, display_id=True)
    try:
        yield _CellProgress(handle)
    finally:
        handle.update(nothing, raw=True)


def add_png_repr(figure: Any) -> None:
    """A notebook draws a figure by itself only once pyplot has been used."""

    def png() -> bytes:
        figure.savefig(stream := io.BytesIO(), format="png")
        return stream.getvalue()

    figure._repr_png_ = png
