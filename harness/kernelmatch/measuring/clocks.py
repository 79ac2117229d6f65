"""Takes one sample, on the host's clock or on the device's."""

import time
from collections.abc import Callable
from typing import Protocol

from kernelmatch.backends.abilities.timer import MAX_BLOCK_SECONDS, DeviceTimer, HostClockTimer
from kernelmatch.core.call_log import observe_calls
from kernelmatch.results.records import Flag

Action = Callable[[], object]
ReadClock = Callable[[], float]

_MIN_BLOCK_SECONDS = 150e-6
_GENEROUS_BLOCK_SECONDS = 2e-3
_MAX_ATTEMPTS = 6
_MAX_CALLS_PER_TICK = 1_000_000


class Sampler(Protocol):
    """Times one piece of work. Its `flags` say if the times are not quite what the scope means."""

    flags: tuple[Flag, ...]

    def __call__(self) -> float:
        """Do the work once, and return its seconds."""


class HostSampler:
    """Times `action`, and the `wait` for the device after it, on the host's clock.

    Outside the clock, `reset` runs before each sample, and `keep` takes the action's result.
    """

    flags: tuple[Flag, ...] = ()

    def __init__(
        self,
        action: Action,
        wait: Action,
        now: ReadClock = time.perf_counter,
        reset: Action | None = None,
        keep: Callable[[object], None] | None = None,
    ) -> None:
        self._action, self._wait, self._now = action, wait, now
        self._reset, self._keep = reset, keep
        wait()

    def __call__(self) -> float:
        # Local names keep attribute look-ups out of the clock.
        action, wait, now = self._action, self._wait, self._now
        # Work shorter than a tick of the clock reads zero, so it is repeated until one passes.
        for calls in range(1, _MAX_CALLS_PER_TICK):
            if self._reset:
                self._reset()
                wait()
            start = now()
            result = action()
            wait()
            seconds = now() - start
            if self._keep:
                self._keep(result)
            del result  # Otherwise a repeat would free it inside the clock.
            if seconds > 0:
                return seconds / calls
        raise RuntimeError("the host's clock does not advance")


class DeviceSampler:
    """Times `action` on the device's clock, with a cold L2 cache and without the launch cost.

    A spin kernel blocks the stream until the host has queued all of the work behind it.
    """

    flags: tuple[Flag, ...] = ()

    def __init__(
        self,
        action: Action,
        timer: DeviceTimer,
        now: ReadClock = time.perf_counter,
        reset: Action | None = None,
    ) -> None:
        self._reset = reset
        self._action, self._timer, self._now = action, timer, now
        self._host_fallback: HostSampler | None = None
        with observe_calls() as log:
            self._attempt(0.0)  # The timer sets itself up on first use.
        if log.host_seconds:  # One that ran while the stream was blocked would go untimed.
            self._fall_back_on_host_clock()
            return
        if isinstance(timer, HostClockTimer):
            self.flags, self._block_seconds = ("includes_host_time",), 0.0
            return
        queue_seconds = self._attempt(0.0)[1]
        self._block_seconds = min(_MIN_BLOCK_SECONDS + 2 * queue_seconds, MAX_BLOCK_SECONDS)
        # Work that waits for the device outlasts any block, however long it is. So does work with
        # more launches than the driver will queue, since the rest wait for the block to end.
        generous = min(_GENEROUS_BLOCK_SECONDS + 2 * queue_seconds, MAX_BLOCK_SECONDS)
        attempts = 3 if queue_seconds < MAX_BLOCK_SECONDS else 1
        if all(self._attempt(generous)[1] > generous for _ in range(attempts)):
            self.flags, self._block_seconds = ("includes_host_time",), _MIN_BLOCK_SECONDS

    def __call__(self) -> float:
        if self._host_fallback:
            return self._host_fallback()
        block_seconds = self._block_seconds
        for _ in range(_MAX_ATTEMPTS):
            seconds, queue_seconds = self._attempt(block_seconds)
            if queue_seconds > block_seconds and not self.flags:
                # The device may have sat idle inside the sample, waiting for the host.
                block_seconds = min(2 * queue_seconds, MAX_BLOCK_SECONDS)
            elif seconds > 0:
                return seconds
        self.flags = ("includes_host_time",)
        if seconds > 0:
            return seconds
        # The work is too short for the device's clock, or that clock has stopped.
        return self._fall_back_on_host_clock()()

    def _fall_back_on_host_clock(self) -> HostSampler:
        self.flags = ("includes_host_time",)
        self._host_fallback = HostSampler(self._action, self._wait, self._now, self._reset)
        return self._host_fallback

    def _wait(self) -> None:
        self._timer.stop()
        self._timer.elapsed()

    def _attempt(self, block_seconds: float) -> tuple[float, float]:
        """Return the device's time for the work, and the host's time for queueing it."""
        timer = self._timer
        if self._reset:
            self._reset()
        start = self._now()
        timer.block_stream(block_seconds)
        timer.flush_l2()
        timer.start()
        self._action()
        timer.stop()
        queue_seconds = self._now() - start
        return timer.elapsed(), queue_seconds
