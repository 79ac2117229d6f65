"""Times the `apply` command and `km.apply` in fresh processes, as a user would meet them.

Each `selection` here is the user's own, from before its plain functions were wrapped.
"""

import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from kernelmatch.applying.apply_files import ApplyRequest
from kernelmatch.applying.implementation_choice import ImplementationPreference
from kernelmatch.core.host_lock import exclusive_host_lock
from kernelmatch.core.ids import STAGE_SEPARATOR, ImplementationId
from kernelmatch.core.libraries import BASELINE_BACKEND
from kernelmatch.core.selection import DEFAULT_TIMEOUT, Selection
from kernelmatch.core.workers.group import WorkerGroup
from kernelmatch.core.workers.worker import ReportStep, Worker
from kernelmatch.measuring.apply_call_worker import ApplyCallWorker
from kernelmatch.measuring.apply_command_worker import ApplyCommandWorker
from kernelmatch.measuring.invocation import functions_of_workload, settings_of_workload
from kernelmatch.measuring.thread_limit import thread_limit_variables
from kernelmatch.reports.machines import group_by_machine
from kernelmatch.reports.verdict.decision import decide
from kernelmatch.results.records import CallRecord, CommandRecord, RunRecord
from kernelmatch.results.tuned_configurations import tuned_configurations_of
from kernelmatch.workloads.planner import PreparedWorkload

_T = TypeVar("_T")

# NumPy compiles nothing, so caches save it too little to be worth repeating a command this long.
_SLOW_NUMPY_SECONDS = 3.0


def implementations_worth_timing(
    run: RunRecord, workload: PreparedWorkload
) -> Iterator[ImplementationId]:
    """Yield the recommended implementation, NumPy and, against a GPU, the best CPU code.

    Each costs a process or two, so there are none where the user's own code is recommended.
    """
    (machine,) = group_by_machine([run])
    for operation in machine.operations:
        if operation.primary.workload.id != workload.record.id:
            continue
        decision = decide(operation.primary, operation.compile_seconds)
        if decision and not (decision.recommends_numpy or decision.recommended.is_rival):
            chosen = decision.recommended
            entries = [chosen, decision.ranking.numpy]
            if chosen.is_gpu:
                entries.append(decision.ranking.best_cpu)
            yield from dict.fromkeys(
                entry.case.id for entry in entries if entry and not entry.is_rival
            )


@exclusive_host_lock()
def time_apply_command(
    workers: WorkerGroup,
    selection: Selection,
    run: RunRecord,
    workload: PreparedWorkload,
    implementation: ImplementationId,
) -> CommandRecord:
    """Time the whole command on its first input, twice. Raise WorkerError if it fails."""
    record = workload.record
    assert record.invocation is not None
    functions = functions_of_workload(selection, record)
    paths = tuple(str(Path(path).resolve()) for path in selection.sources.paths)
    is_tuned = bool(run.searches or selection.sources.tuned)
    sources = replace(
        selection.sources, paths=paths, tuned=tuned_configurations_of(run) if is_tuned else ()
    )
    preference = ImplementationPreference(
        implementation.backend, implementation.short_name, selection.device
    )
    samples = []
    # The first command fills the caches, which the second then finds, as the user's next would.
    for _ in range(2):
        folder = workers.new_folder()
        request = ApplyRequest(
            record.operation,
            selection.inputs,
            f"{folder}/{record.invocation.out}",
            settings_of_workload(selection, workload),
            preference,
            nodata=selection.nodata,
            tolerance=selection.tolerance,
        )
        start = time.perf_counter()
        with _fresh_worker(workers, selection, ApplyCommandWorker) as worker:
            call_count = worker.call(ApplyCommandWorker.apply, functions, sources, request)
        samples.append(round(time.perf_counter() - start, 4))
        shutil.rmtree(folder, ignore_errors=True)
        if implementation.backend == BASELINE_BACKEND and samples[0] > _SLOW_NUMPY_SECONDS:
            break
    return CommandRecord(implementation, record.id, samples[0], samples[-1], call_count)


@exclusive_host_lock()
def time_apply_calls(
    workers: WorkerGroup,
    selection: Selection,
    run: RunRecord,
    workload: PreparedWorkload,
    implementation: ImplementationId,
) -> CallRecord:
    """Time the call of `km.apply` that a verdict would end with. Raise WorkerError if it fails."""
    record = workload.record
    functions = {function.name: function for function in functions_of_workload(selection, record)}
    stages = [functions.get(name, name) for name in record.operation.split(STAGE_SEPARATOR)]
    options: dict[str, Any] = {
        "implementation": implementation.short_name,
        "device": selection.device,
        "nodata": selection.nodata,
    }
    if functions and selection.tolerance:
        options |= vars(selection.tolerance)
    kwargs = {name: value for name, value in options.items() if value is not None}
    kwargs |= settings_of_workload(selection, workload)
    if run.searches or selection.sources.tuned:
        kwargs["from_run"] = run
    with _fresh_worker(workers, selection, ApplyCallWorker) as worker:
        first_seconds, later_seconds = worker.call(
            ApplyCallWorker.measure, stages, selection.sources, selection.inputs, kwargs
        )
    return CallRecord(implementation, record.id, first_seconds, later_seconds)


@contextmanager
def _fresh_worker(
    workers: WorkerGroup, selection: Selection, factory: Callable[[ReportStep], _T]
) -> Iterator[Worker[_T]]:
    worker: Worker[_T] = workers.spawn(thread_limit_variables(selection.threads))
    try:
        worker.timeout = max(selection.timeout, DEFAULT_TIMEOUT)
        worker.build(factory)
        yield worker
    finally:
        worker.stop()
