"""Lets a kernel declare its host steps, borrowed calls and serial loops, for the harness to log."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from kernelmatch.core.errors import KernelmatchError

_UNOBSERVED = nullcontext()
_observers: list["CallLog"] = []


class CallLog:
    """What a kernel has declared, in the order in which it first did so."""

    def __init__(self, now: Callable[[], float] = time.perf_counter) -> None:
        self.host_seconds: dict[str, float] = {}
        """The time spent in each host step."""
        self.borrowed: dict[str, None] = {}
        self.serial_loops: dict[str, None] = {}
        self.casts: dict[str, None] = {}
        self._now = now
        self._is_inside = False

    @contextmanager
    def timing(self, name: str) -> Iterator[None]:
        if self._is_inside:  # The outer step's time already includes this one's.
            yield
            return
        self._is_inside, start = True, self._now()
        try:
            yield
        finally:
            self.host_seconds[name] = self.host_seconds.get(name, 0.0) + self._now() - start
            self._is_inside = False


def host_step(name: str) -> AbstractContextManager[None]:
    """Mark the part of a kernel that runs on the host, so that the report names it and its cost.

    Wait for the device first, and put the transfers inside the `with` block. `name` says what runs
    and where, as "np.linalg.svd, mine.py line 12" does.
    """
    _require_text("host_step", name, "np.linalg.svd")
    return _observers[-1].timing(name) if _observers else _UNOBSERVED


def borrowed(name: str) -> None:
    """Say that the kernel leaves some work to another library, so that the report names both.

    `name` follows the word "borrows", as "cuBLAS for np.matmul, mine.py line 12" does.
    """
    _require_text("borrowed", name, "cuBLAS for the product")
    if _observers:
        _observers[-1].borrowed[name] = None


def serial_loop(name: str) -> None:
    """Say that the kernel runs a loop in one thread, so that the report names it.

    `name` is a whole clause, as "the loop at mine.py line 7 runs in one thread" is.
    """
    _require_text("serial_loop", name, "the loop over rows runs in one thread")
    if _observers:
        _observers[-1].serial_loops[name] = None


def note_cast(source: object, target: object) -> None:
    """Say that a result is cast between these dtypes, so that the report tells of the cost."""
    if _observers:
        _observers[-1].casts[f"{source} to {target}"] = None


def _require_text(function: str, name: object, example: str) -> None:
    if not (isinstance(name, str) and name):
        raise KernelmatchError(f'km.{function} needs a name, as km.{function}("{example}")')


@contextmanager
def observe_calls(now: Callable[[], float] = time.perf_counter) -> Iterator[CallLog]:
    """Log what kernels declare in this block. Outside one, host steps read no clock."""
    _observers.append(CallLog(now))
    try:
        yield _observers[-1]
    finally:
        _observers.pop()
