"""Runs several workers on one device, to compile and verify configurations in parallel.

They are processes and not threads, because many libraries compile in a kernel's first call, and a
call that crashes must not bring the others down.
"""

import math
from contextlib import suppress

from kernelmatch.core.failure import WorkerError
from kernelmatch.core.host_lock import exclusive_host_lock
from kernelmatch.core.machine import available_memory, core_count
from kernelmatch.measuring.backend_worker import BackendWorker
from kernelmatch.measuring.clients import BackendClient
from kernelmatch.measuring.runner import HOST_COPIES
from kernelmatch.verification.guarded_buffers import DEVICE_COPIES

_MAX_WORKERS = 8
_MIN_CONFIGURATIONS_PER_WORKER = 4
"""With fewer, a worker takes longer to start than it saves."""
_LIBRARY_BYTES = 1 << 30
"""The memory that a library needs for itself, both on the host and on a GPU."""


class CompilePool:
    """The extra workers of a search, which are clones of one backend's client at a time."""

    def __init__(self) -> None:
        self._clones: list[BackendClient] = []
        self._with_unchecked_clock: list[BackendClient] = []

    def start(self, client: BackendClient, configurations: int, nbytes: int) -> list[BackendClient]:
        """Return the client, which need not be open yet, and as many clones as will be of use."""
        max_workers = _max_workers(client, nbytes)
        useful_workers = math.ceil(configurations / _MIN_CONFIGURATIONS_PER_WORKER)
        clone_count = max(1, min(max_workers, useful_workers)) - 1
        # Spare clones stay while they fit, since a later search may have a larger space.
        kept = [clone for clone in self._clones if clone.backend == client.backend]
        kept = kept[: max_workers - 1]
        client.workers.run_concurrently(clone.stop for clone in self._clones if clone not in kept)
        new = [client.clone() for _ in range(clone_count - len(kept))]
        client.workers.run_concurrently(clone.open for clone in new)
        # A GPU in exclusive mode admits only one process.
        new = [clone for clone in new if clone.open_failure is None]
        self._clones = kept + new
        self._with_unchecked_clock += new
        for member in (client, *new):
            member.keeps_worker_after_error = True
        return [client, *self._clones[:clone_count]]

    @exclusive_host_lock()
    def check_clocks(self) -> None:
        """Test the new workers' device clocks one by one, while nothing else is running."""
        for clone in self._with_unchecked_clock:
            if clone.worker_pid:
                with suppress(WorkerError):  # Its next worker will try again.
                    clone.call(BackendWorker.check_device_clock)
        self._with_unchecked_clock = []

    def release_workload(self) -> None:
        if self._clones:
            workers = self._clones[0].workers
            workers.run_concurrently(clone.release_workload for clone in self._clones)

    def stop(self) -> None:
        for clone in self._clones:
            clone.stop()
        self._clones = []


def _max_workers(client: BackendClient, nbytes: int) -> int:
    """Return how many workers the cores and the memory allow, for a workload of `nbytes`."""
    limits = [
        _MAX_WORKERS,
        core_count(),
        available_memory() // (_LIBRARY_BYTES + HOST_COPIES * nbytes),
    ]
    if (device := client.record.device) and device.is_gpu:
        limits.append(device.memory_bytes // 2 // (_LIBRARY_BYTES + (DEVICE_COPIES + 1) * nbytes))
    return max(1, min(limits))
