"""The cases of one marked test, verified and timed in workers when their tests ask."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from kernelmatch.base.errors import KernelmatchError
from kernelmatch.base.units import format_size
from kernelmatch.bench.bench import Bench
from kernelmatch.lifecycle.stations import PlannerStation, Station, without_pictures
from kernelmatch.model.failure import Failure, WorkerError
from kernelmatch.model.names import HOST_BACKENDS
from kernelmatch.model.presets import BUDGETS
from kernelmatch.model.selection import Selection
from kernelmatch.runs.pytest_benchmark import Identity
from kernelmatch.runs.records import BackendRecord, Timing
from kernelmatch.workers.crew import Crew
from kernelmatch.workloads.plan import OperationPlan, WorkloadPlan
from kernelmatch.workloads.planner import Planner, Prepared

DEFAULT_SCOPES = ("kernel", "roundtrip")
"""Without transfer, and with it."""


class Suite:
    def __init__(self, crew: Crew, selection: Selection) -> None:
        self._crew, self._selection = crew, selection
        self._planner = PlannerStation(crew, selection)
        self._plans = dict(self._expand())
        self.identities = list(self._plans)
        self.backends: dict[str, BackendRecord] = {}
        self._stations: dict[str, Station] = {}
        self._screened: dict[str, Failure | None] = {}
        self._workload: tuple[WorkloadPlan, Prepared] | None = None
        self._timings: dict[tuple[str, str], Timing] = {}
        self._holder: Station | None = None

    def _expand(self) -> Iterator[tuple[Identity, tuple[OperationPlan, WorkloadPlan]]]:
        for plan in map(without_pictures, self._planner.plan().operations):
            for workload in plan.workloads:
                where = workload.dataset, format_size(workload.size) if workload.size else ""
                for each in plan.implementations:
                    for scope in self._selection.scopes or DEFAULT_SCOPES:
                        names = each.operation, each.backend, each.name
                        yield Identity(*names, *where, scope), (plan, workload)

    def verify(self, case: Identity) -> None:
        """Raises WorkerError, as `time` does."""
        self._ready(case).call(Bench.check, case.full_name, self.workload(case).folder)

    def time(self, case: Identity) -> Timing:
        """Verified before and after."""
        station, name, folder = self._ready(case), case.full_name, self.workload(case).folder
        if case.scope == "first_call":
            station.call(Bench.check, name, folder)
            cold = Station(self._crew, self._selection, case.backend, self._crew.cold_caches())
            try:
                return Timing((cold.call(Bench.first_call, name, folder),))
            finally:
                cold.stop()
        method = station.call(Bench.measured_as, case.scope)
        if method is None:
            reason = f"{case.backend} copies nothing, so it has no {case.scope} scope"
            raise WorkerError(Failure("unavailable", reason))
        if (name, method) not in self._timings:
            budget = BUDGETS[self._selection.preset]
            own = sum(s.is_running for b, s in self._stations.items() if b not in HOST_BACKENDS)
            checked = station.call(Bench.measure, name, folder, [method], budget, own)
            self._timings[name, method] = checked.timings[method]
        return self._timings[name, method]

    def workload(self, case: Identity) -> Prepared:
        """One at a time, since a suite's inputs can fill a disk."""
        plan, wanted = self._plans[case]
        if self._workload is None or self._workload[0] != wanted:
            self._drop_workload()
            folder = self._crew.new_folder()
            self._workload = wanted, self._prepare(plan, wanted, folder)
        return self._workload[1]

    def rest(self) -> None:
        """Give up the devices. A later case starts them again."""
        self._drop_workload()
        self._crew.side_by_side(each.stop for each in self._stations.values())

    def _prepare(self, plan: OperationPlan, wanted: WorkloadPlan, folder: Path) -> Prepared:
        try:
            return self._planner.call(Planner.prepare, wanted, plan.settings, folder)
        except KernelmatchError:
            # The failure ended the planner, and other tests still need one.
            self._planner = PlannerStation(self._crew, self._selection)
            raise

    def _ready(self, case: Identity) -> Station:
        """The case's station, once the implementation has passed the probes."""
        if case.backend not in self._stations:
            self._stations[case.backend] = Station(self._crew, self._selection, case.backend)
            self.backends[case.backend] = self._stations[case.backend].open()
        station, record = self._stations[case.backend], self.backends[case.backend]
        if record.device is None:
            raise WorkerError(Failure("unavailable", record.reason, fix=record.fix))
        if self._holder is not station:
            self._release()
        name = case.full_name
        if name not in self._screened:
            try:
                station.call(Bench.screen, name, self._plans[case][0].settings)
                self._screened[name] = None
            except WorkerError as error:
                self._screened[name] = error.failure
        if failure := self._screened[name]:
            raise WorkerError(failure)
        self.workload(case)
        self._holder = station
        return station

    def _release(self) -> None:
        holder, self._holder = self._holder, None
        if holder and holder.is_running:
            with suppress(WorkerError):  # The worker is then gone, and its memory with it.
                holder.call(Bench.release)

    def _drop_workload(self) -> None:
        self._release()
        if self._workload:
            shutil.rmtree(self._workload[1].folder, ignore_errors=True)
        self._workload, self._timings = None, {}
