"""A limit on the time of a whole request, which a busy machine does not bring any nearer."""

import time
from contextlib import suppress
from typing import NamedTuple

import psutil

from kernelmatch.core.failure import Failure

_MIN_POLL_SECONDS = 0.2


class TimeLimit(NamedTuple):
    """The seconds after which a request is not worth waiting for, and what to tell the user."""

    seconds: float
    reason: str
    fix: str

    def failure(self, step: str) -> Failure:
        cause = f"cut short after {self.seconds:.3g} s while {step}, since {self.reason}"
        return Failure("hopeless", cause, fix=self.fix)


class Countdown:
    """Runs out once the limit has passed both on the clock and in a worker's CPU time."""

    def __init__(self, limit: TimeLimit, process: psutil.Process) -> None:
        self.limit, self._process = limit, process
        self._cpu_start = self._cpu_seconds()
        self._next_check = time.monotonic() + limit.seconds

    def seconds_to_next_check(self) -> float:
        return max(0.0, self._next_check - time.monotonic())

    def has_run_out(self) -> bool:
        if self.seconds_to_next_check():
            return False
        self._next_check = time.monotonic() + _MIN_POLL_SECONDS
        return self._cpu_seconds() - self._cpu_start >= self.limit.seconds

    def _cpu_seconds(self) -> float:
        """Count the compilers that the worker has started too, whether or not they have ended."""
        seconds = 0.0
        with suppress(psutil.NoSuchProcess):  # The worker's next message will say how it died.
            for process in (self._process, *self._process.children(recursive=True)):
                with suppress(psutil.NoSuchProcess):
                    times = process.cpu_times()
                    seconds += times.user + times.system
                    seconds += times.children_user + times.children_system
        return seconds
