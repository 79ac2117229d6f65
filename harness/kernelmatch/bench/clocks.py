"""Taking one sample, on the host's clock or on the device's."""

import time
from collections.abc import Callable
from typing import Protocol

from kernelmatch.backends.base import DeviceTimeline
from kernelmatch.runs.records import Flag

Action = Callable[[], object]
Now = Callable[[], float]

_SHORTEST = 1e-8
_LEAST_HOLD = 150e-6
_PROBING_HOLD = 2e-3
_TRIES = 6


class Sampler(Protocol):
    flags: tuple[Flag, ...]

    def __call__(self) -> float:
        """Do the work once, and return its seconds."""


class HostSampler:
    flags: tuple[Flag, ...] = ()

    def __init__(self, action: Action, wait: Action, now: Now = time.perf_counter) -> None:
        self._action, self._wait, self._now = action, wait, now
        wait()

    def __call__(self) -> float:
        start = self._now()
        self._action()
        self._wait()
        return max(self._now() - start, _SHORTEST)


class DeviceSampler:
    """Queues the work behind a busy device, so that the cost of launching it is not counted."""

    flags: tuple[Flag, ...] = ()

    def __init__(
        self, action: Action, timeline: DeviceTimeline, now: Now = time.perf_counter
    ) -> None:
        self._action, self._timeline, self._now = action, timeline, now
        self._attempt(0.0)  # The timeline sets itself up on first use.
        queueing = self._attempt(0.0)[1]
        self._hold = _LEAST_HOLD + 2 * queueing
        # Work that waits for the device outlasts any hold, however generous.
        generous = _PROBING_HOLD + 2 * queueing
        if all(self._attempt(generous)[1] > generous for _ in range(3)):
            self.flags, self._hold = ("includes_host_time",), _LEAST_HOLD

    def __call__(self) -> float:
        hold = self._hold
        for _ in range(_TRIES):
            seconds, queueing = self._attempt(hold)
            if queueing <= hold or self.flags:
                return seconds
            # The device may have sat idle inside the sample, waiting for the host.
            hold = 2 * max(hold, queueing)
        self.flags = ("includes_host_time",)
        return seconds

    def _attempt(self, hold: float) -> tuple[float, float]:
        """The device's seconds, and how long the host took to queue everything."""
        timeline = self._timeline
        began = self._now()
        timeline.hold(hold)
        timeline.scrub()
        timeline.start()
        self._action()
        timeline.stop()
        queueing = self._now() - began
        return max(timeline.elapsed(), _SHORTEST), queueing
