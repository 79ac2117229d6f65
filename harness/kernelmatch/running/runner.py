"""Carrying out a plan. Compiling runs side by side; whatever is sampled has the machine alone."""

from __future__ import annotations

import shutil
import threading
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Literal

from kernelmatch.base.machine import core_count, describe_environment, is_busy
from kernelmatch.base.progress import Progress
from kernelmatch.base.units import format_size
from kernelmatch.bench.bench import Bench, Checked
from kernelmatch.lifecycle.stations import PlannerStation, Station, require_device
from kernelmatch.model.failure import Failure, WorkerError
from kernelmatch.model.names import BACKENDS, SCOPES
from kernelmatch.model.presets import BUDGETS, preset_scopes
from kernelmatch.model.selection import Selection, Size
from kernelmatch.running.recorder import Recorder
from kernelmatch.runs.records import BackendRecord, ImplementationRecord, Run, Timing, parse_size
from kernelmatch.runs.runfile import require_writable
from kernelmatch.runs.statistics import summarise
from kernelmatch.workers.crew import Crew
from kernelmatch.workloads.plan import OperationPlan
from kernelmatch.workloads.planner import Prepared

_CORES_PER_COLD_COMPILE = 2
# Right kernels can beat a copy, by only reading or by stopping early, but rarely this much.
# A CPU gets more room, because its data may stay in the cache.
_FAR_BEYOND_ON_GPU, _FAR_BEYOND_ON_CPU = 3, 10
_CEILING_MEANS_LITTLE_BELOW = 1 << 20

_BUSY_NOTE = (
    "other programs were keeping the CPU busy, which slows multi-threaded implementations most; "
    "close them and run again"
)

Passed = tuple[ImplementationRecord, Prepared, Checked]


