"""The cases of one marked test, verified and timed in workers when their tests ask."""

from __future__ import annotations

from kernelmatch.core.failure import Failure, WorkerError
from kernelmatch.core.ids import ImplementationId
from kernelmatch.core.presets import PRESETS
from kernelmatch.core.scopes import FIRST_CALL, KERNEL, ROUNDTRIP
from kernelmatch.core.selection import Selection
from kernelmatch.core.units import format_size
from kernelmatch.core.workers.group import WorkerGroup
from kernelmatch.measuring.clients import BackendClient, PlannerClient
from kernelmatch.measuring.function_plugins import wrap_functions
from kernelmatch.measuring.interleaving import time_interleaved
from kernelmatch.measuring.trial import Trial
from kernelmatch.results.pytest_benchmark import BenchmarkId
from kernelmatch.results.records import Timing
from kernelmatch.workloads.plan import WorkloadPlan
from kernelmatch.workloads.planner import PreparedWorkload

DEFAULT_SCOPES = (KERNEL, ROUNDTRIP)
"""Without transfer, and with it."""


class MarkedTest:
    def __init__(self, crew: WorkerGroup, selection: Selection) -> None:
        self._crew, self._budget = crew, PRESETS[selection.preset]
        self.thread_limit = selection.threads
        selection = wrap_functions(crew, selection)
        self._planner = PlannerClient(crew, selection)
        plan = self._planner.plan()
        self.cases = {
            BenchmarkId(
                *each.id[:3], work.dataset, format_size(work.size or ()), scope, work.variant
            ): work
            for operation in plan.operations
            for work in operation.workloads
            for each in operation.implementations
            for scope in selection.scopes or DEFAULT_SCOPES
        }
        self.stations = {
            name: BackendClient(crew, selection, name) for name in sorted(plan.backends)
        }
        self._workload: tuple[WorkloadPlan, PreparedWorkload] | None = None
        self._trials: dict[ImplementationId, Trial] = {}
        self._holder: BackendClient | None = None

    def trial(self, case: BenchmarkId) -> Trial:
        """One workload at a time, on one station, since a suite's inputs can fill a disk."""
        wanted, station = self.cases[case], self.stations[case.backend]
        if self._holder and self._holder is not station:
            self._holder.release_workload()
        if self._workload is None or self._workload[0] != wanted:
            self._drop_workload()
            self._workload = wanted, self._planner.prepare(wanted)
        self._holder = station
        return self._trials.setdefault(case.id, Trial(station, case.id, self._workload[1]))

    def time(self, case: BenchmarkId) -> Timing:
        """Verified before and after. Raises WorkerError."""
        trial = self.trial(case)
        if not trial.timings_in([case.scope]):
            trial.verify()  # Its station may have been released since the last scope.
            time_interleaved([trial], [case.scope], self._budget)
        if trial.failure:
            raise WorkerError(trial.failure)
        if case.scope == FIRST_CALL:
            return trial.time_first_call()
        if not (timings := trial.timings_in([case.scope])):
            reason = f"{case.backend} copies nothing, so it has no {case.scope} scope"
            raise WorkerError(Failure("absent", reason))
        return timings[case.scope]

    def rest(self) -> None:
        """Give up the devices. A later case starts them again."""
        self._drop_workload()
        self._crew.run_concurrently(each.stop for each in self.stations.values())

    def _drop_workload(self) -> None:
        if self._workload:
            self._workload[1].discard()
        self._workload, self._trials = None, {}
