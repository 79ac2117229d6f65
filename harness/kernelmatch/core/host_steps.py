"""Lets a kernel declare the work that it does on the host, and lets the harness observe that."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from kernelmatch.core.errors import KernelmatchError

_UNOBSERVED = nullcontext()
_observers: list["HostStepLog"] = []


class HostStepLog:
    """The seconds spent in each host step, in the order in which they were first entered."""

    def __init__(self, now: Callable[[], float]) -> None:
        self.seconds: dict[str, float] = {}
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
            self.seconds[name] = self.seconds.get(name, 0.0) + self._now() - start
            self._is_inside = False


def host_step(name: str) -> AbstractContextManager[None]:
    """Mark the part of a kernel that runs on the host, so that the report names it and its cost.

    Wait for the device first, and put the transfers inside the `with` block. `name` says what runs
    and where, as "np.linalg.svd, mine.py line 12" does.
    """
    if not (isinstance(name, str) and name):
        raise KernelmatchError('km.host_step needs a name, as km.host_step("np.linalg.svd")')
    return _observers[-1].timing(name) if _observers else _UNOBSERVED


@contextmanager
def observe_host_steps(now: Callable[[], float] = time.perf_counter) -> Iterator[HostStepLog]:
    """Log the host steps that are entered in this block. Outside one, they read no clock."""
    _observers.append(HostStepLog(now))
    try:
        yield _observers[-1]
    finally:
        _observers.pop()
