"""Saying what has no port, and on which of the user's lines."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FrameType

import numpy as np

from kernelmatch.core.errors import KernelmatchError

_LIBRARIES = tuple(f"{each}{os.sep}" for each in (Path(__file__).parents[1], *np.__path__))


class UnportableError(KernelmatchError):
    """The function does something that cannot be traced."""


class UnportableDtypeError(UnportableError):
    """The function can be traced, but no kernel is written for one of its dtypes."""


def is_users(code: CodeType) -> bool:
    is_dataclass_method = code.co_filename == "<string>" and code.co_name.startswith("__")
    return not (is_dataclass_method or code.co_filename.startswith(_LIBRARIES))


def users_frame() -> FrameType | None:
    def frames() -> Iterator[FrameType]:
        frame: FrameType | None = sys._getframe()
        while frame:
            yield frame
            frame = frame.f_back

    return next((each for each in frames() if is_users(each.f_code)), None)


def sentence(what: str, code: CodeType, line: int) -> str:
    return f"{what}, {Path(code.co_filename).name} line {line}, has no port"


class Refusal(BaseException):
    """Not an Exception, or the user's `except Exception` would take a path that NumPy does not."""

    def __init__(self, what: str, error: type[UnportableError] = UnportableError) -> None:
        self.what, self.error = what, error
