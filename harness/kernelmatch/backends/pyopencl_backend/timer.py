"""Times OpenCL work between two device timestamps, so that a kernel may be several commands."""

import statistics
import time
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kernelmatch.backends.abilities.timer import (
    FIRST_SPIN_SECONDS,
    MAX_BLOCK_SECONDS,
    DeviceTimer,
    HostClock,
    HostClockTimer,
    Stopwatch,
    find_clock_fault,
    host_clock_note,
)
from kernelmatch.backends.base import Backend

# NVIDIA reports a 4 MB cache on a card with 50 MB, so the reported size is only a lower limit.
_MIN_FLUSH_BYTES = 256 << 20
_CALIBRATION_STEPS = 50_000
_MAX_STEPS = 2**32 - 1
_OVERHEAD_SAMPLES = 31


class ClockCheck(NamedTuple):
    """The outcome of checking a device's timestamps."""

    is_usable: bool
    fault: str
    """What was found wrong, even if another kind of timestamp works. It is empty if nothing was."""


class OpenCLTimer:
    """A DeviceTimer made of OpenCL's profiling events and the kernels in timer.cl."""

    def __init__(self, cl: Any, queue: Any, now: HostClock = time.perf_counter) -> None:
        """`cl` is the pyopencl module."""
        self._cl, self._queue, self._now = cl, queue, now
        source = Path(__file__).with_suffix(".cl").read_text()
        program = cl.Program(queue.context, source).build()
        self._block_kernel, self._flush_kernel = program.block_stream, program.flush_l2
        self._sink = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, 4)
        self._stopwatch = _CommandStopwatch(queue, partial(cl.enqueue_marker, queue))
        self._are_events_reliable = False

    def block_stream(self, seconds: float) -> None:
        # It spins for a quarter more, because clock rates rise and the block must not fall short.
        self._spin(round(1.25 * min(seconds, MAX_BLOCK_SECONDS) * self._steps_per_second))

    def flush_l2(self) -> None:
        self._flush_kernel(self._queue, (self._flush_buffer.size // 16,), None, self._flush_buffer)

    def start(self) -> None:
        self._stopwatch.start()

    def stop(self) -> None:
        self._stopwatch.stop()

    def elapsed(self) -> float:
        """This is zero or less for work that is too short to tell from the timestamps' own cost."""
        return self._stopwatch.elapsed() - self._timestamp_overhead

    def choose_timestamps(self) -> ClockCheck:
        """Check markers against the host's clock, and turn to buffer fills if markers fail."""
        spin_stopwatch = _SpinStopwatch(self._spin)
        if fault := self._find_fault(spin_stopwatch, spin_stopwatch.spin):
            return ClockCheck(False, f"its events {fault}")
        self._are_events_reliable = True
        self.block_stream(0.0)  # This calibrates the spin, which would spoil the first comparison.
        marker_fault = self._find_fault(self._stopwatch, self.block_stream)
        if not marker_fault:
            return ClockCheck(True, "")
        # Intel stamps a marker as it enters the pipeline. A fill waits for the work before it.
        fill = partial(self._cl.enqueue_fill_buffer, self._queue, self._sink, np.uint32(0), 0, 4)
        self._stopwatch = _CommandStopwatch(self._queue, fill)
        fill_fault = self._find_fault(self._stopwatch, self.block_stream)
        return ClockCheck(not fill_fault, f"its markers {marker_fault}")

    def _find_fault(self, stopwatch: Stopwatch, spin: Callable[[float], None]) -> str:
        try:
            return find_clock_fault(stopwatch, spin, self._queue.finish, self._now)
        except self._cl.Error as error:
            if error.code != self._cl.status_code.PROFILING_INFO_NOT_AVAILABLE:
                raise
            return "carry no time"

    def _spin(self, steps: int) -> Any:
        """Queue the blocking kernel, and return its event."""
        step_count = np.uint32(min(steps, _MAX_STEPS))
        return self._block_kernel(self._queue, (1,), (1,), self._sink, step_count)

    @cached_property
    def _steps_per_second(self) -> float:
        if self._are_events_reliable:
            quickest = min(_duration(self._spin(_CALIBRATION_STEPS)) for _ in range(4))
            return _CALIBRATION_STEPS / quickest
        # The host's readings include the launch and the wait, so the spin must dwarf those.
        launch_seconds = self._spin_seconds_on_host(0)
        min_seconds = min(max(FIRST_SPIN_SECONDS, 5 * launch_seconds), MAX_BLOCK_SECONDS / 2)
        steps = _CALIBRATION_STEPS
        seconds = self._spin_seconds_on_host(steps)
        while seconds < min_seconds and 2 * steps <= _MAX_STEPS:
            steps *= 2
            seconds = self._spin_seconds_on_host(steps)
        return steps / seconds

    def _spin_seconds_on_host(self, steps: int) -> float:
        readings = []
        for _ in range(3):
            self._queue.finish()
            began = self._now()
            self._spin(steps)
            self._queue.finish()
            readings.append(self._now() - began)
        return min(readings)

    @cached_property
    def _flush_buffer(self) -> Any:
        device = self._queue.device
        wanted = max(_MIN_FLUSH_BYTES, 4 * device.global_mem_cache_size)
        nbytes = min(wanted, device.global_mem_size // 8, device.max_mem_alloc_size) // 4096 * 4096
        buffer = self._cl.Buffer(self._queue.context, self._cl.mem_flags.READ_WRITE, nbytes)
        self._cl.enqueue_fill_buffer(self._queue, buffer, np.uint32(0), 0, nbytes)
        return buffer

    @cached_property
    def _timestamp_overhead(self) -> float:
        """Measure how much more two timestamps read than an empty kernel's own event does."""
        excesses = []
        for _ in range(_OVERHEAD_SAMPLES):
            self.block_stream(300e-6)
            self.flush_l2()
            self.start()
            empty_kernel = self._spin(0)
            self.stop()
            excesses.append(self._stopwatch.elapsed() - _duration(empty_kernel))
        return statistics.median(excesses)


def checked_opencl_timer(backend: Backend, timer: OpenCLTimer) -> DeviceTimer:
    """Return the timer if a GPU's timestamps work, or else the host's clock. Note any fault."""
    host_timer = HostClockTimer(timer, backend.synchronize)
    if not backend.device.is_gpu:  # On a CPU, only `block_stream` is ever used.
        return host_timer
    is_usable, fault = timer.choose_timestamps()
    if not is_usable:
        backend.add_note(host_clock_note(backend.device.name, fault))
        return host_timer
    if fault:
        name = backend.device.name
        backend.add_note(f"{name} is timed between small buffer fills, because {fault}")
    return timer


class _CommandStopwatch:
    """Reads from the end of one command, such as a marker, to the end of another."""

    def __init__(self, queue: Any, enqueue: Callable[[], Any]) -> None:
        self._queue, self._enqueue = queue, enqueue
        self._start_event: Any = None
        self._stop_event: Any = None

    def start(self) -> None:
        self._start_event = self._enqueue()

    def stop(self) -> None:
        self._stop_event = self._enqueue()
        self._queue.flush()

    def elapsed(self) -> float:
        self._stop_event.wait()
        return float(self._stop_event.profile.end - self._start_event.profile.end) / 1e9


class _SpinStopwatch:
    """Reads the last spin's own event. Checking it shows whether calibration may rely on events."""

    def __init__(self, spin_steps: Callable[[int], Any]) -> None:
        self._spin_steps = spin_steps
        self._last_event: Any = None

    def spin(self, seconds: float) -> None:
        """Spin at a guessed rate, since there is no clock yet to find the true one with."""
        steps = round(seconds / FIRST_SPIN_SECONDS * _CALIBRATION_STEPS)
        self._last_event = self._spin_steps(steps)

    def start(self) -> None:
        """Do nothing, because the event has its own start."""

    def stop(self) -> None:
        """Do nothing, because the event has its own end."""

    def elapsed(self) -> float:
        return _duration(self._last_event)


def _duration(event: Any) -> float:
    event.wait()
    return float(event.profile.end - event.profile.start) / 1e9
