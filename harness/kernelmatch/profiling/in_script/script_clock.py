"""A clock of the script's own time, which stands still while its arguments are copied."""

from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter


class ScriptClock:
    """Counts seconds from its creation."""

    def __init__(self) -> None:
        self._start = perf_counter()
        self.paused_seconds = 0.0
        self.is_paused = False

    def now(self) -> float:
        return perf_counter() - self._start - self.paused_seconds

    @contextmanager
    def paused(self) -> Iterator[None]:
        self.is_paused, start = True, perf_counter()
        try:
            yield
        finally:
            self.paused_seconds += perf_counter() - start
            self.is_paused = False
