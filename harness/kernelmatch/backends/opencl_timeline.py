"""The OpenCL device clock: two markers, so that a kernel may be any number of commands."""

import statistics
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

# NVIDIA reports a 4 MB cache on a card with 50 MB, so the reported size is only a lower limit.
_LEAST_SCRUB_BYTES = 256 << 20
_CALIBRATION_STEPS = 50_000
_OVERHEAD_SAMPLES = 31


class OpenCLTimeline:
    def __init__(self, cl: Any, queue: Any) -> None:
        """`cl` is the pyopencl module."""
        self._cl, self._queue = cl, queue
        source = Path(__file__).with_suffix(".cl").read_text()
        program = cl.Program(queue.context, source).build()
        self._hold, self._scrub, self._stream = program.hold, program.scrub, program.stream
        self._sink = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, 4)
        self._start: Any = None
        self._stop: Any = None
        quickest = min(_duration(self._run_steps(_CALIBRATION_STEPS)) for _ in range(4))
        self._steps_per_second = _CALIBRATION_STEPS / quickest

    def _run_steps(self, steps: int) -> Any:
        return self._hold(self._queue, (1,), (1,), self._sink, np.uint32(min(steps, 2**32 - 1)))

    @cached_property
    def _scrub_buffer(self) -> Any:
        device = self._queue.device
        wanted = max(_LEAST_SCRUB_BYTES, 4 * device.global_mem_cache_size)
        nbytes = min(wanted, device.global_mem_size // 8, device.max_mem_alloc_size) // 4096 * 4096
        buffer = self._cl.Buffer(self._queue.context, self._cl.mem_flags.READ_WRITE, nbytes)
        self._cl.enqueue_fill_buffer(self._queue, buffer, np.uint32(0), 0, nbytes)
        return buffer

    @cached_property
    def _marker_overhead(self) -> float:
        """What two markers read beyond the commands' own events, found with an empty kernel."""
        excesses = []
        for _ in range(_OVERHEAD_SAMPLES):
            self.hold(300e-6)
            self.scrub()
            self.start()
            empty = self._run_steps(0)
            self.stop()
            excesses.append(self._between_markers() - _duration(empty))
        return statistics.median(excesses)

    def hold(self, seconds: float) -> None:
        # A quarter more, because clocks rise and the hold must not be shorter than asked.
        self._run_steps(round(1.25 * seconds * self._steps_per_second))

    def scrub(self) -> None:
        self._scrub(self._queue, (self._scrub_buffer.size // 16,), None, self._scrub_buffer)

    def stream(self, target: Any, source: Any) -> None:
        group = min(256, self._queue.device.max_work_group_size)
        self._stream(self._queue, (target.size // 16,), (group,), target, source)

    def start(self) -> None:
        self._start = self._cl.enqueue_marker(self._queue)

    def stop(self) -> None:
        self._stop = self._cl.enqueue_marker(self._queue)
        self._queue.flush()

    def elapsed(self) -> float:
        return self._between_markers() - self._marker_overhead

    def _between_markers(self) -> float:
        self._stop.wait()
        return float(self._stop.profile.end - self._start.profile.end) / 1e9


def _duration(event: Any) -> float:
    event.wait()
    return float(event.profile.end - event.profile.start) / 1e9
