"""Carries out `run` and `verify`. Backends compile in parallel, but only one is timed at a time."""

import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Literal

from kernelmatch.backends import backend_class
from kernelmatch.core.failure import WorkerError
from kernelmatch.core.host_lock import exclusive_host_lock
from kernelmatch.core.ids import ImplementationId, WorkloadId
from kernelmatch.core.libraries import BACKENDS, BASELINE_BACKEND, PORTED_BACKENDS
from kernelmatch.core.machine import available_memory, core_count, is_busy
from kernelmatch.core.presets import PRESETS, preset_scopes
from kernelmatch.core.progress import Progress
from kernelmatch.core.scopes import FIRST_CALL, JOB, KERNEL, RESIDENT, sort_scopes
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
from kernelmatch.measuring.hopeless import (
    compile_limit,
    is_as_is,
    may_be_cut_short,
    unrolling_failure,
)
from kernelmatch.measuring.interleaving import time_interleaved
from kernelmatch.measuring.invocation import describe_invocation
from kernelmatch.measuring.recorder import Recorder
from kernelmatch.measuring.side_by_side import verify_side_by_side
from kernelmatch.measuring.trial import Trial, group_by_client, release_workloads
from kernelmatch.reports.result_line import describe_result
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
_CORES_BESIDE_BACKENDS = 2
"""The planner and a library's further workers need these."""
HOST_COPIES = 4
"""The host memory that a backend needs, in workloads: its own or pinned copy, the one that results
are read back into, and room to spare."""

_BUSY_NOTE = (
    "other programs were keeping the CPU busy, which slows multi-threaded implementations most; "
    "close them and run again"
)


def execute_run(
    selection: Selection,
    command: Literal["run", "verify"],
    out: Path | None = None,
    progress: Progress | None = None,
    runner: "type[Runner] | None" = None,
) -> RunRecord:
    """Run or verify a selection, and return the run. `out` is saved as each case finishes."""
    if out:
        require_writable(out)
    created = datetime.now(UTC).isoformat(timespec="seconds")
    environment = describe_environment(selection.threads)
    run = RunRecord(created, command, selection.preset, environment)
    # The file of a cluster's share only carries it to the client, which writes the run file.
    recorder = Recorder(run, out, with_data=selection.share is not None)
    with WorkerGroup() as workers:
        (runner or Runner)(workers, selection, recorder, progress or Progress()).run()
    run.complete = True
    recorder.save()
    return run


def _expected_backends(selection: Selection) -> list[str]:
    """Return the backends that the plan is all but sure to have, before it is made."""
    if selection.implementations or selection.datasets or selection.share:
        return []
    if selection.backends:
        return list(selection.backends)
    if all(function.is_stage for function in selection.functions):
        return []
    return [name for name in BACKENDS if name in PORTED_BACKENDS or backend_class(name).as_is_name]


@contextmanager
def _starting_ahead(clients: list[BackendClient]) -> Iterator[None]:
    """Start these backends during the block. It keeps a core, since it times the user's code."""
    pool = ThreadPoolExecutor(max(1, core_count() - 1))
    # NumPy has no library to wait for.
    for client in sorted(clients, key=lambda client: client.backend == BASELINE_BACKEND):
        pool.submit(client.start)
    try:
        yield
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


