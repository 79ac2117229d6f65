"""Checks of an ESRI ASCII grid's text. GDAL passes over what it does not understand."""

from __future__ import annotations

import glob
import math
import shutil
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path

from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.text import one_line

KEYWORDS = (
    *("ncols", "nrows", "xllcorner", "yllcorner", "xllcenter", "yllcenter"),
    *("cellsize", "dx", "dy", "nodata_value"),
)


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    with path.open(encoding="utf-8-sig", errors="replace") as stream:
        yield from enumerate(stream, 1)


def _number(word: str) -> float | None:
    try:
        return float(word.replace(",", "."))
    except ValueError:
        return None


def _header(path: Path) -> list[tuple[int, str]]:
    def has_no_data(line: tuple[int, str]) -> bool:
        words = line[1].split(maxsplit=1)
        return not words or (words[0][0] not in "+-.0123456789" and _number(words[0]) is None)

    return list(takewhile(has_no_data, _lines(path)))


def check_header(name: str, path: Path) -> None:
    seen: set[str] = set()
    for number, line in _header(path):
        words = line.lower().split()
        for key, value in zip(words[::2], [*words[1::2], ""], strict=False):
            is_value = _number(value) is not None or (key, value) == ("nodata_value", "null")
            if key not in KEYWORDS or key in seen or not is_value:
                raise KernelmatchError(
                    f"line {number} of {name} cannot be understood ({one_line(line)[:60]}); a "
                    "header has ncols, nrows, xllcorner, yllcorner, cellsize and NODATA_value, "
                    "each once and with one number"
                )
            seen.add(key)
    needs = (("ncols",), ("nrows",), ("cellsize", "dx"), ("cellsize", "dy"))
    if missing := [names[0] for names in needs if seen.isdisjoint(names)]:
        raise KernelmatchError(f"the header of {name} has no {missing[0]} line; add one")


def is_tidy(path: Path) -> bool:
    """Whether GDAL will find the header: each line must start with its keyword."""
    with path.open("rb") as stream:
        first = stream.read(1)
    return first.isalpha() and all(line[0].isalpha() for _, line in _header(path) if line != "\n")


def tidy_copy(path: Path, folder: Path) -> Path:
    """With the files beside it that hold its CRS."""
    for pattern in (f"{glob.escape(path.stem)}.[pP][rR][jJ]", f"{glob.escape(path.name)}.aux.xml"):
        for sidecar in path.parent.glob(pattern):
            shutil.copy(sidecar, folder)
    with (folder / path.name).open("w", encoding="utf-8") as copy:
        copy.writelines(line.lstrip() for _, line in _lines(path))
    return folder / path.name


def check_values(name: str, path: Path, size: tuple[int, int]) -> None:
    """GDAL reads a word as 0 and ignores surplus values, which would shift every row."""
    count, header = 0, len(_header(path))
    for number, line in _lines(path):
        try:
            count += number > header and len(list(map(float, line.replace(",", ".").split())))
        except ValueError as error:
            value = str(error).partition(": ")[2][:40]
            raise KernelmatchError(
                f"line {number} of {name} has {value}, which is not a number; "
                "separate values with spaces, and mark holes with the NODATA_value"
            ) from None
    if count != math.prod(size):
        raise KernelmatchError(
            f"{name} has {count:,} values where its header promises "
            f"{math.prod(size):,}; it is truncated or its ncols and nrows are wrong"
        )
