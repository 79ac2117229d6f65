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

from kernelmatch.applying.choice import Choice, Wish, choice_for
from kernelmatch.applying.engine import Done, Engine, WithStage
from kernelmatch.applying.functions import FunctionJob, function_in_file
from kernelmatch.applying.stream import Stream
from kernelmatch.applying.target import Target
from kernelmatch.backends import backend_class
from kernelmatch.core.libraries import BACKENDS
from kernelmatch.core.parallel import behind
from kernelmatch.core.plain_functions import PlainFunction
from kernelmatch.core.plugin_sources import Sources
from kernelmatch.core.progress import Progress
from kernelmatch.core.tolerance import Tolerance
from kernelmatch.core.workdir import in_plugins_folder, plugins_have_moved
from kernelmatch.functions.given import Given
from kernelmatch.plugins.catalog import Catalog, load_catalog
from kernelmatch.workloads.jobs import Worklist, plan_jobs
from kernelmatch.workloads.metadata import condensed


@dataclass(frozen=True)
class Request:
    operation: str
    inputs: Sequence[str]
    out: str
    settings: Mapping[str, Any]
    """Parameters, and inputs given by name."""
    wish: Wish
    overwrite: bool = False
    also_read: Sequence[Path] = ()
    """Files besides the inputs that must not be replaced."""
    nodata: float | None = None
    tolerance: Tolerance | None = None
    most_calls: int | None = None
    """To stop early, when only the command's start-up is of interest."""


def apply_files(
    functions: Sequence[PlainFunction], sources: Sources, request: Request, progress: Progress
) -> int:
    """`functions` are the plain ones in what is applied. Returns the calls that all inputs take."""
    located = [replace(f, path=str(Path(f.path).resolve())) for f in functions]
    loaded = {function: function_in_file(function) for function in located}
    with in_plugins_folder():
        catalog = load_catalog(sources, tuple(function.name for function in functions))
    wish, notes = request.wish, list(catalog.notes)
    if wish.backend in BACKENDS:  # Only now, since the user's code may set CUDA_VISIBLE_DEVICES.
        backend_class(wish.backend).start_opening(wish.device)
    if not functions:
        plan = list_files(catalog, request, notes)
        _carry_out(plan, request, progress, notes, partial(choice_for, catalog, plan, wish))
        return plan.calls
    per_file = request.out.endswith(("/", os.sep)) or os.path.isdir(os.path.expanduser(request.out))  # noqa: PTH111, PTH112
    given = Given(request.inputs, request.settings, nodata=request.nodata, per_file=per_file)
    job = FunctionJob(loaded, given, catalog, wish, request.tolerance, notes)
    _carry_out(job.plan, request, progress, notes, job.choice, job.with_stage)
    return job.plan.calls


def _carry_out(
    plan: Worklist,
    request: Request,
    progress: Progress,
    notes: list[str],
    choose: Callable[[], Choice],
    with_stage: WithStage | None = None,
) -> None:
    say, plan = progress.say, plan.first(request.most_calls) if request.most_calls else plan
    target = Target(plan, request.out, request.overwrite, request.also_read)
    choice = choose()
    for line in choice.describe():
        say(f"Using {line}")
    engine = Engine(plan, choice, progress, target.folder or target.path.parent, with_stage)
    if with_stage is None:
        say("Verified on small cases")
    if settled := plan.settled():
        say(f"With {', '.join(settled)}")
    shown, told = set(condensed(notes)), len(notes)
    for note in condensed(notes):
        say(f"Note: {note}")
    stream = Stream(plan, progress)
    started = time.perf_counter()
    try:
        write_results(engine, stream, target)
    finally:
        later = [*(note for source in plan.sources for note in source.notes), *stream.notes]
        for note in condensed([*notes[told:], *later]):
            if note not in shown:
                say(f"Note: {note}")
    if engine.has_checked_data:
        say("Verified on your data: the first result for each shape and dtype")
    say(stream.summary(target.path, time.perf_counter() - started))


def list_files(catalog: Catalog, request: Request, notes: list[str]) -> Worklist:
    operation = catalog.operation(request.operation)
    return plan_jobs(catalog, operation, request.inputs, request.settings, notes, request.nodata)


def write_results(engine: Engine, stream: Stream, target: Target) -> None:
    """Writing has a thread of its own, unless a plug-in could move the working folder under it."""

    def write(work: Iterator[Done | None]) -> None:
        target.write(stream.fed_by(work))

    with closing(engine.work()) as work:
        if plugins_have_moved():
            write(work)
        else:
            behind(write, work)
