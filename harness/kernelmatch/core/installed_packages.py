"""Recognises libraries that are installed outside site-packages, as `pip --target` leaves them."""

import os
from contextlib import suppress
from functools import cache


@cache
def packages_installed_in(folder: str) -> frozenset[str]:
    """Return the top-level names that the folder's distributions list among their files."""
    with suppress(OSError):
        if any(name.endswith(".dist-info") for name in os.listdir(folder)):  # noqa: PTH208
            from importlib.metadata import distributions  # It is slow to import.

            records = (own.read_text("RECORD") or "" for own in distributions(path=[folder]))
            paths = (line.partition(",")[0] for text in records for line in text.splitlines())
            names = {path.partition("/")[0].partition(".")[0] for path in paths}
            return frozenset(filter(str.isidentifier, names))
    return frozenset()
