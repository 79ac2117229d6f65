"""Checks the text of an ESRI ASCII grid, because GDAL silently skips what it cannot parse."""

import glob
import math
import shutil
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path

from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.text import one_line

_KEYWORDS = {
    *("ncols", "nrows", "xllcorner", "yllcorner", "xllcenter", "yllcenter"),
    *("cellsize", "dx", "dy", "nodata_value"),
}
# A header needs one keyword from each of these groups.
_REQUIRED_KEYWORDS = (("ncols",), ("nrows",), ("cellsize", "dx"), ("cellsize", "dy"))


def check_header(name: str, path: Path) -> None:
    """Raise if a header line is unknown, repeated or missing, or has no number."""
    seen: set[str] = set()
    for line_number, line in _header_lines(path):
        words = line.lower().split()
        for key, value in zip(words[::2], [*words[1::2], ""], strict=False):
            is_valid_value = _is_number(value) or (key, value) == ("nodata_value", "null")
            if key not in _KEYWORDS or key in seen or not is_valid_value:
                raise KernelmatchError(
                    f"line {line_number} of {name} cannot be understood ({one_line(line)[:60]}); "
                    "a header has ncols, nrows, xllcorner, yllcorner, cellsize and NODATA_value, "
                    "each once and with one number"
                )
            seen.add(key)
    for alternatives in _REQUIRED_KEYWORDS:
        if seen.isdisjoint(alternatives):
            raise KernelmatchError(f"the header of {name} has no {alternatives[0]} line; add one")


def check_values(name: str, path: Path, size: tuple[int, int]) -> None:
    """Raise unless the body has one number for each cell.

    GDAL reads a word as 0 and ignores surplus values, which would shift every row.
    """
    value_count, header_length = 0, len(_header_lines(path))
    for line_number, line in _numbered_lines(path):
        if line_number <= header_length:
            continue
        try:
            value_count += len(list(map(float, line.replace(",", ".").split())))
        except ValueError as error:
            word = str(error).partition(": ")[2][:40]
            raise KernelmatchError(
                f"line {line_number} of {name} has {word}, which is not a number; "
                "separate values with spaces, and mark holes with the NODATA_value"
            ) from None
    if value_count != math.prod(size):
        raise KernelmatchError(
            f"{name} has {value_count:,} values where its header promises "
            f"{math.prod(size):,}; it is truncated or its ncols and nrows are wrong"
        )


def is_tidy(path: Path) -> bool:
    """Return whether GDAL will find the header, which needs each line to start with its keyword."""
    with path.open("rb") as stream:
        first_byte = stream.read(1)
    lines = (line for _, line in _header_lines(path) if line != "\n")
    return first_byte.isalpha() and all(line[0].isalpha() for line in lines)


def tidy_copy(path: Path, folder: Path) -> Path:
    """Copy the grid into the folder without indentation, along with the files that hold its CRS."""
    for pattern in (f"{glob.escape(path.stem)}.[pP][rR][jJ]", f"{glob.escape(path.name)}.aux.xml"):
        for sidecar in path.parent.glob(pattern):
            shutil.copy(sidecar, folder)
    with (folder / path.name).open("w", encoding="utf-8") as copy:
        copy.writelines(line.lstrip() for _, line in _numbered_lines(path))
    return folder / path.name


def _numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    with path.open(encoding="utf-8-sig", errors="replace") as stream:
        yield from enumerate(stream, 1)


def _header_lines(path: Path) -> list[tuple[int, str]]:
    return list(takewhile(lambda pair: not _starts_with_value(pair[1]), _numbered_lines(path)))


def _starts_with_value(line: str) -> bool:
    words = line.split(maxsplit=1)
    return bool(words) and (words[0][0] in "+-.0123456789" or _is_number(words[0]))


def _is_number(word: str) -> bool:
    try:
        float(word.replace(",", "."))
    except ValueError:
        return False
    return True
