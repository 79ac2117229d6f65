"""Carrying out a plan. Compiling runs side by side; whatever is sampled has the machine alone."""

import threading
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, Literal

from kernelmatch.core.failure import WorkerError
from kernelmatch.core.host_lock import exclusive_host_lock
from kernelmatch.core.libraries import BACKENDS, BASELINE_BACKEND
from kernelmatch.core.machine import available_memory, core_count, is_busy
from kernelmatch.core.presets import PRESETS, preset_scopes
from kernelmatch.core.progress import Progress
from kernelmatch.core.scopes import FIRST_CALL, JOB, KERNEL, sort_scopes
from kernelmatch.core.selection import Selection
from kernelmatch.core.tracebacks import without_paths
from kernelmatch.core.workers.group import WorkerGroup
from kernelmatch.measuring.apply_timing import (
    implementations_worth_timing,
    time_apply_calls,
    time_apply_command,
)
from kernelmatch.measuring.bandwidth_records import BandwidthRecorder
from kernelmatch.measuring.clients import BackendClient, PlannerClient, require_device
from kernelmatch.measuring.function_plugins import wrap_functions
from kernelmatch.measuring.interleaving import time_interleaved
from kernelmatch.measuring.invocation import describe_invocation
from kernelmatch.measuring.recorder import Recorder
from kernelmatch.measuring.trial import Trial
from kernelmatch.results.environment import describe_environment
from kernelmatch.results.invocation import Argument
from kernelmatch.results.records import Case, ImplementationRecord, RunRecord
from kernelmatch.results.redaction import redact_numbers
from kernelmatch.results.runfile import require_writable
from kernelmatch.results.tuned_configurations import (
    configuration_mismatch_notes,
    device_mismatch_notes,
)
from kernelmatch.verification.guarded_buffers import DEVICE_COPIES
from kernelmatch.workloads.plan import OperationPlan, Plan
from kernelmatch.workloads.planner import PreparedWorkload

_CORES_PER_COLD_COMPILE = 2
# A backend's own or pinned copy, and the one that results are read back into, with room to spare.
_HOST_COPIES = 4

_BUSY_NOTE = (
    "other programs were keeping the CPU busy, which slows multi-threaded implementations most; "
    "close them and run again"
)


def execute(
    selection: Selection,
    command: Literal["run", "verify"],
    out: Path | None = None,
    progress: Progress | None = None,
    runner: "type[Runner] | None" = None,
) -> RunRecord:
    if out:
        require_writable(out)
    created = datetime.now(UTC).isoformat(timespec="seconds")
    environment = describe_environment(selection.threads)
    run = RunRecord(created, command, selection.preset, environment)
    # The file of a cluster's share only carries it to the client, which writes the run file.
    recorder = Recorder(run, out, with_data=selection.share is not None)
    with WorkerGroup() as crew:
        (runner or Runner)(crew, selection, recorder, progress or Progress()).run()
    recorder.run.complete = True
    recorder.save()
    return recorder.run


