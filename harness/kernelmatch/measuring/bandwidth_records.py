"""The plain copies that a run's cases are held against: within each device, and across its bus."""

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

# Right kernels can beat a copy, by only reading or by stopping early, but rarely this much.
# A CPU gets more room, because its data may stay in the cache.
_FAR_BEYOND_ON_GPU, _FAR_BEYOND_ON_CPU = 3, 10
_CEILING_MEANS_LITTLE_BELOW = 1 << 20


class BandwidthRecorder:
    def __init__(
        self, run: RunRecord, stations: Collection[BackendClient], budget: SamplingBudget
    ) -> None:
        self._run, self._stations, self._budget = run, stations, budget

    def flag_if_beyond_ceiling(self, trial: Trial) -> None:
        scope, nbytes = trial.measured_as(KERNEL) or "", trial.workload.record.bytes_moved
        timing = trial.timings.get(scope)
        ceiling = self._ceiling(trial.client, nbytes) if timing else None
        if timing and ceiling and nbytes >= _CEILING_MEANS_LITTLE_BELOW:
            share = min(ceiling.samples) / summarise(timing.samples).median
            if share > (_FAR_BEYOND_ON_GPU if trial.client.is_gpu else _FAR_BEYOND_ON_CPU):
                trial.timings[KERNEL] = replace(timing, flags=(*timing.flags, "beyond_ceiling"))

    def time_bus(self, station: BackendClient, operation: str) -> None:
        """Again for each operation: on a shared host the bus drifts by tens of percent."""
        known = {(bus.device, bus.operation) for bus in self._run.buses}
        if station.is_gpu and (station.record.label, operation) not in known:
            try:
                with exclusive_host_lock():
                    bus = station.call(BackendWorker.time_bus, self._budget)
                self._run.buses.append(replace(bus, operation=operation))
            except WorkerError as error:
                self._run.notes.append(f"could not time the bus: {error.failure.reason}")

    @exclusive_host_lock()
    def time_reading(self, trial: Trial) -> bool:
        """Returns whether all of the job's files can be read, since only the first have been."""
        workload = trial.workload.record.id
        if all(job.workload != workload for job in self._run.jobs):
            try:
                job = trial.client.call(time_reading, workload, trial.job_request, self._budget)
            except (WorkerError, KernelmatchError) as error:
                self._run.notes.append(f"the job was not timed: {error}")
                return False
            self._run.jobs.append(job)
        return True

    def _ceiling(self, station: BackendClient, nbytes: int) -> Timing | None:
        """One for each device and byte count, so that all libraries are held to the same."""
        label = station.record.label
        for known in self._run.ceilings:
            if (known.device, known.nbytes) == (label, nbytes):
                return known.timing
        # A parallel copy is the fastest, unless other programs hold up its threads.
        alike = [each for each in self._stations if each.record.label == label]
        copiers = {station, *(s for s in alike if backend_class(s.backend).has_parallel_copy)}
        try:
            with exclusive_host_lock():
                copies = [
                    each.call(BackendWorker.time_ceiling, nbytes, self._budget) for each in copiers
                ]
        except WorkerError as error:
            self._run.notes.append(f"could not time a copy on {label}: {error.failure.reason}")
            return None
        self._run.ceilings.append(min(copies, key=lambda c: summarise(c.timing.samples).median))
        return self._run.ceilings[-1].timing
