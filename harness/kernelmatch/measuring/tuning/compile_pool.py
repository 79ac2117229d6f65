"""Several stations on one device, so that configurations are compiled and checked side by side.

They are processes and not threads, because many libraries compile in a kernel's first call, and a
call that crashes must take nobody else's with it.
"""

import math
from contextlib import suppress

from kernelmatch.core.failure import WorkerError
from kernelmatch.core.host_lock import machine_alone
from kernelmatch.core.machine import available_memory, core_count
from kernelmatch.measuring.backend_worker import Bench
from kernelmatch.measuring.clients import Station
from kernelmatch.verification.guarded_buffers import DEVICE_COPIES

_MOST = 8
_CONFIGURATIONS_EACH = 4
"""With fewer, a station takes longer to start than it saves."""
_OWN_BYTES = 1 << 30
"""A library's own memory, on the host and on a card."""
_HOST_COPIES = 4


class Scouts:
    """Only one backend has any at a time."""

    def __init__(self) -> None:
        self._twins: list[Station] = []
        self._unproved: list[Station] = []

    def start(self, station: Station, configurations: int, nbytes: int) -> list[Station]:
        """The station and its twins. It may be called early, before the station is open."""
        wanted = _count(station, configurations, nbytes) - 1
        kept = [each for each in self._twins if each.backend == station.backend]
        kept = kept[: _count(station, _MOST * _CONFIGURATIONS_EACH, nbytes) - 1]
        station.crew.side_by_side(each.stop for each in self._twins if each not in kept)
        new = [station.twin() for _ in range(wanted - len(kept))]
        station.crew.side_by_side(each.open for each in new)
        # A card in exclusive mode admits only one process.
        new = [each for each in new if each.absence is None]
        self._twins, self._unproved = kept + new, self._unproved + new
        for each in (station, *new):
            each.is_forgiving = True
        return [station, *self._twins[:wanted]]

    @machine_alone()
    def prove_clocks(self) -> None:
        """One by one, when nothing else is at work."""
        for each in self._unproved:
            if each.worker_id:
                with suppress(WorkerError):  # Its next worker will try again.
                    each.call(Bench.prove_clock)
        self._unproved = []

    def stop(self) -> None:
        for each in self._twins:
            each.stop()
        self._twins = []

    def release(self) -> None:
        if self._twins:
            self._twins[0].crew.side_by_side(each.release for each in self._twins)


def _count(station: Station, configurations: int, nbytes: int) -> int:
    limits = [
        _MOST,
        core_count(),
        math.ceil(configurations / _CONFIGURATIONS_EACH),
        available_memory() // (_OWN_BYTES + _HOST_COPIES * nbytes),
    ]
    if (device := station.record.device) and device.is_gpu:
        limits.append(device.memory_bytes // 2 // (_OWN_BYTES + (DEVICE_COPIES + 1) * nbytes))
    return max(1, min(limits))
