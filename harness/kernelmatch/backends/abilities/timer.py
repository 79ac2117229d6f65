"""Proving a device's clock against the host's, and standing in for one that fails."""

import time
from collections.abc import Callable
from typing import Protocol

from kernelmatch.backends.abilities.transfers import DeviceTimer

__all__ = ["MAX_BLOCK_SECONDS", "DeviceTimer", "HostClockTimer"]

Now = Callable[[], float]

MAX_BLOCK_SECONDS = 0.2
"""Seconds. A display's watchdog resets the card at 2, and a throttled card spins for longer."""
FIRST_SPIN = 2e-3
_LONG_SPIN = MAX_BLOCK_SECONDS / 2
_TOLERANCE = 0.25
_TRIES = 14
_AGREEMENTS = 2
"""One could be a stall of the host that happened to fall between two wrong stamps."""


class Clock(Protocol):
    def start(self) -> None: ...

    def stop(self) -> None: ...

    def elapsed(self) -> float: ...


def clock_fault(
    clock: Clock, spin: Callable[[float], object], wait: Callable[[], object], now: Now
) -> str:
    """What the clock reads wrongly, or "" if it holds. `spin` need only keep to proportion.

    A busy host reads too long, but by no more for a longer spin. So each disagreement doubles the
    spin, which drowns the host's delays and leaves a clock's error as it was.
    """

    def timed(before: float, between: float) -> tuple[float, float]:
        wait()
        began = now()
        spin(before)
        clock.start()
        spin(between)
        clock.stop()
        wait()
        host = now() - began
        return clock.elapsed(), host

    seconds, agreements, fault = FIRST_SPIN, 0, ""
    for _ in range(_TRIES):
        reading, host = timed(0.0, seconds)
        if not abs(reading - host) < _TOLERANCE * host:
            fault = f"read {reading * 1e3:.3g} ms where the host read {host * 1e3:.3g} ms"
        elif timed(seconds, 0.0)[0] > _TOLERANCE * reading:
            fault = "counted work that was queued before the start"
        elif (agreements := agreements + 1) == _AGREEMENTS:
            return ""
        else:
            continue
        if host < _LONG_SPIN:
            seconds *= 2
    return fault


def host_clock_note(backend: str, device: str, fault: str) -> str:
    return (
        f"{backend}: the clock of {device} does not hold ({fault}), so kernel times are "
        "the host's, and include the launch and the wait"
    )


class HostClockTimer:
    """A device's queue with the host's clock. Its readings include the launch and the wait."""

    def __init__(
        self, device: DeviceTimer, wait: Callable[[], object], now: Now = time.perf_counter
    ) -> None:
        self._device, self._wait, self._now = device, wait, now
        self._start = 0.0

    def block_stream(self, seconds: float) -> None:
        self._device.block_stream(seconds)

    def flush_l2(self) -> None:
        self._device.flush_l2()

    def start(self) -> None:
        self._wait()
        self._start = self._now()

    def stop(self) -> None:
        """The reading ends in `elapsed`, after its wait."""

    def elapsed(self) -> float:
        self._wait()
        return self._now() - self._start
