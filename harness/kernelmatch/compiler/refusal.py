"""Says what has no port, and on which of the user's lines."""

import sys
from pathlib import Path
from types import FrameType

from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.fingerprint import is_installed

TOO_LONG = "a function that unrolls to so many steps"
USERS_GLOBAL = "__kernelmatch_users__"
"""The globals of a traced function have this, and it is true unless a library wrote it."""


class UnportableError(KernelmatchError):
    """The function does something that cannot be traced."""


class UnportableDtypeError(UnportableError):
    """The function can be traced, but no kernel is written for one of its dtypes."""


class Refusal(BaseException):
    """Stops a trace at something that has no port.

    It is not an Exception, or the user's `except Exception` would take a path that NumPy does not.
    """

    def __init__(
        self,
        what: str,
        rewrite: str = "",
        error: type[UnportableError] = UnportableError,
        line: int = 0,
    ) -> None:
        """Once the trace is over, `line` is the only sign of where the cause is."""
        self.what, self.rewrite, self.error, self.line = what, rewrite, error, line


def is_users(frame: FrameType) -> bool:
    if USERS_GLOBAL in frame.f_globals:
        return bool(frame.f_globals[USERS_GLOBAL])
    code = frame.f_code
    is_dataclass_method = code.co_filename == "<string>" and code.co_name.startswith("__")
    return not (is_dataclass_method or is_installed(str(frame.f_globals.get("__name__"))))


def users_frame() -> FrameType | None:
    """Return the innermost frame of the user's traced code."""
    frame: FrameType | None = sys._getframe()
    while frame and not frame.f_globals.get(USERS_GLOBAL):
        frame = frame.f_back
    return frame


def location(filename: str, line: int) -> str:
    return f"{Path(filename).name} line {line}"


def located(what: str) -> str:
    """Add the user's current line, as in "np.sort, mine.py line 7"."""
    frame = users_frame()
    return f"{what}, {location(frame.f_code.co_filename, frame.f_lineno)}" if frame else what
