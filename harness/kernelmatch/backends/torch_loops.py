"""Refusing a Python loop that is too long for torch.compile, before it starts to compile."""

import dis
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from types import CodeType, FrameType
from typing import Any

import numpy as np

from kernelmatch.backends.numpy_adapter import UNROLLING_ADVICE, refuse

MOST_LINES = 4000
"""Dynamo and Inductor take about a tenth of a second for each line that works on arrays."""


class _LimitReached(BaseException):
    """Not an Exception, so that the user's own handlers let it through."""


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """The code, and that of the functions and comprehensions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def has_loop(code: CodeType) -> bool:
    return any("BACKWARD" in instruction.opname for instruction in dis.get_instructions(code))


def refuse_long_loops(call: Callable[[], object], counted: Collection[CodeType]) -> None:
    """Make a call with NumPy arrays, and raise once it has run too many lines of this code."""
    lines, place = 0, None

    def on_line(frame: FrameType, event: str, argument: Any) -> Any:
        nonlocal lines, place
        lines += event == "line"
        if lines > MOST_LINES:
            place = frame.f_code.co_filename, frame.f_lineno
            raise _LimitReached
        return on_line

    previous = sys.gettrace()
    sys.settrace(lambda frame, event, argument: on_line if frame.f_code in counted else None)
    try:
        # Any other error is left for the real call, which has the real values.
        with np.errstate(all="ignore"), suppress(Exception, _LimitReached):
            call()
    finally:
        sys.settrace(previous)
    if place:
        reason = f"torch.compile unrolls Python loops, and this runs over {MOST_LINES:,} lines"
        refuse(f"{reason}; {UNROLLING_ADVICE}", place)
