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
from kernelmatch.applying.stream import Stream
from kernelmatch.applying.target import Target
from kernelmatch.backends import backend_class
from kernelmatch.base.parallel import behind
from kernelmatch.base.progress import Progress
from kernelmatch.base.workdir import in_plugins_folder, plugins_have_moved
from kernelmatch.model.functions import PlainFunction
from kernelmatch.model.libraries import BACKENDS
from kernelmatch.model.sources import Sources
from kernelmatch.model.tolerance import Tolerance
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


def apply_files(catalog: Catalog, request: Request, progress: Progress) -> None:
    notes = list(catalog.notes)
    plan = list_files(catalog, request, notes)
    _carry_out(plan, request, progress, notes, partial(choice_for, catalog, plan, request.wish))


def apply_functions_to_files(
    stages: Sequence[PlainFunction],
    sources: Sources,
    request: Request,
    tolerance: Tolerance | None,
    progress: Progress,
) -> None:
    """As `apply_files`, for a plain function or a chain that holds some."""
    from kernelmatch.adopting.given import Given
    from kernelmatch.applying.functions import FunctionJob, function_in_file

    stages = [replace(stage, path=str(Path(stage.path).resolve())) for stage in stages]
    functions = {stage: function_in_file(stage) for stage in stages}
    with in_plugins_folder():
        catalog = load_catalog(sources, [stage.name for stage in stages])
    if request.wish.backend in BACKENDS:  # Only now, since a file may set CUDA_VISIBLE_DEVICES.
        backend_class(request.wish.backend).start_opening(request.wish.device)
    out = Path(request.out).expanduser()
    per_file = request.out.endswith(("/", os.sep)) or out.is_dir()
    given = Given(request.inputs, request.settings, nodata=request.nodata, per_file=per_file)
    notes = list(catalog.notes)
    job = FunctionJob(functions, given, catalog, request.wish, tolerance, notes)
    _carry_out(job.plan, request, progress, notes, job.choice, job.with_stage)


def _carry_out(
    plan: Worklist,
    request: Request,
    progress: Progress,
    notes: list[str],
    choose: Callable[[], Choice],
    with_stage: WithStage | None = None,
) -> None:
    say = progress.say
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
    stream = Stream(plan, choice, progress)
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
