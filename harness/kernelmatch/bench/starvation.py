"""Noticing samples taken while threads were waiting for a core.

Linux sometimes wakes two of OpenMP's threads on one core and leaves them there. Each then spins
at the barrier until the scheduler's next tick, so every call reads about 8 ms, with so little
spread that it looks trustworthy.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from kernelmatch.bench.clocks import Now
from kernelmatch.runs.records import Timing

_STARVED_SHARE = 0.5
_PATIENCE_SECONDS = 1.0


def seconds_waited() -> float:
    """How long this process's threads have been ready with no core; 0 where that is not told."""
    nanoseconds = 0
    for path in Path("/proc/self/task").glob("*/schedstat"):
        with suppress(OSError):  # The thread has ended.
            nanoseconds += int(path.read_text().split()[1])
    return nanoseconds / 1e9


def unstarved(
    measure: Callable[[], Timing], waited: Now = seconds_waited, now: Now = time.perf_counter
) -> Timing:
    """Measure again while threads wait for cores, and flag the result if they never stop."""
    deadline = now() + _PATIENCE_SECONDS
    while True:
        began, waited_before = now(), waited()
        timing = measure()
        if waited() - waited_before < _STARVED_SHARE * (now() - began):
            return timing
        if now() > deadline:
            return Timing(timing.samples, tuple(dict.fromkeys((*timing.flags, "noisy"))))
