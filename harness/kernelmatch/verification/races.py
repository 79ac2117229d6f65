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
WORN_OUT = "right at first but wrong after many calls"

_SERIAL_SECONDS, _CONCURRENT_SECONDS = 1.0, 15.0
_LEAST_CPU_SECONDS = 0.3
"""A CPU's races come in bursts, while the scheduler has the threads on different cores."""
_BUSY_SHARE = 0.05
_FURTHER_CALLS = 4


class CallCost:
    """How long the last call took, and whether any call kept other threads busy."""

    def __init__(self) -> None:
        self.seconds, self.used_threads = 0.0, False

    def __enter__(self) -> None:
        self._began = time.perf_counter(), time.process_time(), time.thread_time()

    def __exit__(self, *error: object) -> None:
        wall, process, thread = self._began
        self.seconds = time.perf_counter() - wall
        in_process = time.process_time() - process
        self.used_threads |= in_process - (time.thread_time() - thread) > _BUSY_SHARE * in_process


def _call_numbers(backend: Backend, cost: CallCost) -> Iterator[int]:
    """Code that cannot race gets little time, since a slow baseline would take up most of a run.

    Immutable arrays leave nothing to race for.
    """
    is_gpu = backend.device.is_gpu
    is_concurrent = is_gpu or (cost.used_threads and backend.runs_custom_kernels)
    can_race = is_concurrent and backend.has_mutable_arrays
    least_seconds = _LEAST_CPU_SECONDS if can_race and not is_gpu else 0.0
    most_seconds = _CONCURRENT_SECONDS if can_race else _SERIAL_SECONDS
    began, number, spent = time.perf_counter(), 0, 0.0
    while (number < RACE_CALLS or spent < least_seconds) and spent + cost.seconds <= most_seconds:
        yield number
        number, spent = number + 1, time.perf_counter() - began


def require_repeatable(
    rig: GuardedBuffers,
    compiled: CompiledKernel,
    passed: Sequence[Array],
    cost: CallCost,
    on_step: Callable[[str], object],
) -> None:
    """`passed` are the results of the last call. Only results with other bits need judging."""
    if next(_call_numbers(rig.backend, cost), None) is None:
        return
    passed = [result.copy() for result in passed]

    def new_results(number: int) -> list[Array]:
        on_step(f"checking many calls on {rig.problem.label}")
        with cost:
            got, _ = checked_call(rig, compiled, POISONS[number % 2], if_new=True)
        return [] if all(map(identical, got, passed)) else got

    # Comparing on a GPU saves the download. On a CPU, NumPy compares several times as fast.
    with (
        rig.comparing_on_device(rig.bind_problem(compiled))
        if rig.backend.device.is_gpu
        else nullcontext()
    ):
        for number in _call_numbers(rig.backend, cost):
            if (got := new_results(number)) and (mismatch := rig.problem.mismatch(got)):
                got = [result.copy() for result in got]
                require_no_stray_writes(rig)
                later = map(new_results, range(_FURTHER_CALLS))
                recovers = any(not again or rig.problem.accepts(again) for again in later)
                fault = INTERMITTENT if recovers else WORN_OUT
                advice = "" if recovers else "Look for state kept between calls, or for a race"
                raise WrongResultError(fault, rig.problem, mismatch, got, advice)
        require_no_stray_writes(rig)
