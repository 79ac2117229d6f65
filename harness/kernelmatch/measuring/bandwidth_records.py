"""Adds to a run the plain transfers that its cases are compared with."""

from collections.abc import Collection
from dataclasses import replace

from kernelmatch.backends import backend_class
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.failure import WorkerError
from kernelmatch.core.host_lock import exclusive_host_lock
from kernelmatch.core.presets import SamplingBudget
from kernelmatch.core.scopes import KERNEL
from kernelmatch.measuring.backend_worker import BackendWorker
from kernelmatch.measuring.clients import BackendClient
from kernelmatch.measuring.job_scope import time_reading
from kernelmatch.measuring.trial import Trial
from kernelmatch.results.records import RunRecord, Timing
from kernelmatch.results.statistics import summarise

# A correct kernel can beat a copy, by only reading or by stopping early, but rarely this much.
# A CPU gets more room, because its data may stay in the cache.
_MAX_SPEEDUP_OVER_COPY_ON_GPU = 3
_MAX_SPEEDUP_OVER_COPY_ON_CPU = 10
_MIN_BYTES_TO_FLAG = 1 << 20


class BandwidthRecorder:
    """Times a copy on each device, transfers over each GPU's bus, and the reading of job files."""

    def __init__(
        self, run: RunRecord, clients: Collection[BackendClient], budget: SamplingBudget
    ) -> None:
        self._run, self._clients, self._budget = run, clients, budget

    def flag_if_beyond_ceiling(self, trial: Trial) -> None:
        """Record the ceiling for the trial's size, and flag a `kernel` time that far beats it."""
        timing = trial.timings.get(trial.sampled_scope(KERNEL) or "")
        if timing is None:
            return
        nbytes = trial.workload.record.bytes_moved
        ceiling = self._ceiling(trial.client, nbytes)
        if ceiling and nbytes >= _MIN_BYTES_TO_FLAG:
            is_gpu = trial.client.is_gpu
            limit = _MAX_SPEEDUP_OVER_COPY_ON_GPU if is_gpu else _MAX_SPEEDUP_OVER_COPY_ON_CPU
            if min(ceiling.samples) / summarise(timing.samples).median > limit:
                trial.timings[KERNEL] = replace(timing, flags=(*timing.flags, "beyond_ceiling"))

    def time_bus(self, client: BackendClient, operation: str) -> None:
        """Time the bus once for each operation. On a shared host it drifts by tens of percent."""
        recorded = {(bus.device, bus.operation) for bus in self._run.buses}
        if client.is_gpu and (client.record.label, operation) not in recorded:
            try:
                with exclusive_host_lock():
                    bus = client.call(BackendWorker.time_bus, self._budget)
                self._run.buses.append(replace(bus, operation=operation))
            except WorkerError as error:
                self._run.notes.append(f"could not time the bus: {error.failure.reason}")

    @exclusive_host_lock()
    def time_reading(self, trial: Trial) -> bool:
        """Time the reading of a job's files. Return False if one cannot be read.

        Until now, only the first of them have been opened.
        """
        workload = trial.workload.record.id
        if all(job.workload != workload for job in self._run.jobs):
            try:
                job = trial.client.call(time_reading, workload, trial.job_request, self._budget)
            except (WorkerError, KernelmatchError) as error:
                self._run.notes.append(f"the job was not timed: {error}")
                return False
            self._run.jobs.append(job)
        return True

    def _ceiling(self, client: BackendClient, nbytes: int) -> Timing | None:
        """Return the ceiling for this device and size, which all of its backends share."""
        label = client.record.label
        for ceiling in self._run.ceilings:
            if (ceiling.device, ceiling.nbytes) == (label, nbytes):
                return ceiling.timing
        # A parallel copy is the fastest, unless other programs hold up its threads.
        copiers = {client} | {
            other
            for other in self._clients
            if other.record.label == label and backend_class(other.backend).has_parallel_copy
        }
        try:
            with exclusive_host_lock():
                copies = [
                    copier.call(BackendWorker.time_ceiling, nbytes, self._budget)
                    for copier in copiers
                ]
        except WorkerError as error:
            self._run.notes.append(f"could not time a copy on {label}: {error.failure.reason}")
            return None
        fastest = min(copies, key=lambda copy: summarise(copy.timing.samples).median)
        self._run.ceilings.append(fastest)
        return fastest.timing
