"""Keeps a plug-in's `os.chdir` from changing what the user's relative paths mean."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_where_plugins_went: list[str] = []
"""The last folder that a plug-in changed to, as a list of at most one."""


class _DirectorySwitch:
    """Switches to the plug-ins' working folder and back.

    All threads share one working folder, so only the first to enter and the last to leave switch.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._depth = 0
        self._user_cwd: str | None = None
        self._cwd_on_entry: str | None = None

    def __enter__(self) -> None:
        with self._lock:
            if self._depth == 0:
                self._user_cwd = _cwd()
                if _where_plugins_went:
                    with suppress(OSError):  # The folder may have been deleted since.
                        os.chdir(_where_plugins_went[0])
                self._cwd_on_entry = _cwd()
            self._depth += 1

    def __exit__(self, *exc_info: object) -> None:
        with self._lock:
            self._depth -= 1
            if self._depth == 0:
                cwd_on_exit = _cwd()
                if cwd_on_exit and cwd_on_exit != self._cwd_on_entry:
                    _where_plugins_went[:] = [cwd_on_exit]
                if self._user_cwd and cwd_on_exit != self._user_cwd:
                    os.chdir(self._user_cwd)


# A forked child needs its own, since it may inherit the parent's while that is locked or entered.
_switches_by_pid: dict[int, _DirectorySwitch] = {}


@contextmanager
def in_plugin_cwd() -> Iterator[None]:
    """Run a plug-in's code. Its `os.chdir` holds in every such block, and nowhere else."""
    with _switches_by_pid.setdefault(os.getpid(), _DirectorySwitch()):
        yield


def plugin_changed_cwd() -> bool:
    """Return whether one has. If so, no other thread may use a relative path while one runs."""
    return bool(_where_plugins_went)


def _cwd() -> str | None:
    try:
        # This runs for every frame, and Path.cwd takes five times as long.
        return os.getcwd()  # noqa: PTH109
    except FileNotFoundError:
        return None
