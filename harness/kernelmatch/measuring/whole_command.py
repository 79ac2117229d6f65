"""Timing `apply` and `km.apply` as a user meets them, for what the verdict sets side by side."""

import shutil
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from kernelmatch.applying.batch import Request
from kernelmatch.applying.choice import Wish
from kernelmatch.core.host_lock import machine_alone
from kernelmatch.core.identity import JOIN, ImplementationId
from kernelmatch.core.libraries import BASELINE
from kernelmatch.core.selection import DEFAULT_TIMEOUT, Selection
from kernelmatch.core.workers.group import Crew
from kernelmatch.core.workers.worker import Worker
from kernelmatch.measuring.first_input import FirstInput
from kernelmatch.measuring.invocation import functions_in, settings_for
from kernelmatch.measuring.repeated_calls import RepeatedCalls
from kernelmatch.measuring.thread_limit import limiting_variables
from kernelmatch.reports.costs import compile_times
from kernelmatch.reports.decision import decide
from kernelmatch.reports.machines import machines_of
from kernelmatch.results.records import CallRecord, CommandRecord, RunRecord
from kernelmatch.results.tuned import tuned_in
from kernelmatch.workloads.planner import Prepared

# NumPy compiles nothing, so caches save it too little to be worth repeating a command this long.
_SLOW_NUMPY_SECONDS = 3.0


def worth_timing(run: RunRecord, workload: Prepared) -> Iterator[ImplementationId]:
    """The recommended one and its rivals: NumPy, and for a GPU the best CPU code.

    Each costs a process or two, so there are none where NumPy itself is recommended.
    """
    (machine,) = machines_of([run])
    for study in machine.studies:
        if study.headline.workload.id != workload.record.id:
            continue
        decision = decide(study.headline, compile_times(study))
        if decision and (chosen := decision.choice.entry) is not decision.ranking.numpy:
            rivals = [decision.ranking.numpy, decision.ranking.cpu if chosen.is_gpu else None]
            yield from dict.fromkeys(entry.case.id for entry in (chosen, *rivals) if entry)


@machine_alone()
def time_command(
    crew: Crew, selection: Selection, run: RunRecord, workload: Prepared, name: ImplementationId
) -> CommandRecord:
    """`selection` is the user's, before its functions were adopted. Raises WorkerError."""
    record = workload.record
    assert record.invocation is not None
    functions = functions_in(selection, record)
    paths = tuple(str(Path(path).resolve()) for path in selection.sources.paths)
    is_tuned = bool(run.searches or selection.sources.tuned)
    sources = replace(selection.sources, paths=paths, tuned=tuned_in(run) if is_tuned else ())
    samples = []
    # The first command fills the caches that the second, like the user's next, then finds.
    for _ in range(2):
        folder = crew.new_folder()
        request = Request(
            record.operation,
            selection.inputs,
            f"{folder}/{record.invocation.out}",
            settings_for(selection, workload),
            Wish(name.backend, name.short, selection.device),
            nodata=selection.nodata,
            tolerance=selection.tolerance,
        )
        began = time.perf_counter()
        worker: Worker[FirstInput] = crew.spawn(limiting_variables(selection.threads))
        try:
            worker.timeout = max(selection.timeout, DEFAULT_TIMEOUT)
            worker.build(FirstInput)
            all_calls = worker.call(FirstInput.apply, functions, sources, request)
        finally:
            worker.stop()
        samples.append(round(time.perf_counter() - began, 4))
        shutil.rmtree(folder, ignore_errors=True)
        if name.backend == BASELINE and samples[0] > _SLOW_NUMPY_SECONDS:
            break
    return CommandRecord(name, record.id, samples[0], samples[-1], all_calls)


@machine_alone()
def time_calls(
    crew: Crew, selection: Selection, run: RunRecord, workload: Prepared, name: ImplementationId
) -> CallRecord:
    """As `time_command`, for the call of `km.apply` that a verdict would end with."""
    record = workload.record
    functions = {function.name: function for function in functions_in(selection, record)}
    row = [functions.get(stage, stage) for stage in record.operation.split(JOIN)]
    options = {"implementation": name.short, "device": selection.device, "nodata": selection.nodata}
    if functions and selection.tolerance:
        options |= vars(selection.tolerance)
    keywords = {key: value for key, value in options.items() if value is not None}
    keywords |= settings_for(selection, workload)
    tuned = {"from_run": run} if run.searches or selection.sources.tuned else {}
    worker: Worker[RepeatedCalls] = crew.spawn(limiting_variables(selection.threads))
    try:
        worker.timeout = max(selection.timeout, DEFAULT_TIMEOUT)
        worker.build(RepeatedCalls)
        given = row, selection.sources, selection.inputs, keywords | tuned
        return CallRecord(name, record.id, *worker.call(RepeatedCalls.measure, *given))
    finally:
        worker.stop()
