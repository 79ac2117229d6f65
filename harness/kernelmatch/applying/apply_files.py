"""`kernelmatch apply`: files in, files out."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from kernelmatch.applying.engine import ApplyEngine, ResultChunk, WithStage
from kernelmatch.applying.function_dispatcher import FunctionDispatcher, function_in_file
from kernelmatch.applying.implementation_choice import (
    ChosenImplementation,
    ImplementationPreference,
    choose_for_plan,
)
from kernelmatch.applying.output_writer import OutputWriter
from kernelmatch.applying.result_frames import ResultFrames
from kernelmatch.backends import backend_class
from kernelmatch.core.libraries import BACKENDS
from kernelmatch.core.parallel import consume_in_thread
from kernelmatch.core.plain_functions import PlainFunction
from kernelmatch.core.plugin_cwd import in_plugin_cwd, plugin_changed_cwd
from kernelmatch.core.plugin_sources import PluginSources
from kernelmatch.core.progress import Progress
from kernelmatch.core.stated_tolerance import StatedTolerance
from kernelmatch.functions.user_arguments import UserArguments
from kernelmatch.plugins.catalog import Catalog, load_catalog
from kernelmatch.workloads.file_headers import merge_notes
from kernelmatch.workloads.jobs import JobList, plan_jobs


@dataclass(frozen=True)
class ApplyRequest:
    operation: str
    inputs: Sequence[str]
    out: str
    settings: Mapping[str, Any]
    """Parameters, and inputs given by name."""
    preference: ImplementationPreference
    overwrite: bool = False
    protected_files: Sequence[Path] = ()
    """Files besides the inputs that must not be replaced."""
    nodata: float | None = None
    tolerance: StatedTolerance | None = None
    max_calls: int | None = None
    """To stop early, when only the command's start-up is of interest."""


def apply_files(
    functions: Sequence[PlainFunction],
    sources: PluginSources,
    request: ApplyRequest,
    progress: Progress,
) -> int:
    """`functions` are the plain ones in what is applied. Returns the calls that all inputs take."""
    located = [replace(f, path=str(Path(f.path).resolve())) for f in functions]
    loaded = {function: function_in_file(function) for function in located}
    with in_plugin_cwd():
        catalog = load_catalog(sources, tuple(function.name for function in functions))
    wish, notes = request.preference, list(catalog.notes)
    if wish.backend in BACKENDS:  # Only now, since the user's code may set CUDA_VISIBLE_DEVICES.
        backend_class(wish.backend).start_opening(wish.device)
    if not functions:
        plan = plan_request(catalog, request, notes)
        _carry_out(plan, request, progress, notes, partial(choose_for_plan, catalog, plan, wish))
        return plan.call_count
    per_file = request.out.endswith(("/", os.sep)) or os.path.isdir(os.path.expanduser(request.out))  # noqa: PTH111, PTH112
    given = UserArguments(
        request.inputs, request.settings, nodata=request.nodata, per_file=per_file
    )
    job = FunctionDispatcher(loaded, given, catalog, wish, request.tolerance, notes)
    _carry_out(job.plan, request, progress, notes, job.choice, job.with_stage)
    return job.plan.call_count


def _carry_out(
    plan: JobList,
    request: ApplyRequest,
    progress: Progress,
    notes: list[str],
    choose: Callable[[], ChosenImplementation],
    with_stage: WithStage | None = None,
) -> None:
    say, plan = (
        progress.print_line,
        plan.truncated(request.max_calls) if request.max_calls else plan,
    )
    target = OutputWriter(plan, request.out, request.overwrite, request.protected_files)
    choice = choose()
    for line in choice.describe():
        say(f"Using {line}")
    engine = ApplyEngine(plan, choice, progress, target.folder or target.path.parent, with_stage)
    if with_stage is None:
        say("Verified on small cases")
    if settled := plan.describe_header_parameters():
        say(f"With {', '.join(settled)}")
    shown, told = set(merge_notes(notes)), len(notes)
    for note in merge_notes(notes):
        say(f"Note: {note}")
    stream = ResultFrames(plan, progress)
    started = time.perf_counter()
    try:
        write_results(engine, stream, target)
    finally:
        later = [*(note for source in plan.sources for note in source.notes), *stream.notes]
        for note in merge_notes([*notes[told:], *later]):
            if note not in shown:
                say(f"Note: {note}")
    if engine.has_checked_data:
        say("Verified on your data: the first result for each shape and dtype")
    say(stream.summary(target.path, time.perf_counter() - started))


def plan_request(catalog: Catalog, request: ApplyRequest, notes: list[str]) -> JobList:
    operation = catalog.operation(request.operation)
    return plan_jobs(catalog, operation, request.inputs, request.settings, notes, request.nodata)


def write_results(engine: ApplyEngine, stream: ResultFrames, target: OutputWriter) -> None:
    """Writing has a thread of its own, unless a plug-in could move the working folder under it."""

    def write(work: Iterator[ResultChunk | None]) -> None:
        target.write(stream.fed_by(work))

    with closing(engine.result_chunks()) as work:
        if plugin_changed_cwd():
            write(work)
        else:
            consume_in_thread(write, work)
