"""Prints paragraphs and tables that fit the terminal."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping, Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from kernelmatch.core.text import one_line, printable
from kernelmatch.reports.tables import Column
from kernelmatch.reports.wording import WIDTH, shorten

INDENT = "  "
_COLUMN_GAP = "  "
_MAX_CELL_LENGTH = 36
_MIN_WIDTH = 40
_HEADING_LINES = 2


class TerminalPrinter:
    """This prints text literally: no markup, no control codes, and nothing it cannot encode."""

    def __init__(self, console: Console) -> None:
        self._console = console
        # A pipe has no width of its own, and rich would guess 80.
        self._width = max(_MIN_WIDTH, min(WIDTH, console.width)) if console.is_terminal else WIDTH
        self.printed_columns: list[Column] = []
        """Every column that fitted so far, so that a legend can explain just those."""

    def line(self, text: str = "", style: str = "") -> None:
        """Print text as it is, however long."""
        self._print(Text(self._sanitise(text), style))

    def paragraph(self, text: str, style: str = "", prefix: str = "") -> None:
        """Print wrapped text after a prefix, with later lines indented as far as the first."""
        lines = textwrap.wrap(
            self._sanitise(one_line(text)),
            self._width - len(prefix),
            break_on_hyphens=False,
            break_long_words=False,
        )
        for line in lines:
            self._print(Text.assemble((prefix, "dim"), (line, style)))
            prefix = " " * len(prefix)

    def table(self, columns: Sequence[Column], titles: Mapping[int, str] | None = None) -> int:
        """Print as many columns as fit, and return how many that was.

        `titles` maps a row's index to a title that goes above that row.
        """
        lines = [Text() for _ in range(_HEADING_LINES + len(columns[0].cells))]
        column_count = 0
        for column in columns:
            cells = self._padded_cells(column)
            width = lines[0].cell_len + len(_COLUMN_GAP) + cell_len(cells[0][0])
            if column_count and width > self._width:
                break
            column_count += 1
            for line, (text, style) in zip(lines, cells, strict=True):
                line.append(_COLUMN_GAP)
                line.append(text, style)
        self.printed_columns += columns[:column_count]

        for row, line in enumerate(lines, start=-_HEADING_LINES):
            if titles and row in titles:
                self.paragraph(titles[row], "cyan")
            line.rstrip()
            if line.plain:
                self._print(line)
        return column_count

    def _padded_cells(self, column: Column) -> list[tuple[str, str]]:
        """Return the text and the style of each of the column's lines, all equally wide."""
        heading_top, _, heading_bottom = column.heading.rpartition(" ")
        texts = [heading_top, heading_bottom, *(cell.marked_text for cell in column.cells)]
        texts = [shorten(self._sanitise(one_line(text)), _MAX_CELL_LENGTH) for text in texts]
        styles = ["dim", "dim", *("bold green" if cell.is_best else "" for cell in column.cells)]
        width = max(map(cell_len, texts))
        cells = []
        for text, style in zip(texts, styles, strict=True):
            padding = " " * (width - cell_len(text))
            cells.append((padding + text if column.is_numeric else text + padding, style))
        return cells

    def _sanitise(self, text: str) -> str:
        encoding = self._console.encoding
        if not encoding.startswith("utf"):
            text = text.replace("µ", "u")
        return printable(text).encode(encoding, "backslashreplace").decode(encoding)

    def _print(self, text: Text) -> None:
        self._console.print(text, soft_wrap=True)
