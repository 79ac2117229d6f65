"""Times work on a device's own clock, checks that clock, and falls back on the host's."""

import time
from collections.abc import Callable
from typing import Protocol

HostClock = Callable[[], float]

MAX_BLOCK_SECONDS = 0.2
"""A display's watchdog resets the card after 2 seconds, and a throttled card spins for longer."""
FIRST_SPIN_SECONDS = 2e-3
_MAX_SPIN_SECONDS = MAX_BLOCK_SECONDS / 2
_RELATIVE_TOLERANCE = 0.25
_MAX_TRIES = 14
_AGREEMENTS_NEEDED = 2
"""One agreement could be a stall of the host that happened to fall between two wrong timestamps."""


class Stopwatch(Protocol):
    """Measures the device's time between two points in a stream. Only `elapsed` waits."""

    def start(self) -> None: ...

    def stop(self) -> None: ...

    def elapsed(self) -> float:
        """Return the seconds from `start` to `stop`."""


class DeviceTimer(Stopwatch, Protocol):
    """A stopwatch on the kernels' stream, with the two kernels that prepare a sample."""

    def block_stream(self, seconds: float) -> None:
        """Keep the stream busy for at least this long, so that the launch cost is hidden."""

    def flush_l2(self) -> None:
        """Evict the cache by reading. Writing would leave dirty lines for the kernel to flush."""


def find_clock_fault(
    stopwatch: Stopwatch,
    spin: Callable[[float], object],
    synchronize: Callable[[], object],
    now: HostClock,
) -> str:
    """Compare a device's clock with the host's. Return what it reads wrongly, or "" if nothing.

    `spin` keeps the device busy for a time that need only be in proportion to its argument.
    A busy host reads too long, but by no more for a longer spin. So each disagreement doubles the
    spin, which drowns the host's delays and leaves a clock's error as it was.
    """

    def time_spins(before_start: float, after_start: float) -> tuple[float, float]:
        synchronize()
        began = now()
        spin(before_start)
        stopwatch.start()
        spin(after_start)
        stopwatch.stop()
        synchronize()
        host_seconds = now() - began
        return stopwatch.elapsed(), host_seconds

    spin_seconds, agreements, fault = FIRST_SPIN_SECONDS, 0, ""
    for _ in range(_MAX_TRIES):
        on_device, on_host = time_spins(0.0, spin_seconds)
        if not abs(on_device - on_host) < _RELATIVE_TOLERANCE * on_host:
            fault = f"read {on_device * 1e3:.3g} ms where the host read {on_host * 1e3:.3g} ms"
        elif time_spins(spin_seconds, 0.0)[0] > _RELATIVE_TOLERANCE * on_device:
            fault = "counted work that was queued before the start"
        else:
            agreements += 1
            if agreements == _AGREEMENTS_NEEDED:
                return ""
            continue
        if on_host < _MAX_SPIN_SECONDS:
            spin_seconds *= 2
    return fault


def host_clock_note(device_name: str, fault: str) -> str:
    """Return the note that tells a reader why a HostClockTimer is in use."""
    return (
        f"the clock of {device_name} does not hold ({fault}), so kernel times are "
        "the host's, and include the launch and the wait"
    )


class HostClockTimer:
    """A DeviceTimer that reads the host's clock, so its times include the launch and the wait."""

    def __init__(
        self,
        device_timer: DeviceTimer,
        synchronize: Callable[[], object],
        now: HostClock = time.perf_counter,
    ) -> None:
        self._device_timer, self._synchronize, self._now = device_timer, synchronize, now
        self._started_at = 0.0

    def block_stream(self, seconds: float) -> None:
        self._device_timer.block_stream(seconds)

    def flush_l2(self) -> None:
        self._device_timer.flush_l2()

    def start(self) -> None:
        self._synchronize()
        self._started_at = self._now()

    def stop(self) -> None:
        """Do nothing, because the reading ends in `elapsed`, once the device has finished."""

    def elapsed(self) -> float:
        self._synchronize()
        return self._now() - self._started_at
