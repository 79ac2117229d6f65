"""Taking one sample, on the host's clock or on the device's."""

import time
from collections.abc import Callable
from typing import Protocol

from kernelmatch.backends.abilities.timer import MAX_BLOCK_SECONDS, DeviceTimer, HostClockTimer
from kernelmatch.results.records import Flag

Action = Callable[[], object]
ReadClock = Callable[[], float]

_LEAST_HOLD = 150e-6
_PROBING_HOLD = 2e-3
_TRIES = 6
_MOST_CALLS_IN_A_TICK = 1_000_000


class Sampler(Protocol):
    flags: tuple[Flag, ...]

    def __call__(self) -> float:
        """Do the work once, and return its seconds."""


class HostSampler:
    flags: tuple[Flag, ...] = ()

    def __init__(
        self,
        action: Action,
        wait: Action,
        now: ReadClock = time.perf_counter,
        reset: Action | None = None,
        keep: Callable[[object], None] | None = None,
    ) -> None:
        """Outside the clock, `reset` goes before each sample and `keep` takes its result."""
        self._action, self._wait, self._now = action, wait, now
        self._reset, self._keep = reset, keep
        wait()

    def __call__(self) -> float:
        action, wait, now = self._action, self._wait, self._now  # No look-ups inside the clock.
        # Work shorter than a tick of the clock reads zero, so it is repeated until one passes.
        for calls in range(1, _MOST_CALLS_IN_A_TICK):
            if self._reset:
                self._reset()
                wait()
            start = now()
            result = action()
            wait()
            seconds = now() - start
            if self._keep:
                self._keep(result)
            del result  # Or a repeat would free it inside the clock.
            if seconds > 0:
                return seconds / calls
        raise RuntimeError("the host's clock does not advance")


class DeviceSampler:
    """Queues the work behind a busy device, so that the cost of launching it is not counted."""

    flags: tuple[Flag, ...] = ()

    def __init__(
        self,
        action: Action,
        timeline: DeviceTimer,
        now: ReadClock = time.perf_counter,
        reset: Action | None = None,
    ) -> None:
        self._reset = reset
        self._action, self._timeline, self._now = action, timeline, now
        self._on_host: HostSampler | None = None
        self._attempt(0.0)  # The timeline sets itself up on first use.
        if isinstance(timeline, HostClockTimer):
            self.flags, self._hold = ("includes_host_time",), 0.0
            return
        queueing = self._attempt(0.0)[1]
        self._hold = min(_LEAST_HOLD + 2 * queueing, MAX_BLOCK_SECONDS)
        # Work that waits for the device outlasts any hold, however generous.
        generous = min(_PROBING_HOLD + 2 * queueing, MAX_BLOCK_SECONDS)
        if all(self._attempt(generous)[1] > generous for _ in range(3)):
            self.flags, self._hold = ("includes_host_time",), _LEAST_HOLD

    def __call__(self) -> float:
        if self._on_host:
            return self._on_host()
        hold = self._hold
        for _ in range(_TRIES):
            seconds, queueing = self._attempt(hold)
            if queueing > hold and not self.flags:
                # The device may have sat idle inside the sample, waiting for the host.
                hold = min(2 * queueing, MAX_BLOCK_SECONDS)
            elif seconds > 0:
                return seconds
        self.flags = ("includes_host_time",)
        if seconds > 0:
            return seconds
        # The work is too short for the device's clock, or that clock has stopped.
        self._on_host = HostSampler(self._action, self._wait, self._now, self._reset)
        return self._on_host()

    def _wait(self) -> None:
        self._timeline.stop()
        self._timeline.elapsed()

    def _attempt(self, hold: float) -> tuple[float, float]:
        """The device's seconds, and how long the host took to queue everything."""
        timeline = self._timeline
        if self._reset:
            self._reset()
        began = self._now()
        timeline.block_stream(hold)
        timeline.flush_l2()
        timeline.start()
        self._action()
        timeline.stop()
        queueing = self._now() - began
        return timeline.elapsed(), queueing