def execute(
    selection: Selection,
    command: Literal["run", "verify"],
    out: Path | None = None,
    progress: Progress | None = None,
) -> Run:
    if out:
        require_writable(out)
    created = datetime.now(UTC).isoformat(timespec="seconds")
    recorder = Recorder(Run(created, command, selection.preset, describe_environment()), out)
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
        self._budget = BUDGETS[selection.preset]
        self._planner = PlannerStation(crew, selection)
        self._plan = plan = self._planner.plan()
        names = [name for name in BACKENDS if name in plan.backends]
        self._stations = {name: Station(crew, selection, name) for name in names}
        self._backends: dict[str, BackendRecord] = {}
        self._scopes: dict[str, list[str]] = {}
        """For each size of the operation in hand."""

    def run(self) -> None:
        plans = self._plan.operations
        self._run.notes += self._plan.notes
        self._progress.announce("starting the libraries")
        self._run.backends = self._crew.side_by_side(each.open for each in self._stations.values())
        require_device(self._run.backends)
        self._backends = {each.name: each for each in self._run.backends}
        present = {each.name for each in self._run.backends if each.device}
        self._progress.begin(
            sum(len(p.workloads) for p in plans for i in p.implementations if i.backend in present)
        )
        for plan in plans:
            self._run_operation(plan)

    def _run_operation(self, plan: OperationPlan) -> None:
        self._progress.announce(f"{plan.record.name}: compiling, and verifying on small inputs")
        self._run.operations.append(plan.record)
        self._run.implementations += plan.implementations
        workloads: list[Prepared] = []
        screened: dict[str, Failure] = {}
        tasks: list[Callable[[], None]] = [lambda: workloads.extend(self._planner.prepare(plan))]
        tasks += [partial(self._screen, plan, name, screened) for name in self._stations]
        self._crew.side_by_side(tasks)
        sizes = [parse_size(each.record.size) for each in workloads]
        self._scopes = {format_size(size): self._scopes_at(size, sizes) for size in sizes}
        if self._run.command == "run" and _BUSY_NOTE not in self._run.notes and is_busy():
            self._run.notes.append(_BUSY_NOTE)
        passed: list[Passed] = []
        for workload in workloads:
            self._recorder.add_workload(workload.record)
            for station in self._stations.values():
                own = [each for each in plan.implementations if each.backend == station.backend]
                passed += self._run_backend(station, own, workload, screened)
        self._time_first_calls(
            [p for p in passed if "first_call" in self._scopes[p[1].record.size]]
        )
        for workload in workloads:
            shutil.rmtree(workload.folder, ignore_errors=True)

    def _scopes_at(self, size: Size, sizes: list[Size]) -> list[str]:
        if self._run.command == "verify":
            return []
        asked = [scope for scope in SCOPES if scope in self._selection.scopes]
        return asked or preset_scopes(
            self._selection.preset, self._plan.is_whole_suite, size, sizes
        )

    def _screen(self, plan: OperationPlan, backend: str, failures: dict[str, Failure]) -> None:
        record = self._backends[backend]
        for each in (i for i in plan.implementations if i.backend == backend):
            if record.device is None:
                failures[each.full_name] = Failure("unavailable", record.reason, fix=record.fix)
                continue
            try:
                self._stations[backend].call(Bench.screen, each.full_name, plan.settings)
            except WorkerError as error:
                failures[each.full_name] = error.failure

    def _run_backend(
        self,
        station: Station,
        implementations: list[ImplementationRecord],
        workload: Prepared,
        screened: dict[str, Failure],
    ) -> list[Passed]:
        passed = []
        for each in implementations:
            self._progress.start(f"{each.full_name} {workload.record.size}")
            outcome = self._run_case(
                station, each.full_name, workload, screened.get(each.full_name)
            )
            if isinstance(outcome, Checked):
                self._flag_if_beyond_ceiling(station, workload, outcome)
                passed.append((each, workload, outcome))
            case = self._recorder.add_case(each, workload.record, outcome)
            if self._backends[station.backend].device:
                self._progress.finish(case)
        if passed:
            self._housekeep(station, workload.record.operation)
        return passed

    def _run_case(
        self, station: Station, name: str, workload: Prepared, screened: Failure | None
    ) -> Checked | Failure:
        if screened is not None:
            return self._on_real_data(station, name, workload, screened)
        sampled = [scope for scope in self._scopes[workload.record.size] if scope != "first_call"]
        try:
            if not sampled:
                return station.call(Bench.check, name, workload.folder)
            # The station's own worker counts even if it has yet to be replaced.
            on_gpu = [s for s in self._stations.values() if self._is_gpu(s.backend)]
            own = sum(each.is_running or each is station for each in on_gpu)
            return station.call(Bench.measure, name, workload.folder, sampled, self._budget, own)
        except WorkerError as error:
            return error.failure

    def _on_real_data(
        self, station: Station, name: str, workload: Prepared, screened: Failure
    ) -> Failure:
        """A fault that a probe found says more if it also shows on the data that was asked for."""
        if screened.status != "wrong":
            return screened
        try:
            station.call(Bench.check, name, workload.folder)
        except WorkerError as error:
            if error.failure.reason.partition(", on ")[0] == screened.reason.partition(", on ")[0]:
                return error.failure
        station.stop()
        return screened

    def _flag_if_beyond_ceiling(
        self, station: Station, workload: Prepared, outcome: Checked
    ) -> None:
        timing, nbytes = outcome.timings.get("kernel"), workload.record.bytes_moved
        ceiling = self._ceiling(station, nbytes) if timing else None
        if timing and ceiling and nbytes >= _CEILING_MEANS_LITTLE_BELOW:
            share = min(ceiling.samples) / summarise(timing.samples).median
            if share > (
                _FAR_BEYOND_ON_GPU if self._is_gpu(station.backend) else _FAR_BEYOND_ON_CPU
            ):
                outcome.timings["kernel"] = Timing(
                    timing.samples, (*timing.flags, "beyond_ceiling")
                )

    def _ceiling(self, station: Station, nbytes: int) -> Timing | None:
        """One for each device and byte count, so that all libraries are held to the same."""
        label = self._label(station.backend)
        for known in self._run.ceilings:
            if (known.device, known.nbytes) == (label, nbytes):
                return known.timing
        # On a CPU, Numba's copy is the fastest, unless other programs hold up its threads.
        numba = self._stations.get("numba-cpu")
        copiers = {station, numba} if numba and self._label("numba-cpu") == label else {station}
        try:
            copies = [each.call(Bench.ceiling, nbytes, self._budget) for each in copiers]
        except WorkerError as error:
            self._run.notes.append(f"could not time a copy on {label}: {error.failure.reason}")
            return None
        self._run.ceilings.append(min(copies, key=lambda c: summarise(c.timing.samples).median))
        return self._run.ceilings[-1].timing

    def _housekeep(self, station: Station, operation: str) -> None:
        label = self._label(station.backend)
        needs_bus = self._is_gpu(station.backend) and self._run.command == "run"
        try:
            # Again for each operation: on a shared host the bus drifts by tens of percent.
            known = {(bus.device, bus.operation) for bus in self._run.buses}
            if needs_bus and (label, operation) not in known:
                bus = station.call(Bench.bus, self._budget)
                self._run.buses.append(replace(bus, operation=operation))
            if station.is_running:
                station.call(Bench.release)
        except WorkerError as error:
            self._run.notes.append(
                f"{station.backend} failed between cases: {error.failure.reason}"
            )

    def _time_first_calls(self, passed: list[Passed]) -> None:
        if not passed:
            return
        self._progress.announce(f"{passed[0][0].operation}: first calls, in fresh processes")
        lock = threading.Lock()

        def time_one(each: ImplementationRecord, workload: Prepared, checked: Checked) -> None:
            crew = self._crew
            station = Station(crew, self._selection, each.backend, crew.cold_caches())
            result: Checked | Failure = checked
            try:
                seconds = station.call(Bench.first_call, each.full_name, workload.folder)
                checked.timings["first_call"] = Timing((float(f"{seconds:.5g}"),))
            except WorkerError as error:
                result = error.failure
            station.stop()
            with lock:
                if not crew.closed:
                    self._recorder.add_case(each, workload.record, result)

        most = max(1, core_count() // _CORES_PER_COLD_COMPILE)
        self._crew.side_by_side((partial(time_one, *each) for each in passed), most)

    def _is_gpu(self, backend: str) -> bool:
        device = self._backends[backend].device
        return device is not None and device.is_gpu

    def _label(self, backend: str) -> str:
        device = self._backends[backend].device
        return device.label if device else ""
