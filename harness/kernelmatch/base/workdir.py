"""Giving plug-ins a working folder of their own, where they share a process with users' paths."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_where_plugins_went: list[Path] = []


@contextmanager
def in_plugins_folder() -> Iterator[None]:
    """Around a plug-in's code. Its `os.chdir` holds in every such block, and nowhere else."""
    home = _current()
    for folder in _where_plugins_went:
        with suppress(OSError):  # It has been deleted since.
            os.chdir(folder)
    entered = _current()
    try:
        yield
    finally:
        left = _current()
        if left and left != entered:
            _where_plugins_went[:] = [left]
        if home and left != home:
            os.chdir(home)


def _current() -> Path | None:
    try:
        return Path.cwd()
    except FileNotFoundError:
        return None
