"""Giving plug-ins a working folder of their own, where they share a process with users' paths."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_where_plugins_went: list[str] = []


class _Visit:
    """Shared by a process's threads, as the working folder is: the first in and last out move."""

    def __init__(self) -> None:
        self._lock, self._inside = threading.Lock(), 0
        self._home: str | None = None
        self._entered: str | None = None

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._home = _current()
                for folder in _where_plugins_went:
                    with suppress(OSError):  # It has been deleted since.
                        os.chdir(folder)
                self._entered = _current()
            self._inside += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                left = _current()
                if left and left != self._entered:
                    _where_plugins_went[:] = [left]
                if self._home and left != self._home:
                    os.chdir(self._home)


_visits: dict[int, _Visit] = {}


@contextmanager
def in_plugin_cwd() -> Iterator[None]:
    """Around a plug-in's code. Its `os.chdir` holds in every such block, and nowhere else."""
    with _visits.setdefault(os.getpid(), _Visit()):
        yield


def plugin_changed_cwd() -> bool:
    """If so, no other thread may use a relative path while their code runs."""
    return bool(_where_plugins_went)


def _current() -> str | None:
    try:
        return os.getcwd()  # noqa: PTH109  # Path.cwd takes five times as long, for each frame.
    except FileNotFoundError:
        return None