class Runner:
    """Tuning overrides what it plans, how it starts, and which trials it makes."""

    def __init__(
        self, crew: WorkerGroup, selection: Selection, recorder: Recorder, progress: Progress
    ) -> None:
        self._as_given, selection = selection, wrap_functions(crew, selection, progress)
        self._crew, self._selection, self._recorder = crew, selection, recorder
        self._progress, self._run = progress, recorder.run
        self._budget = PRESETS[selection.preset]
        self._planner = PlannerClient(crew, selection)
        self._plan = plan = self._make_plan()
        names = [name for name in BACKENDS if name in plan.backends]
        self._stations = {name: BackendClient(crew, selection, name) for name in names}
        self._yardsticks = BandwidthRecorder(self._run, self._stations.values(), self._budget)
        self._cores = selection.threads or core_count()
        self._done = self._total = 0
        self._lock = threading.Lock()

    def run(self) -> None:
        plans = self._plan.operations
        self._run.notes += self._plan.notes
        self._progress.start_phase("starting the libraries")
        self._open()
        self._run.backends = [each.record for each in self._stations.values()]
        require_device(self._stations.values())
        self._run.notes += [note for each in self._run.backends for note in each.notes]
        self._run.notes += device_mismatch_notes(self._selection.sources.tuned, self._run.backends)
        present = {each.name for each in self._run.backends if each.device}
        self._total = sum(
            len(p.workloads) for p in plans for i in p.implementations if i.backend in present
        )
        for plan in plans:
            self._run_operation(plan)

    def _run_operation(self, plan: OperationPlan) -> None:
        self._progress.start_phase(f"{plan.record.name}: compiling, and verifying on small inputs")
        if all(each.name != plan.record.name for each in self._run.operations):
            self._run.operations.append(plan.record)
            self._run.implementations += plan.implementations
        names = [each.id for each in plan.implementations]
        tasks: list[Callable[[], Any]] = [
            partial(self._prepare, plan),
            *(partial(self._get_ready, each, plan) for each in self._stations.values()),
        ]
        workloads = [*map(self._with_invocation, self._crew.run_concurrently(tasks)[0])]
        for note in (note for each in self._stations.values() for note in each.notes):
            self._note(note)
        sizes = [each.record.size for each in workloads]
        present = [i for i in plan.implementations if not self._stations[i.backend].open_failure]
        for note in configuration_mismatch_notes(self._selection.sources.tuned, present, sizes):
            self._note(note)
        self._note_if_busy()
        first_calls: dict[Trial, list[str]] = {}
        for workload in workloads:
            self._recorder.add_workload(workload.record, names)
            scopes = self._scopes_at(workload.record.size, sizes)
            trials = [self._trial_of(each, workload) for each in plan.implementations]
            for heat in self._heats(trials, is_timed=bool(scopes)):
                self._run_heat(heat, scopes)
            first_calls |= {t: scopes for t in trials if FIRST_CALL in scopes and not t.failure}
        self._time_first_calls(plan.record.name, first_calls)
        for workload in workloads:
            if JOB in self._scopes_at(workload.record.size, sizes):
                self._time_apply(workload)
            workload.discard()

    def _with_invocation(self, workload: PreparedWorkload) -> PreparedWorkload:
        tuned, path = None, self._recorder.path
        if self._is_tuned:
            tuned = Argument("text", str(path)) if path else Argument("variable", "run")
        invocation = describe_invocation(self._as_given, workload, tuned)
        return replace(workload, record=replace(workload.record, invocation=invocation))

    @property
    def _is_tuned(self) -> bool:
        """Whether `apply` needs this run to build the implementations as they are built here."""
        return bool(self._selection.sources.tuned)

    def _time_apply(self, workload: PreparedWorkload) -> None:
        """In the form that the verdict's next step has: a command, or a call from Python."""
        given, run, invocation = self._as_given, self._run, workload.record.invocation
        if invocation is None or given.is_resized or not given.inputs:
            return
        for name in implementations_worth_timing(run, workload):
            try:
                if not invocation.is_python:
                    self._progress.start_phase(f"{name}: the whole command, in a fresh process")
                    run.commands.append(time_apply_command(self._crew, given, run, workload, name))
                elif not (
                    invocation.is_on_arrays and name.short_name == f"{BASELINE_BACKEND}/plain"
                ):
                    self._progress.start_phase(f"{name}: km.apply, in a fresh process")
                    run.calls.append(time_apply_calls(self._crew, given, run, workload, name))
            except WorkerError as error:
                if self._crew.closed:  # An interruption has killed the worker.
                    raise KeyboardInterrupt from None
                why = redact_numbers(without_paths(error.failure.reason))
                self._note(f"apply failed with {name}, so it was not timed: {why}")
                return

    def _note_if_busy(self) -> None:
        if self._run.command == "run" and _BUSY_NOTE not in self._run.notes:
            with (
                exclusive_host_lock()
            ):  # A cluster's other workers here will not disturb the timing.
                if is_busy(self._selection.threads):
                    self._note(_BUSY_NOTE)

    def _make_plan(self) -> Plan:
        return self._planner.plan()

    def _open(self) -> None:
        self._crew.run_concurrently(each.open for each in self._stations.values())

    def _prepare(self, plan: OperationPlan) -> list[PreparedWorkload]:
        return [self._planner.prepare(each, with_previews=True) for each in plan.workloads]

    def _get_ready(self, station: BackendClient, plan: OperationPlan) -> None:
        for each in plan.implementations:
            if each.backend == station.backend:
                station.verify_probes(each.id, plan.settings)

    def _trial_of(self, implementation: ImplementationRecord, workload: PreparedWorkload) -> Trial:
        return Trial(self._stations[implementation.backend], implementation.id, workload)

    def _scopes_at(self, size: str, sizes: list[str]) -> list[str]:
        if self._run.command == "verify":
            return []
        # A first call compiles again, and a function has many routes that compile slowly.
        is_many = self._plan.is_whole_suite or bool(self._selection.wrapped_functions)
        return sort_scopes(self._selection.scopes) or preset_scopes(
            self._selection.preset, is_many, size, sizes
        )

    def _heats(self, trials: list[Trial], is_timed: bool) -> list[list[Trial]]:
        """All together, if every backend can hold the workload at the same time."""
        by_station = [list(own) for _, own in groupby(trials, lambda each: each.client)]
        workload = trials[0].workload.record
        devices = [own[0].client.record.device for own in by_station]
        nbytes = workload.nbytes
        cards = Counter(each for each in devices if each and each.is_gpu)
        fits = _HOST_COPIES * nbytes * sum(map(bool, devices)) < available_memory() and all(
            2 * DEVICE_COPIES * nbytes * cards.total() < each.memory_bytes for each in cards
        )
        if is_timed and not fits and sum(map(bool, devices)) > 1:
            self._note(
                f"{workload.operation} at {workload.size} is too large for all libraries to hold "
                "at once, so they were timed one after another, and drift may favour one"
            )
        return [trials] if fits else by_station

    def _run_heat(self, trials: list[Trial], scopes: list[str]) -> None:
        stations = list(dict.fromkeys(each.client for each in trials))
        workload = trials[0].workload.record

        def verify(station: BackendClient) -> None:
            for trial in (each for each in trials if each.client is station):
                with suppress(WorkerError):  # The trial keeps its failure.
                    trial.verify()
                self._record([trial], scopes)

        self._crew.run_concurrently((partial(verify, each) for each in stations), self._cores)
        right = next((each for each in trials if not each.failure), None)
        if (
            JOB in scopes
            and right
            and right.workload.is_users_files
            and not self._yardsticks.time_reading(right)
        ):
            scopes = [each for each in scopes if each != JOB]
        if scopes:
            self._progress.start_phase(f"{workload.operation} {workload.size}: timing, in rounds")
            if not time_interleaved(trials, scopes, self._budget):
                self._note(
                    f"an implementation of {workload.operation} once wrote outside its output, "
                    "but none did so alone; they were timed one after another"
                )
        for station in stations:
            station.release_workload()
        for trial in (each for each in trials if each.timings):
            if KERNEL in scopes:
                self._yardsticks.flag_if_beyond_ceiling(trial)
            self._yardsticks.time_bus(trial.client, workload.operation)
        for trial, case in zip(trials, self._record(trials, scopes), strict=True):
            if trial.client.record.device:
                self._done += 1
                outcome = f"{case.id} {case.workload_id.data_label} {case.size}: {case.status}"
                self._progress.finish_case(self._done, self._total, outcome)

    def _time_first_calls(self, operation: str, trials: dict[Trial, list[str]]) -> None:
        def time_one(trial: Trial) -> None:
            with suppress(WorkerError):
                trial.time_first_call()
            self._record([trial], trials[trial])

        if trials:
            self._progress.start_phase(f"{operation}: first calls, in fresh processes")
            most = max(1, self._cores // _CORES_PER_COLD_COMPILE)
            with exclusive_host_lock():
                self._crew.run_concurrently((partial(time_one, each) for each in trials), most)

    def _record(self, trials: list[Trial], scopes: list[str]) -> list[Case]:
        with self._lock:
            if self._crew.closed:  # An interruption has killed the workers; that is no failure.
                raise KeyboardInterrupt
            cases = [self._recorder.add_case(each, scopes) for each in trials]
            self._recorder.save()
        return cases

    def _note(self, note: str) -> None:
        if note not in self._run.notes:
            self._run.notes.append(note)
