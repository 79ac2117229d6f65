"""Refuses a Python loop that is too long for torch.compile to unroll, before it starts to try."""

import dis
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from types import CodeType, FrameType
from typing import Any

import numpy as np

from kernelmatch.backends.abilities.numpy_compiler import UNROLLING_ADVICE, refuse

MAX_LINES = 4000
"""Dynamo and Inductor take about a tenth of a second for each line that works on arrays."""


class _LimitReached(BaseException):
    """Stops the trial call. It is no Exception, so that the user's own handlers let it through."""


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """Yield the code, and that of the functions and comprehensions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def has_loop(code: CodeType) -> bool:
    return any("BACKWARD" in instruction.opname for instruction in dis.get_instructions(code))


def refuse_long_loops(call: Callable[[], object], counted_code: Collection[CodeType]) -> None:
    """Make a trial call with NumPy arrays, and raise RefusedError if it runs too many lines."""
    line_count, location = 0, None

    def count_line(frame: FrameType, event: str, arg: Any) -> Any:
        nonlocal line_count, location
        if event == "line":
            line_count += 1
        if line_count > MAX_LINES:
            location = frame.f_code.co_filename, frame.f_lineno
            raise _LimitReached
        return count_line

    previous_tracer = sys.gettrace()
    sys.settrace(lambda frame, event, arg: count_line if frame.f_code in counted_code else None)
    try:
        # Any other error is left for the real call, which has the real values.
        with np.errstate(all="ignore"), suppress(Exception, _LimitReached):
            call()
    finally:
        sys.settrace(previous_tracer)
    if location:
        reason = f"torch.compile unrolls Python loops, and this runs over {MAX_LINES:,} lines"
        refuse(f"{reason}; {UNROLLING_ADVICE}", location)
