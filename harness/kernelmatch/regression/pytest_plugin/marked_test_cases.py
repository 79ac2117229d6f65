"""Verifies and times the cases of one marked test in workers, as pytest asks for them."""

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
"""These give one time without transfers and one with them."""


class MarkedTest:
    """The cases that one `kernelmatch` marker selects, and the workers that run them."""

    def __init__(self, workers: WorkerGroup, selection: Selection) -> None:
        self._workers, self._preset = workers, PRESETS[selection.preset]
        self.thread_limit = selection.threads
        selection = wrap_functions(workers, selection)
        self._planner = PlannerClient(workers, selection)
        plan = self._planner.plan()
        self.cases = {
            BenchmarkId(
                *record.id[:3],
                workload.dataset,
                format_size(workload.size or ()),
                scope,
                workload.variant,
            ): workload
            for operation in plan.operations
            for workload in operation.workloads
            for record in operation.implementations
            for scope in selection.scopes or DEFAULT_SCOPES
        }
        self.clients = {
            name: BackendClient(workers, selection, name) for name in sorted(plan.backends)
        }
        self._workload: tuple[WorkloadPlan, PreparedWorkload] | None = None
        self._trials: dict[ImplementationId, Trial] = {}
        self._active_client: BackendClient | None = None

    def trial(self, case: BenchmarkId) -> Trial:
        """Return the case's trial. Only one workload is kept, since all of them can fill a disk."""
        plan, client = self.cases[case], self.clients[case.backend]
        if self._active_client and self._active_client is not client:
            self._active_client.release_workload()
        if self._workload is None or self._workload[0] != plan:
            self._drop_workload()
            self._workload = plan, self._planner.prepare(plan)
        self._active_client = client
        return self._trials.setdefault(case.id, Trial(client, case.id, self._workload[1]))

    def time(self, case: BenchmarkId) -> Timing:
        """Time the case, verifying it before and after. Raise WorkerError if it gets no time."""
        trial = self.trial(case)
        if not trial.timings_for([case.scope]):
            trial.verify()  # Its workload may have been released since the last scope.
            time_interleaved([trial], [case.scope], self._preset)
        if trial.failure:
            raise WorkerError(trial.failure)
        if case.scope == FIRST_CALL:
            return trial.time_first_call()
        if not (timings := trial.timings_for([case.scope])):
            reason = f"{case.backend} copies nothing, so it has no {case.scope} scope"
            raise WorkerError(Failure("absent", reason))
        return timings[case.scope]

    def stop_workers(self) -> None:
        """Give up the devices. A later case starts them again."""
        self._drop_workload()
        self._workers.run_concurrently(client.stop for client in self.clients.values())

    def _drop_workload(self) -> None:
        if self._workload:
            self._workload[1].discard()
        self._workload, self._trials = None, {}
