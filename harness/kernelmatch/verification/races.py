"""Looks for a race by checking many calls on the full-size data, outside the clock."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext

from kernelmatch.backends.base import Backend
from kernelmatch.core.arrays import Array
from kernelmatch.verification.buffers import CompiledKernel
from kernelmatch.verification.checked_call import POISONS, checked_call
from kernelmatch.verification.compare import identical
from kernelmatch.verification.diagnosis import WrongResultError, require_no_stray_writes
from kernelmatch.verification.guarded_buffers import GuardedBuffers

RACE_CALLS = 66
"""A fault that spoils one call in ten escapes them all with a probability of 0.9**66, or 0.1%."""
INTERMITTENT = "right on some calls and wrong on others, as with a race, a cache or another thread"
WRONG_AFTER_MANY_CALLS = "right at first but wrong after many calls"

_MAX_SERIAL_SECONDS = 1.0
_MAX_CONCURRENT_SECONDS = 15.0
_MIN_THREADED_CPU_SECONDS = 0.3
"""A CPU's races come in bursts, while the scheduler has the threads on different cores."""
_MIN_SHARE_OF_OTHER_THREADS = 0.05
_RECOVERY_CALLS = 4


class CallCost:
    """A context manager that times a call, and notes whether any call kept other threads busy."""

    def __init__(self) -> None:
        self.last_seconds = 0.0
        self.used_threads = False

    def __enter__(self) -> None:
        self._start = time.perf_counter(), time.process_time(), time.thread_time()

    def __exit__(self, *error: object) -> None:
        wall_start, process_start, thread_start = self._start
        self.last_seconds = time.perf_counter() - wall_start
        all_threads = time.process_time() - process_start
        other_threads = all_threads - (time.thread_time() - thread_start)
        self.used_threads |= other_threads > _MIN_SHARE_OF_OTHER_THREADS * all_threads


def require_repeatable(
    buffers: GuardedBuffers,
    compiled: CompiledKernel,
    passed: Sequence[Array],
    cost: CallCost,
    on_step: Callable[[str], object],
) -> None:
    """Raise WrongResultError if any of many further calls is wrong.

    `passed` are the results of the last call. Only results with other bits need to be compared
    with the reference.
    """
    backend, problem = buffers.backend, buffers.problem
    if next(_call_numbers(backend, cost), None) is None:  # There is no time for even one call.
        return
    passed = [result.copy() for result in passed]

    def results_if_new(number: int) -> list[Array]:
        on_step(f"checking many calls on {problem.label}")
        with cost:
            got, _ = checked_call(buffers, compiled, POISONS[number % 2], skip_verified=True)
        return [] if all(map(identical, got, passed)) else got

    # Comparing on a GPU saves the download. On a CPU, NumPy compares several times as fast.
    is_gpu = backend.device.is_gpu
    with buffers.comparing_on_device(buffers.bind_problem(compiled)) if is_gpu else nullcontext():
        for number in _call_numbers(backend, cost):
            if (got := results_if_new(number)) and (mismatch := problem.mismatch(got)):
                got = [result.copy() for result in got]
                require_no_stray_writes(buffers)
                problem.refuse_if_undecided(got)
                later_calls = map(results_if_new, range(_RECOVERY_CALLS))
                if any(not results or problem.accepts(results) for results in later_calls):
                    raise WrongResultError(INTERMITTENT, problem, mismatch, got)
                advice = "Look for state kept between calls, or for a race"
                raise WrongResultError(WRONG_AFTER_MANY_CALLS, problem, mismatch, got, advice)
        require_no_stray_writes(buffers)


def _call_numbers(backend: Backend, cost: CallCost) -> Iterator[int]:
    """Yield 0, 1, 2 and so on, for as many calls as the kernel is to get.

    Code that cannot race gets little time, since a slow baseline would take up most of a run.
    That includes code on immutable arrays, where there is nothing to race for.
    """
    is_gpu = backend.device.is_gpu
    has_own_threads = cost.used_threads and backend.runs_custom_kernels
    can_race = (is_gpu or has_own_threads) and backend.has_mutable_arrays
    min_seconds = _MIN_THREADED_CPU_SECONDS if can_race and not is_gpu else 0.0
    max_seconds = _MAX_CONCURRENT_SECONDS if can_race else _MAX_SERIAL_SECONDS
    start, number, elapsed = time.perf_counter(), 0, 0.0
    while number < RACE_CALLS or elapsed < min_seconds:
        if elapsed + cost.last_seconds > max_seconds:
            return
        yield number
        number += 1
        elapsed = time.perf_counter() - start
