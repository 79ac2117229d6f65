"""Tracks which modules a forked child inherited from its parent.

Such a module may rely on threads or on a device context that only the parent has.
"""

import os
import sys

_PF_FORKNOEXEC = 0x40  # Linux sets this flag on a process that has forked and not called exec.
_inherited: set[str] = set()


def watch_forks() -> None:
    """Start tracking. It is called once, when the package is imported."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_record_inherited_modules)
    if _is_forked_child():  # The fork happened before this package was imported.
        _record_inherited_modules()


def was_imported_before_fork(module: str) -> bool:
    return module in _inherited


def _record_inherited_modules() -> None:
    _inherited.update(sys.modules)


def _is_forked_child() -> bool:
    try:
        with open("/proc/self/stat", "rb") as stream:  # noqa: PTH123 (pathlib is slow to import)
            flags = stream.read().rpartition(b")")[2].split()[6]
    except OSError:
        return False
    return bool(int(flags) & _PF_FORKNOEXEC)
