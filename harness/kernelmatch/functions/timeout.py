"""Limit the CPU time of a user's function, which may never end on inputs that we made up."""

import math
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from types import FrameType
from typing import Any

_LINES_BETWEEN_CLOCK_READS = 64
_UNTRACED_PACKAGES = ("kernelmatch", "numpy", "numba", "importlib", "inspect", "dataclasses")


class TooSlowError(BaseException):
    """The limit has been passed.

    It is not an Exception, because the probes would take that for one refused input and carry on.
    """


@dataclass
class LineCount:
    """How many lines of the user's code have run, counting its calls and returns too."""

    count: int = 0


@contextmanager
def limited_lines(max_lines: float, seconds: float) -> Iterator[LineCount]:
    """Raise TooSlowError inside the user's code after this many lines, or `seconds` of CPU time.

    CPU time makes the outcome the same on a busy machine. A trace function does the checking,
    because a signal would reach only the main thread.
    """
    deadline, lines = time.thread_time() + seconds, LineCount()

    def extend(extra_seconds: float) -> None:
        nonlocal deadline
        deadline += extra_seconds

    def check_limits(frame: FrameType, event: str, argument: Any) -> Any:
        is_due = event == "call" or lines.count % _LINES_BETWEEN_CLOCK_READS == 0
        lines.count += 1
        if lines.count > max_lines or (is_due and time.thread_time() > deadline):
            raise TooSlowError
        return check_limits

    def trace_user_code(frame: FrameType, event: str, argument: Any) -> Any:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        return None if package in _UNTRACED_PACKAGES else check_limits(frame, event, argument)

    previous = sys.gettrace()
    sys.settrace(trace_user_code)
    try:
        with _pausing_while_numba_compiles(extend) if "numba" in sys.modules else nullcontext():
            yield lines
    finally:
        sys.settrace(previous)


def _pausing_while_numba_compiles(
    on_compiled: Callable[[float], None],
) -> AbstractContextManager[object]:
    """Suspend the trace function while Numba compiles, and report the CPU seconds of that."""
    from numba.core import event

    thread = threading.get_ident()
    suspended: list[tuple[Any, float]] = []

    class CompileListener(event.Listener):  # type: ignore[misc]
        def on_start(self, _: object) -> None:
            if threading.get_ident() == thread:
                suspended.append((sys.gettrace(), time.thread_time()))
                sys.settrace(None)

        def on_end(self, _: object) -> None:
            if threading.get_ident() == thread:
                trace_function, start = suspended.pop()
                if not suspended:
                    on_compiled(time.thread_time() - start)
                sys.settrace(trace_function)

    listening: AbstractContextManager[object]
    listening = event.install_listener("numba:compiler_lock", CompileListener())
    return listening


def cpu_time_limit(seconds: float) -> AbstractContextManager[object]:
    return limited_lines(math.inf, seconds)


def with_timeout(function: Callable[..., Any], seconds: float) -> Callable[..., Any]:
    """Wrap the function so that a slow call raises TimeoutError, like any other refused input."""

    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            with cpu_time_limit(seconds):
                return function(*args, **kwargs)
        except TooSlowError:
            raise TimeoutError(f"it did not end within {seconds:.2g} s") from None

    return call
