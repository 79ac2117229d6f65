"""Several stations on one device, so that configurations are compiled and checked side by side.

They are processes and not threads, because many libraries compile in a kernel's first call, and a
call that crashes must take nobody else's with it.
"""

import math
from contextlib import suppress

from kernelmatch.core.failure import WorkerError
from kernelmatch.core.host_lock import exclusive_host_lock
from kernelmatch.core.machine import available_memory, core_count
from kernelmatch.measuring.backend_worker import BackendWorker
from kernelmatch.measuring.clients import BackendClient
from kernelmatch.verification.guarded_buffers import DEVICE_COPIES

_MOST = 8
_CONFIGURATIONS_EACH = 4
"""With fewer, a station takes longer to start than it saves."""
_OWN_BYTES = 1 << 30
"""A library's own memory, on the host and on a card."""
_HOST_COPIES = 4


class CompilePool:
    """Only one backend has any at a time."""

    def __init__(self) -> None:
        self._twins: list[BackendClient] = []
        self._unproved: list[BackendClient] = []

    def start(
        self, station: BackendClient, configurations: int, nbytes: int
    ) -> list[BackendClient]:
        """The station and its twins. It may be called early, before the station is open."""
        wanted = _count(station, configurations, nbytes) - 1
        kept = [each for each in self._twins if each.backend == station.backend]
        kept = kept[: _count(station, _MOST * _CONFIGURATIONS_EACH, nbytes) - 1]
        station.workers.run_concurrently(each.stop for each in self._twins if each not in kept)
        new = [station.clone() for _ in range(wanted - len(kept))]
        station.workers.run_concurrently(each.open for each in new)
        # A card in exclusive mode admits only one process.
        new = [each for each in new if each.open_failure is None]
        self._twins, self._unproved = kept + new, self._unproved + new
        for each in (station, *new):
            each.keeps_worker_after_error = True
        return [station, *self._twins[:wanted]]

    @exclusive_host_lock()
    def prove_clocks(self) -> None:
        """One by one, when nothing else is at work."""
        for each in self._unproved:
            if each.worker_pid:
                with suppress(WorkerError):  # Its next worker will try again.
                    each.call(BackendWorker.check_device_clock)
        self._unproved = []

    def stop(self) -> None:
        for each in self._twins:
            each.stop()
        self._twins = []

    def release(self) -> None:
        if self._twins:
            self._twins[0].workers.run_concurrently(each.release_workload for each in self._twins)


def _count(station: BackendClient, configurations: int, nbytes: int) -> int:
    limits = [
        _MOST,
        core_count(),
        math.ceil(configurations / _CONFIGURATIONS_EACH),
        available_memory() // (_OWN_BYTES + _HOST_COPIES * nbytes),
    ]
    if (device := station.record.device) and device.is_gpu:
        limits.append(device.memory_bytes // 2 // (_OWN_BYTES + (DEVICE_COPIES + 1) * nbytes))
    return max(1, min(limits))
