"""What this process's threads did: how many worked, and whether they had to wait for a core.

Only Linux tells this for each thread. Elsewhere, the count comes from the process's CPU time.
"""

import os
import time
from collections.abc import Callable
from contextlib import suppress

from kernelmatch.core.machine import allowed_cores

_TASKS = "/proc/self/task"
_WORKING_SHARE = 0.1
_LOOK_SECONDS, _MOST_SETTLING_SECONDS = 1e-3, 0.3


def _thread_ids() -> list[int]:
    return [*map(int, os.listdir(_TASKS))] if os.path.isdir(_TASKS) else []  # noqa: PTH112, PTH208


def _seconds_run() -> dict[int, float]:
    found = {}
    for thread in _thread_ids():
        with suppress(OSError):  # The thread has ended.
            # Linux's id of a thread's CPU clock. The figures in /proc lag by a scheduler tick.
            found[thread] = time.clock_gettime(~thread << 3 | 6)
    return found


def run_queue_seconds() -> float:
    """How long the threads have been ready with no core; 0 where that is not told."""
    nanoseconds = 0
    for thread in _thread_ids():
        with suppress(OSError), open(f"{_TASKS}/{thread}/schedstat", "rb", 0) as stream:  # noqa: PTH123
            nanoseconds += int(stream.read().split()[1])
    return nanoseconds / 1e9


def count_threads_used(work: Callable[[], object]) -> int:
    wait_for_idle_threads()
    before, cpu, began = _seconds_run(), time.process_time(), time.perf_counter()
    work()
    # This also covers threads that end within a call, which leave no clock to read.
    busy_cores = (time.process_time() - cpu) / (time.perf_counter() - began)
    spent = [now - before.get(thread, 0.0) for thread, now in _seconds_run().items()]
    working = sum(each >= _WORKING_SHARE * max(spent) for each in spent)
    return min(max(1, working, round(busy_cores)), len(allowed_cores()))


def wait_for_idle_threads() -> None:
    """Wait for idle threads to stop spinning, as OpenMP's and OpenBLAS's do after a call."""
    deadline = time.perf_counter() + _MOST_SETTLING_SECONDS
    while time.perf_counter() < deadline and _others_are_running():
        time.sleep(_LOOK_SECONDS)


def _others_are_running() -> bool:
    states = []
    for thread in _thread_ids():
        with suppress(OSError), open(f"{_TASKS}/{thread}/stat", "rb", 0) as stream:  # noqa: PTH123
            states.append(stream.read().rpartition(b")")[2].split()[0])
    if states:
        return states.count(b"R") > 1
    before = time.process_time()
    time.sleep(20 * _LOOK_SECONDS)  # Windows counts CPU time in ticks of 16 ms.
    return time.process_time() - before > 10 * _LOOK_SECONDS
