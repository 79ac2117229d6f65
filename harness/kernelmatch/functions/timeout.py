"""Limit the CPU time of a user's function, which may never end on inputs that we made up."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from types import FrameType
from typing import Any

_LINES_BETWEEN_CLOCK_READS = 64
_UNTRACED_PACKAGES = ("kernelmatch", "numpy", "importlib", "inspect", "dataclasses")


class TooSlowError(BaseException):
    """The time limit has passed.

    It is not an Exception, because the probes would take that for one refused input and carry on.
    """


@contextmanager
def cpu_time_limit(seconds: float) -> Iterator[None]:
    """Raise TooSlowError inside the user's code once this thread has used `seconds` of CPU time.

    CPU time makes the outcome the same on a busy machine. A trace function does the checking,
    because a signal would reach only the main thread.
    """
    deadline, line_numbers = time.thread_time() + seconds, count()

    def check_deadline(frame: FrameType, event: str, argument: Any) -> Any:
        is_due = event == "call" or next(line_numbers) % _LINES_BETWEEN_CLOCK_READS == 0
        if is_due and time.thread_time() > deadline:
            raise TooSlowError
        return check_deadline

    def trace_user_code(frame: FrameType, event: str, argument: Any) -> Any:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        return None if package in _UNTRACED_PACKAGES else check_deadline(frame, event, argument)

    previous = sys.gettrace()
    sys.settrace(trace_user_code)
    try:
        yield
    finally:
        sys.settrace(previous)


def with_timeout(function: Callable[..., Any], seconds: float) -> Callable[..., Any]:
    """Wrap the function so that a slow call raises TimeoutError, like any other refused input."""

    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            with cpu_time_limit(seconds):
                return function(*args, **kwargs)
        except TooSlowError:
            raise TimeoutError(f"it did not end within {seconds:.2g} s") from None

    return call
