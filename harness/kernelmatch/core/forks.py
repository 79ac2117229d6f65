"""What a forked child has inherited."""

import os
import sys

_PF_FORKNOEXEC = 0x40
_inherited: set[str] = set()


def was_imported_before_fork(module: str) -> bool:
    """If so, it may count on threads or a device that only the parent has."""
    return module in _inherited


def _remember() -> None:
    _inherited.update(sys.modules)


def _is_forked_already() -> bool:
    try:
        with open("/proc/self/stat", "rb") as stream:  # noqa: PTH123 (pathlib is slow to import)
            flags = stream.read().rpartition(b")")[2].split()[6]
    except OSError:
        return False
    return bool(int(flags) & _PF_FORKNOEXEC)


def watch_forks() -> None:
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=_remember)
        if _is_forked_already():  # The child is the first to import us.
            _remember()
