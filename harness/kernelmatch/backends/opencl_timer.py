"""The OpenCL device clock: two stamps, so that a kernel may be any number of commands."""

import statistics
import time
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from kernelmatch.backends.abilities.timer import (
    FIRST_SPIN,
    MAX_BLOCK_SECONDS,
    Clock,
    Now,
    clock_fault,
)

# NVIDIA reports a 4 MB cache on a card with 50 MB, so the reported size is only a lower limit.
_LEAST_SCRUB_BYTES = 256 << 20
_CALIBRATION_STEPS = 50_000
_MOST_STEPS = 2**32 - 1
_OVERHEAD_SAMPLES = 31


class _Stamps:
    """Reads from the end of one command to the end of another."""

    def __init__(self, queue: Any, enqueue: Callable[[], Any]) -> None:
        self._queue, self._enqueue = queue, enqueue
        self._start: Any = None
        self._stop: Any = None

    def start(self) -> None:
        self._start = self._enqueue()

    def stop(self) -> None:
        self._stop = self._enqueue()
        self._queue.flush()

    def elapsed(self) -> float:
        self._stop.wait()
        return float(self._stop.profile.end - self._start.profile.end) / 1e9


class _OwnEvent:
    """Reads the last spin's own event, as its calibration and the stamps' overhead do."""

    def __init__(self, run_steps: Callable[[int], Any]) -> None:
        self._run_steps = run_steps
        self._last: Any = None

    def spin(self, seconds: float) -> None:
        """At a guessed rate, since there is no clock yet to find the true one."""
        self._last = self._run_steps(round(seconds / FIRST_SPIN * _CALIBRATION_STEPS))

    def start(self) -> None:
        """The event has its own."""

    stop = start

    def elapsed(self) -> float:
        return _duration(self._last)


class OpenCLTimer:
    def __init__(self, cl: Any, queue: Any, now: Now = time.perf_counter) -> None:
        """`cl` is the pyopencl module."""
        self._cl, self._queue, self._now = cl, queue, now
        source = Path(__file__).with_suffix(".cl").read_text()
        program = cl.Program(queue.context, source).build()
        self._hold, self._scrub, self._stream = program.hold, program.scrub, program.stream
        self._sink = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, 4)
        self._stamps = _Stamps(queue, partial(cl.enqueue_marker, queue))
        self._events_hold = False

    def prove(self) -> tuple[bool, str]:
        """Choose stamps that hold. Whether there are any, and what was found wrong, if anything."""
        own = _OwnEvent(self._run_steps)
        if fault := self._fault(own, own.spin):
            return False, f"its events {fault}"
        self._events_hold = True
        self.block_stream(0.0)  # Calibrates the spin, which would spoil the first comparison.
        if not (fault := self._fault(self._stamps, self.block_stream)):
            return True, ""
        # Intel stamps a marker as it enters the pipeline. A fill waits for the work before it.
        fill = partial(self._cl.enqueue_fill_buffer, self._queue, self._sink, np.uint32(0), 0, 4)
        self._stamps = _Stamps(self._queue, fill)
        return not self._fault(self._stamps, self.block_stream), f"its markers {fault}"

    def _fault(self, clock: Clock, spin: Callable[[float], None]) -> str:
        try:
            return clock_fault(clock, spin, self._queue.finish, self._now)
        except self._cl.Error as error:
            if error.code != self._cl.status_code.PROFILING_INFO_NOT_AVAILABLE:
                raise
            return "carry no time"

    @cached_property
    def _steps_per_second(self) -> float:
        if self._events_hold:
            quickest = min(_duration(self._run_steps(_CALIBRATION_STEPS)) for _ in range(4))
            return _CALIBRATION_STEPS / quickest
        # The host's readings include the launch and the wait, so the spin must dwarf those.
        enough = min(max(FIRST_SPIN, 5 * self._host_seconds(0)), MAX_BLOCK_SECONDS / 2)
        steps = _CALIBRATION_STEPS
        while (seconds := self._host_seconds(steps)) < enough and 2 * steps <= _MOST_STEPS:
            steps *= 2
        return steps / seconds

    def _host_seconds(self, steps: int) -> float:
        readings = []
        for _ in range(3):
            self._queue.finish()
            began = self._now()
            self._run_steps(steps)
            self._queue.finish()
            readings.append(self._now() - began)
        return min(readings)

    def _run_steps(self, steps: int) -> Any:
        return self._hold(self._queue, (1,), (1,), self._sink, np.uint32(min(steps, _MOST_STEPS)))

    @cached_property
    def _scrub_buffer(self) -> Any:
        device = self._queue.device
        wanted = max(_LEAST_SCRUB_BYTES, 4 * device.global_mem_cache_size)
        nbytes = min(wanted, device.global_mem_size // 8, device.max_mem_alloc_size) // 4096 * 4096
        buffer = self._cl.Buffer(self._queue.context, self._cl.mem_flags.READ_WRITE, nbytes)
        self._cl.enqueue_fill_buffer(self._queue, buffer, np.uint32(0), 0, nbytes)
        return buffer

    @cached_property
    def _stamp_overhead(self) -> float:
        """What two stamps read beyond the commands' own events, found with an empty kernel."""
        excesses = []
        for _ in range(_OVERHEAD_SAMPLES):
            self.block_stream(300e-6)
            self.flush_l2()
            self.start()
            empty = self._run_steps(0)
            self.stop()
            excesses.append(self._stamps.elapsed() - _duration(empty))
        return statistics.median(excesses)

    def block_stream(self, seconds: float) -> None:
        # A quarter more, because clocks rise and the hold must not be shorter than asked.
        self._run_steps(round(1.25 * min(seconds, MAX_BLOCK_SECONDS) * self._steps_per_second))

    def flush_l2(self) -> None:
        self._scrub(self._queue, (self._scrub_buffer.size // 16,), None, self._scrub_buffer)

    def stream(self, target: Any, source: Any) -> None:
        group = min(256, self._queue.device.max_work_group_size)
        self._stream(self._queue, (target.size // 16,), (group,), target, source)

    def start(self) -> None:
        self._stamps.start()

    def stop(self) -> None:
        self._stamps.stop()

    def elapsed(self) -> float:
        """Zero or less, for work too short to tell from the stamps' own cost."""
        return self._stamps.elapsed() - self._stamp_overhead


def _duration(event: Any) -> float:
    event.wait()
    return float(event.profile.end - event.profile.start) / 1e9
