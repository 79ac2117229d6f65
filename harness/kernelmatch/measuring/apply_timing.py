"""Timing `apply` and `km.apply` as a user meets them, for what the verdict sets side by side."""

import shutil
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from kernelmatch.applying.apply_files import ApplyRequest
from kernelmatch.applying.implementation_choice import ImplementationPreference
from kernelmatch.core.host_lock import exclusive_host_lock
from kernelmatch.core.ids import STAGE_SEPARATOR, ImplementationId
from kernelmatch.core.libraries import BASELINE_BACKEND
from kernelmatch.core.selection import DEFAULT_TIMEOUT, Selection
from kernelmatch.core.workers.group import WorkerGroup
from kernelmatch.core.workers.worker import Worker
from kernelmatch.measuring.apply_call_worker import ApplyCallWorker
from kernelmatch.measuring.apply_command_worker import ApplyCommandWorker
from kernelmatch.measuring.invocation import functions_in, settings_for
from kernelmatch.measuring.thread_limit import thread_limit_variables
from kernelmatch.reports.machines import group_by_machine
from kernelmatch.reports.verdict.decision import decide
from kernelmatch.results.records import CallRecord, CommandRecord, RunRecord
from kernelmatch.results.tuned_configurations import tuned_configurations_of
from kernelmatch.workloads.planner import PreparedWorkload

# NumPy compiles nothing, so caches save it too little to be worth repeating a command this long.
_SLOW_NUMPY_SECONDS = 3.0


def implementations_worth_timing(
    run: RunRecord, workload: PreparedWorkload
) -> Iterator[ImplementationId]:
    """The recommended one and its rivals: NumPy, and for a GPU the best CPU code.

    Each costs a process or two, so there are none where NumPy itself is recommended.
    """
    (machine,) = group_by_machine([run])
    for study in machine.operations:
        if study.primary.workload.id != workload.record.id:
            continue
        decision = decide(study.primary, study.compile_seconds)
        if decision and (chosen := decision.recommendation.entry) is not decision.ranking.numpy:
            rivals = [decision.ranking.numpy, decision.ranking.best_cpu if chosen.is_gpu else None]
            yield from dict.fromkeys(entry.case.id for entry in (chosen, *rivals) if entry)


@exclusive_host_lock()
def time_apply_command(
    crew: WorkerGroup,
    selection: Selection,
    run: RunRecord,
    workload: PreparedWorkload,
    name: ImplementationId,
) -> CommandRecord:
    """`selection` is the user's, before its functions were adopted. Raises WorkerError."""
    record = workload.record
    assert record.invocation is not None
    functions = functions_in(selection, record)
    paths = tuple(str(Path(path).resolve()) for path in selection.sources.paths)
    is_tuned = bool(run.searches or selection.sources.tuned)
    sources = replace(
        selection.sources, paths=paths, tuned=tuned_configurations_of(run) if is_tuned else ()
    )
    samples = []
    # The first command fills the caches that the second, like the user's next, then finds.
    for _ in range(2):
        folder = crew.new_folder()
        request = ApplyRequest(
            record.operation,
            selection.inputs,
            f"{folder}/{record.invocation.out}",
            settings_for(selection, workload),
            ImplementationPreference(name.backend, name.short_name, selection.device),
            nodata=selection.nodata,
            tolerance=selection.tolerance,
        )
        began = time.perf_counter()
        worker: Worker[ApplyCommandWorker] = crew.spawn(thread_limit_variables(selection.threads))
        try:
            worker.timeout = max(selection.timeout, DEFAULT_TIMEOUT)
            worker.build(ApplyCommandWorker)
            all_calls = worker.call(ApplyCommandWorker.apply, functions, sources, request)
        finally:
            worker.stop()
        samples.append(round(time.perf_counter() - began, 4))
        shutil.rmtree(folder, ignore_errors=True)
        if name.backend == BASELINE_BACKEND and samples[0] > _SLOW_NUMPY_SECONDS:
            break
    return CommandRecord(name, record.id, samples[0], samples[-1], all_calls)


@exclusive_host_lock()
def time_apply_calls(
    crew: WorkerGroup,
    selection: Selection,
    run: RunRecord,
    workload: PreparedWorkload,
    name: ImplementationId,
) -> CallRecord:
    """As `time_command`, for the call of `km.apply` that a verdict would end with."""
    record = workload.record
    functions = {function.name: function for function in functions_in(selection, record)}
    row = [functions.get(stage, stage) for stage in record.operation.split(STAGE_SEPARATOR)]
    options = {
        "implementation": name.short_name,
        "device": selection.device,
        "nodata": selection.nodata,
    }
    if functions and selection.tolerance:
        options |= vars(selection.tolerance)
    keywords = {key: value for key, value in options.items() if value is not None}
    keywords |= settings_for(selection, workload)
    tuned = {"from_run": run} if run.searches or selection.sources.tuned else {}
    worker: Worker[ApplyCallWorker] = crew.spawn(thread_limit_variables(selection.threads))
    try:
        worker.timeout = max(selection.timeout, DEFAULT_TIMEOUT)
        worker.build(ApplyCallWorker)
        given = row, selection.sources, selection.inputs, keywords | tuned
        return CallRecord(name, record.id, *worker.call(ApplyCallWorker.measure, *given))
    finally:
        worker.stop()