class Runner:
    """Plans a selection, and takes each of its cases through verification, timing and recording."""

    def __init__(
        self, workers: WorkerGroup, selection: Selection, recorder: Recorder, progress: Progress
    ) -> None:
        self._workers, self._recorder, self._progress = workers, recorder, progress
        self._run = recorder.run
        self._user_selection = selection
        self._budget = PRESETS[selection.preset]
        self._cores = selection.threads or core_count()
        clients = {name: BackendClient(workers, selection, name) for name in BACKENDS}
        self._planner = PlannerClient(workers, selection)
        expected = _expected_backends(selection)
        with _starting_ahead([clients[name] for name in expected]):
            self._selection = selection = wrap_functions(workers, selection, progress)
            self._planner.selection = selection
            self._plan = self._make_plan()
        self._clients = {name: clients[name] for name in BACKENDS if name in self._plan.backends}
        for client in self._clients.values():
            client.selection = selection
        for name in set(expected) - self._plan.backends:
            clients[name].start()  # This waits, so that it cannot still be starting in a timing.
            clients[name].stop()
        self._bandwidth = BandwidthRecorder(self._run, self._clients.values(), self._budget)
        self._finished_cases: set[tuple[ImplementationId, WorkloadId]] = set()
        self._total_cases = 0
        self._probing: dict[BackendClient, Future[None]] = {}
        """Each backend's work on the present operation's probes, which runs in the background."""
        self._is_load_unchecked = False
        self._record_lock = threading.Lock()

    def run(self) -> None:
        self._run.notes += self._plan.notes
        for plan in self._plan.operations:
            self._run_operation(plan)

    def _open_backends(self) -> None:
        self._workers.run_concurrently(client.open for client in self._clients.values())

    def _record_backends(self) -> None:
        """Wait until all are open, the first time that it is called."""
        if self._run.backends:
            return
        self._open_backends()
        self._run.backends = [client.record for client in self._clients.values()]
        require_device(self._clients.values())
        self._run.notes += [note for backend in self._run.backends for note in backend.notes]
        self._run.notes += device_mismatch_notes(self._selection.sources.tuned, self._run.backends)
        self._total_cases = sum(
            len(plan.workloads) * len(self._available(plan)) for plan in self._plan.operations
        )

    def _run_operation(self, plan: OperationPlan) -> None:
        if all(operation.name != plan.record.name for operation in self._run.operations):
            self._run.operations.append(plan.record)
            self._run.implementations += plan.implementations
        workloads = self._prepare_operation(plan)
        sizes = [workload.record.size for workload in workloads]
        tuned = self._selection.sources.tuned
        self._add_notes(*configuration_mismatch_notes(tuned, self._available(plan), sizes))
        first_calls: dict[Trial, list[str]] = {}
        for workload in workloads:
            self._recorder.add_workload(workload.record, [i.id for i in plan.implementations])
            scopes = self._affordable_scopes(workload, sizes)
            trials = [self._make_trial(i, workload) for i in plan.implementations]
            groups = self._groups_that_fit(trials, is_timed=bool(scopes))
            if len(groups) > 1:
                self._wait_for_probes()
            for group in groups:
                self._run_trials(group, scopes)
            if FIRST_CALL in scopes:
                first_calls |= {t: scopes for t in trials if not (t.failure or t.is_timed_once)}
        self._wait_for_probes()
        if plan is self._plan.operations[-1]:  # What is left runs in fresh processes.
            self._workers.run_concurrently(client.stop for client in self._clients.values())
        self._time_first_calls(plan.record.name, first_calls)
        for workload in workloads:
            if JOB in self._affordable_scopes(workload, sizes):
                self._time_apply(workload)
            workload.discard()

    def _prepare_operation(self, plan: OperationPlan) -> list[PreparedWorkload]:
        """Prepare the workloads, and leave each backend compiling and verifying on the probes."""
        self._progress.start_phase(f"{plan.record.name}: compiling, and verifying on small inputs")

        def prepare_workloads() -> list[PreparedWorkload]:
            workloads = self._prepare_workloads(plan)
            if plan is self._plan.operations[-1]:
                self._planner.stop()  # It still holds the memory in which it reran the reference.
            return workloads

        def verify_probes(client: BackendClient) -> None:
            if BACKENDS[client.backend].is_host:
                client.open()
            else:  # Its kernels would upset another library's test of the device's clock.
                self._open_backends()
            self._verify_probes(client, plan)

        self._probing = {
            client: self._workers.in_background(partial(verify_probes, client))
            for client in self._clients.values()
        }
        self._is_load_unchecked = True
        recording = self._workers.in_background(self._record_backends)
        preparing = self._workers.in_background(prepare_workloads)
        recording.result()
        return [self._with_invocation(workload) for workload in preparing.result()]

    def _wait_for_probes(self) -> None:
        """Call it before any timing, since a backend may still be compiling."""
        for client, probing in self._probing.items():
            probing.result()
            self._add_notes(*client.notes)
        if self._is_load_unchecked:
            self._is_load_unchecked = False
            self._note_if_busy()

    def _groups_that_fit(self, trials: list[Trial], is_timed: bool) -> list[list[Trial]]:
        """Return one group if all backends can hold the workload at once, or else one for each."""
        workload, groups = trials[0].workload.record, group_by_client(trials)
        devices = [client.record.device for client in groups if client.record.device]
        gpus = [device for device in devices if device.is_gpu]
        host_bytes = HOST_COPIES * workload.nbytes * len(devices)
        gpu_bytes = DEVICE_COPIES * workload.nbytes * len(gpus)
        if host_bytes < available_memory() and all(2 * gpu_bytes < g.memory_bytes for g in gpus):
            return [trials]
        if is_timed and len(devices) > 1:
            self._add_notes(
                f"{workload.operation} at {workload.size} is too large for all libraries to hold "
                "at once, so they were timed one after another, and drift may favour one"
            )
        return list(groups.values())

    def _run_trials(self, trials: list[Trial], scopes: list[str]) -> None:
        """Verify, time and record the trials of one workload."""
        workload = trials[0].workload
        title = f"{workload.record.operation} {workload.record.size}"
        self._progress.start_phase(f"{title}: verifying")
        sampled = [trial for trial in trials if not self._gets_one_call(trial)]
        limited = [trial for trial in sampled if self._may_be_cut_short(trial.implementation)]
        verify_side_by_side(sampled, self._probing, limited, partial(self._on_verified, scopes))
        self._wait_for_probes()
        for trial in filter(self._gets_one_call, trials):
            self._progress.start_phase(f"{trial.implementation}: one call, since it is slow")
            with suppress(WorkerError), exclusive_host_lock():  # The trial keeps its failure.
                trial.verify_and_time_once()
                if not trial.is_timed_once:  # It is much faster than the reference.
                    trial.verify()
            if trial.is_timed_once:
                self._finish([trial], scopes)
        sampled = [trial for trial in trials if not trial.is_timed_once]
        passing = [trial for trial in sampled if not trial.failure]
        has_job = JOB in scopes and workload.is_users_files
        if has_job and passing and not self._bandwidth.time_reading(passing[0]):
            scopes = [scope for scope in scopes if scope != JOB]
        operation = workload.record.operation
        if scopes:
            self._progress.start_phase(f"{title}: timing, in rounds")
            if not time_interleaved(sampled, scopes, self._budget):
                self._add_notes(
                    f"an implementation of {operation} once wrote outside its output, "
                    "but none did so alone; they were timed one after another"
                )
        self._finish(trials, scopes)
        release_workloads(trials)
        for trial in trials:
            if trial.timings:
                if KERNEL in scopes:
                    self._bandwidth.flag_if_beyond_ceiling(trial)
                self._bandwidth.time_bus(trial.client, operation)
        self._record(trials, scopes)

    def _on_verified(self, scopes: list[str], trial: Trial) -> None:
        if trial.failure or not scopes:
            self._finish([trial], scopes)
        else:
            self._record([trial], scopes)

    def _may_be_cut_short(self, implementation: ImplementationId) -> bool:
        return self._run.command == "run" and may_be_cut_short(self._selection, implementation)

    def _compiles_apart(self, implementation: ImplementationId) -> bool:
        """Unchanged code is slow to compile, and is often refused, which would end the worker.

        It gets a worker of its own if a core is spare. On a GPU that would take another context.
        """
        return (
            implementation.operation in self._selection.wrapped_functions
            and is_as_is(implementation)
            and BACKENDS[implementation.backend].is_host
            and self._cores > len(self._clients) + _CORES_BESIDE_BACKENDS
        )

    def _finish(self, trials: list[Trial], scopes: list[str]) -> None:
        """Record trials that have had their last check, and show the result of each once."""
        for trial, case in zip(trials, self._record(trials, scopes), strict=True):
            with self._record_lock:
                key = case.id, case.workload_id
                if trial.client.record.device and key not in self._finished_cases:
                    self._finished_cases.add(key)
                    done = len(self._finished_cases)
                    self._progress.show_result(done, self._total_cases, describe_result(case))

    def _gets_one_call(self, trial: Trial) -> bool:
        """A scope that the user names is timed as usual if one call cannot serve for it."""
        needed = {trial.sampled_scope(scope) for scope in self._selection.scopes}
        return trial.is_slow_baseline and needed <= {RESIDENT, None}

    def _affordable_scopes(self, workload: PreparedWorkload, sizes: list[str]) -> list[str]:
        """Leave a preset's `job` out for a slow reference, which `apply` would call many times."""
        scopes = self._scopes_at(workload.record.size, sizes)
        if not workload.is_slow or self._selection.scopes or JOB not in scopes:
            return scopes
        if workload.is_users_files:
            name = workload.record.operation
            self._add_notes(f"the job was not timed, since {name} is slow; --scope job times it")
        return [scope for scope in scopes if scope != JOB]

    def _time_first_calls(self, operation: str, scopes_by_trial: dict[Trial, list[str]]) -> None:
        def time_first_call(trial: Trial) -> None:
            with suppress(WorkerError):  # The trial keeps its failure.
                trial.time_first_call()
            self._record([trial], scopes_by_trial[trial])

        if scopes_by_trial:
            self._progress.start_phase(f"{operation}: first calls, in fresh processes")
            tasks = [partial(time_first_call, trial) for trial in scopes_by_trial]
            max_processes = max(1, self._cores // _CORES_PER_COLD_COMPILE)
            with exclusive_host_lock():
                self._workers.run_concurrently(tasks, max_processes)

    def _time_apply(self, workload: PreparedWorkload) -> None:
        """Time the verdict's next step, which is either a command or a call from Python."""
        selection, run, invocation = self._user_selection, self._run, workload.record.invocation
        function = self._selection.wrapped_functions.get(workload.record.operation)
        is_changed = selection.is_resized or (function is not None and function.is_cast)
        if invocation is None or is_changed or not selection.inputs:
            return
        for candidate in implementations_worth_timing(run, workload):
            args = self._workers, selection, run, workload, candidate
            is_baseline = candidate.short_name == f"{BASELINE_BACKEND}/plain"
            try:
                if not invocation.is_python:
                    self._progress.start_phase(
                        f"{candidate}: the whole command, in a fresh process"
                    )
                    run.commands.append(time_apply_command(*args))
                elif not (invocation.is_on_arrays and is_baseline):
                    self._progress.start_phase(f"{candidate}: km.apply, in a fresh process")
                    run.calls.append(time_apply_calls(*args))
            except WorkerError as error:
                self._raise_if_interrupted()
                reason = redact_numbers(without_paths(error.failure.reason))
                self._add_notes(f"apply failed with {candidate}, so it was not timed: {reason}")
                return

    def _record(self, trials: list[Trial], scopes: list[str]) -> list[Case]:
        with self._record_lock:
            self._raise_if_interrupted()
            cases = [self._recorder.add_case(trial, scopes) for trial in trials]
            self._recorder.save()
        return cases

    def _raise_if_interrupted(self) -> None:
        """An interruption kills the workers, and their cases must not be recorded as failed."""
        if self._workers.closed:
            raise KeyboardInterrupt from None

    def _available(self, plan: OperationPlan) -> list[ImplementationRecord]:
        """Return the implementations whose backends have not failed to open."""
        return [i for i in plan.implementations if not self._clients[i.backend].open_failure]

    def _with_invocation(self, workload: PreparedWorkload) -> PreparedWorkload:
        from_run, path = None, self._recorder.path
        if self._is_tuned:
            from_run = Argument("text", str(path)) if path else Argument("variable", "run")
        invocation = describe_invocation(self._user_selection, workload, from_run)
        return replace(workload, record=replace(workload.record, invocation=invocation))

    def _note_if_busy(self) -> None:
        if self._run.command == "run" and _BUSY_NOTE not in self._run.notes:
            # A cluster's other workers on this host pause for each timing, so they do not count.
            with exclusive_host_lock():
                if is_busy(self._selection.threads):
                    self._add_notes(_BUSY_NOTE)

    def _add_notes(self, *notes: str) -> None:
        for note in notes:
            if note not in self._run.notes:
                self._run.notes.append(note)

    # `Tuner` overrides the methods below.

    @property
    def _is_tuned(self) -> bool:
        """Whether `apply` needs this run to build the implementations as they are built here."""
        return bool(self._selection.sources.tuned)

    def _make_plan(self) -> Plan:
        return self._planner.plan()

    def _prepare_workloads(self, plan: OperationPlan) -> list[PreparedWorkload]:
        return [self._planner.prepare(workload, with_previews=True) for workload in plan.workloads]

    def _verify_probes(self, client: BackendClient, plan: OperationPlan) -> None:
        names = [own.id for own in plan.implementations if own.backend == client.backend]
        limits = {name: compile_limit(name) for name in filter(self._may_be_cut_short, names)}
        for name in limits:
            if failure := unrolling_failure(name, plan.steps):
                client.rule_out(name, plan.settings, failure)
        apart = {
            name: self._workers.in_background(
                partial(
                    client.verify_probes_apart, name, plan.settings, plan.probes, limits.get(name)
                )
            )
            for name in names[:-1]
            if plan.probes and self._compiles_apart(name)
        }
        for name in (name for name in names if name not in apart):
            with client.limited(limits.get(name)):
                client.verify_probes(name, plan.settings, stored=plan.probes)
        for probing in apart.values():
            probing.result()

    def _scopes_at(self, size: str, sizes: list[str]) -> list[str]:
        if self._run.command == "verify":
            return []
        # Every first call compiles again, which is slow for the suite or for a function's ports.
        has_many_cases = self._plan.is_whole_suite or bool(self._selection.wrapped_functions)
        return sort_scopes(self._selection.scopes) or preset_scopes(
            self._selection.preset, has_many_cases, size, sizes
        )

    def _make_trial(
        self, implementation: ImplementationRecord, workload: PreparedWorkload
    ) -> Trial:
        return Trial(self._clients[implementation.backend], implementation.id, workload)
