"""Times a call that the verifier makes, for code that is too slow to be called again."""

import time

from kernelmatch.measuring.clocks import Action
from kernelmatch.measuring.thread_usage import count_threads_used
from kernelmatch.measuring.timing_loop import gc_disabled


class SingleCallTimer:
    """Makes one call of code that runs on the host, and keeps its time and its thread count."""

    def __init__(self) -> None:
        self.seconds, self.threads = 0.0, 1

    def __call__(self, action: Action) -> object:
        returned, self.threads = count_threads_used(lambda: self._time(action))
        return returned

    def _time(self, action: Action) -> object:
        with gc_disabled():
            start = time.perf_counter()
            returned = action()
            self.seconds = time.perf_counter() - start
        return returned
