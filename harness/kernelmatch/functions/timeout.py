"""Giving up on a function that takes too long on inputs of our own making."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from types import FrameType
from typing import Any

_LINES_BETWEEN_LOOKS = 64
_NOT_THE_USERS = ("kernelmatch", "numpy", "importlib", "inspect", "dataclasses")


class TooSlowError(BaseException):
    """No Exception, which the probes would take for one refused input and carry on."""


@contextmanager
def cpu_time_limit(seconds: float) -> Iterator[None]:
    """Of this thread's CPU time, so that a busy machine decides the same.

    A loop that runs until it converges may never end on other values. A signal would reach only
    a main thread, and not on every system.
    """
    deadline, lines = time.thread_time() + seconds, count()

    def on_line(frame: FrameType, event: str, argument: Any) -> Any:
        is_due = event == "call" or not next(lines) % _LINES_BETWEEN_LOOKS
        if is_due and time.thread_time() > deadline:
            raise TooSlowError
        return on_line

    def on_call(frame: FrameType, event: str, argument: Any) -> Any:
        module = str(frame.f_globals.get("__name__")).partition(".")[0]
        return None if module in _NOT_THE_USERS else on_line(frame, event, argument)

    previous = sys.gettrace()
    sys.settrace(on_call)
    try:
        yield
    finally:
        sys.settrace(previous)


def with_timeout(function: Callable[..., Any], seconds: float) -> Callable[..., Any]:
    """It refuses, with an ordinary error, the inputs on which it takes longer."""

    def call(*arguments: Any, **named: Any) -> Any:
        try:
            with cpu_time_limit(seconds):
                return function(*arguments, **named)
        except TooSlowError:
            raise TimeoutError(f"it did not end within {seconds:.2g} s") from None

    return call
