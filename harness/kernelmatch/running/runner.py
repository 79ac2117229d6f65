"""Carrying out a plan. Compiling runs side by side; whatever is sampled has the machine alone."""

import threading
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, Literal

from kernelmatch.base.machine import core_count, is_busy
from kernelmatch.base.progress import Progress
from kernelmatch.lifecycle.stations import PlannerStation, Station, require_device
from kernelmatch.lifecycle.trial import Trial
from kernelmatch.model.failure import Failure, WorkerError
from kernelmatch.model.libraries import BACKENDS
from kernelmatch.model.presets import PRESETS, preset_scopes
from kernelmatch.model.scopes import FIRST_CALL, KERNEL, in_order
from kernelmatch.model.selection import Selection
from kernelmatch.running.recorder import Recorder
from kernelmatch.running.yardsticks import Yardsticks
from kernelmatch.runs.environment import describe_environment
from kernelmatch.runs.records import RunRecord
from kernelmatch.runs.runfile import require_writable
from kernelmatch.workers.crew import Crew
from kernelmatch.workloads.plan import OperationPlan
from kernelmatch.workloads.planner import Prepared

_CORES_PER_COLD_COMPILE = 2

_BUSY_NOTE = (
    "other programs were keeping the CPU busy, which slows multi-threaded implementations most; "
    "close them and run again"
)


def execute(
    selection: Selection,
    command: Literal["run", "verify"],
    out: Path | None = None,
    progress: Progress | None = None,
) -> RunRecord:
    if out:
        require_writable(out)
    created = datetime.now(UTC).isoformat(timespec="seconds")
    recorder = Recorder(RunRecord(created, command, selection.preset, describe_environment()), out)
    with Crew() as crew:
        _Runner(crew, selection, recorder, progress or Progress()).run()
    recorder.run.complete = True
    recorder.save()
    return recorder.run


class _Runner:
    def __init__(
        self, crew: Crew, selection: Selection, recorder: Recorder, progress: Progress
    ) -> None:
        self._crew, self._selection, self._recorder = crew, selection, recorder
        self._progress, self._run = progress, recorder.run
        self._budget = PRESETS[selection.preset]
        self._planner = PlannerStation(crew, selection)
        self._plan = plan = self._planner.plan()
        names = [name for name in BACKENDS if name in plan.backends]
        self._stations = {name: Station(crew, selection, name) for name in names}
        self._yardsticks = Yardsticks(self._run, self._stations.values(), self._budget)
        self._done = self._total = 0

    def run(self) -> None:
        plans = self._plan.operations
        self._run.notes += self._plan.notes
        self._progress.announce("starting the libraries")
        self._run.backends = self._crew.side_by_side(each.open for each in self._stations.values())
        require_device(self._stations.values())
        self._run.notes += [note for each in self._run.backends for note in each.notes]
        present = {each.name for each in self._run.backends if each.device}
        self._total = sum(
            len(p.workloads) for p in plans for i in p.implementations if i.backend in present
        )
        for plan in plans:
            self._run_operation(plan)

    def _run_operation(self, plan: OperationPlan) -> None:
        self._progress.announce(f"{plan.record.name}: compiling, and verifying on small inputs")
        self._run.operations.append(plan.record)
        self._run.implementations += plan.implementations
        names = [each.id for each in plan.implementations]

        def screen(station: Station) -> list[Failure | None]:
            return [station.screen(n, plan.settings) for n in names if n.backend == station.backend]

        tasks: list[Callable[[], list[Any]]] = [
            lambda: [self._planner.prepare(each, pictures=True) for each in plan.workloads],
            *(partial(screen, each) for each in self._stations.values()),
        ]
        workloads: list[Prepared] = self._crew.side_by_side(tasks)[0]
        if self._run.command == "run" and _BUSY_NOTE not in self._run.notes and is_busy():
            self._run.notes.append(_BUSY_NOTE)
        first_calls: dict[Trial, list[str]] = {}
        for workload in workloads:
            self._recorder.add_workload(workload.record)
            scopes = self._scopes_at(workload.record.size, [each.record.size for each in workloads])
            trials = [Trial(self._stations[name.backend], name, workload) for name in names]
            for station in self._stations.values():
                self._run_backend(station, [t for t in trials if t.station is station], scopes)
            first_calls |= {t: scopes for t in trials if FIRST_CALL in scopes and not t.failure}
        self._time_first_calls(plan.record.name, first_calls)
        for workload in workloads:
            workload.discard()

    def _scopes_at(self, size: str, sizes: list[str]) -> list[str]:
        if self._run.command == "verify":
            return []
        return in_order(self._selection.scopes) or preset_scopes(
            self._selection.preset, self._plan.is_whole_suite, size, sizes
        )

    def _run_backend(self, station: Station, trials: list[Trial], scopes: list[str]) -> None:
        for trial in trials:
            with suppress(WorkerError):  # The trial keeps its failure.
                trial.measure(scopes, self._budget)
            if KERNEL in scopes:
                self._yardsticks.flag_if_beyond_ceiling(trial)
            case = self._recorder.add_case(trial, scopes)
            if station.record.device:
                self._done += 1
                outcome = f"{case.id} {case.dataset} {case.size}: {case.status}"
                self._progress.finish(self._done, self._total, outcome)
        if scopes and not all(each.failure for each in trials):
            self._yardsticks.time_bus(station, trials[0].name.operation)
        station.release()

    def _time_first_calls(self, operation: str, trials: dict[Trial, list[str]]) -> None:
        lock = threading.Lock()

        def time_one(trial: Trial) -> None:
            with suppress(WorkerError):
                trial.first_call()
            with lock:
                if not self._crew.closed:
                    self._recorder.add_case(trial, trials[trial])

        if trials:
            self._progress.announce(f"{operation}: first calls, in fresh processes")
            most = max(1, core_count() // _CORES_PER_COLD_COMPILE)
            self._crew.side_by_side((partial(time_one, each) for each in trials), most)
