"""Writes results as CSV."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from kernelmatch.core.arrays import Array
from kernelmatch.core.text import csv_cell
from kernelmatch.formats.writable_result import WritableResult


def write_csv_table(result: WritableResult, path: Path) -> None:
    """Write an image as a table of numbers, or a short result as one row with column names."""
    with _csv_writer(path) as writer:
        if result.array.ndim < 2:
            writer.writerow(_column_names(result))
        writer.writerows(map(_format_values, np.atleast_2d(result.array)))


def write_csv_rows(
    results: Iterable[tuple[int, WritableResult]], labels: Sequence[str], path: Path
) -> None:
    """Write a row for each (frame, result). `labels` picks leading columns: "file" and "frame"."""
    with _csv_writer(path) as writer:
        for row_index, (frame, result) in enumerate(results):
            if row_index == 0:
                writer.writerow([*labels, *_column_names(result)])
            origin = {"file": csv_cell(result.source.name), "frame": frame}
            values = _format_values(result.array.ravel())
            writer.writerow([*(origin[label] for label in labels), *values])


@contextmanager
def _csv_writer(path: Path) -> Iterator[Any]:
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as stream:
        yield csv.writer(stream, lineterminator="\n")


def _column_names(result: WritableResult) -> list[object]:
    names, count = result.operation.columns, result.array.size
    if len(names) != count:
        names = ("value",) if count == 1 else tuple(f"value_{index}" for index in range(count))
    return [csv_cell(name) for name in names]


def _format_values(row: Array) -> list[str]:
    # NumPy prints the fewest digits that give each value back exactly.
    return [str(value) for value in row]
