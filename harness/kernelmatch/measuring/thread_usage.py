"""Reports how many of this process's threads worked, and how long they waited for a core.

Only Linux has figures for each thread. Elsewhere, the count comes from the process's CPU time.
"""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from kernelmatch.core.machine import allowed_cores

_R = TypeVar("_R")

_TASKS_FOLDER = "/proc/self/task"
_MIN_WORK_FRACTION = 0.1
"""A thread counts if it does at least this fraction of the busiest thread's work."""
_POLL_SECONDS = 1e-3
_MAX_IDLE_WAIT_SECONDS = 0.3


def count_threads_used(work: Callable[[], _R]) -> tuple[_R, int]:
    """Call `work`, and return its result and the number of threads that did it."""
    wait_for_idle_threads()
    before, cpu_start, start = _cpu_seconds_by_thread(), time.process_time(), time.perf_counter()
    result = work()
    # This also covers threads that end within a call, which leave no clock to read.
    busy_cores = (time.process_time() - cpu_start) / (time.perf_counter() - start)
    spent = [after - before.get(thread, 0.0) for thread, after in _cpu_seconds_by_thread().items()]
    working = sum(seconds >= _MIN_WORK_FRACTION * max(spent) for seconds in spent)
    return result, min(max(1, working, round(busy_cores)), len(allowed_cores()))


def run_queue_seconds() -> float:
    """Return how long the threads have spent waiting for a core, or 0 if the system won't say."""
    return sum(int(stats.split()[1]) for stats in _read_for_each_thread("schedstat")) / 1e9


def wait_for_idle_threads() -> None:
    """Wait for idle threads to stop spinning, as OpenMP's and OpenBLAS's do after a call."""
    deadline = time.perf_counter() + _MAX_IDLE_WAIT_SECONDS
    while time.perf_counter() < deadline and _other_threads_are_running():
        time.sleep(_POLL_SECONDS)


def _other_threads_are_running() -> bool:
    # A thread's state follows its name, which is in parentheses.
    states = [stats.rpartition(b")")[2].split()[0] for stats in _read_for_each_thread("stat")]
    if states:
        return states.count(b"R") > 1
    # Without /proc, any CPU time that passes while this thread sleeps is another thread's.
    before = time.process_time()
    time.sleep(20 * _POLL_SECONDS)
    return time.process_time() - before > 10 * _POLL_SECONDS


def _cpu_seconds_by_thread() -> dict[int, float]:
    seconds = {}
    for thread in _thread_ids():
        with suppress(OSError):  # The thread has ended.
            # This is Linux's id of a thread's CPU clock. The figures in /proc lag by a tick.
            seconds[thread] = time.clock_gettime(~thread << 3 | 6)
    return seconds


def _read_for_each_thread(name: str) -> list[bytes]:
    contents = []
    for thread in _thread_ids():
        # This runs between turns, so it avoids the cost of pathlib and of buffering.
        with suppress(OSError), open(f"{_TASKS_FOLDER}/{thread}/{name}", "rb", 0) as stream:  # noqa: PTH123
            contents.append(stream.read())
    return contents


def _thread_ids() -> list[int]:
    if not os.path.isdir(_TASKS_FOLDER):  # noqa: PTH112
        return []
    return [int(name) for name in os.listdir(_TASKS_FOLDER)]  # noqa: PTH208
