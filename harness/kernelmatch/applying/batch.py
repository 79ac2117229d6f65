"""`kernelmatch apply`: files in, files out."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kernelmatch.applying.choice import Wish, choice_for
from kernelmatch.applying.engine import Done, Engine
from kernelmatch.applying.stream import Stream
from kernelmatch.applying.target import Target
from kernelmatch.base.parallel import behind
from kernelmatch.base.progress import Progress
from kernelmatch.base.workdir import plugins_have_moved
from kernelmatch.plugins.catalog import Catalog
from kernelmatch.workloads.jobs import Worklist, list_jobs
from kernelmatch.workloads.metadata import condensed
from kernelmatch.workloads.opening import open_inputs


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
    say, notes = progress.say, list(catalog.notes)
    plan = list_files(catalog, request, notes)
    target = Target(plan, request.out, request.overwrite, request.also_read)
    choice = choice_for(catalog, plan, request.wish)
    for line in choice.describe():
        say(f"Using {line}")
    engine = Engine(plan, choice, progress, target.folder or target.path.parent)
    say("Verified on small cases")
    if settled := plan.settled():
        say(f"With {', '.join(settled)}")
    shown = set(condensed(notes))
    for note in condensed(notes):
        say(f"Note: {note}")
    stream = Stream(plan, choice, progress)
    started = time.perf_counter()
    try:
        write_results(engine, stream, target)
    finally:
        later = [*(note for source in plan.sources for note in source.notes), *stream.notes]
        for note in condensed(later):
            if note not in shown:
                say(f"Note: {note}")
    say(stream.summary(target.path, time.perf_counter() - started))


def list_files(catalog: Catalog, request: Request, notes: list[str]) -> Worklist:
    operation = catalog.operation(request.operation)
    opened = open_inputs(
        catalog, operation, request.inputs, request.settings, notes, request.nodata
    )
    return list_jobs(catalog, operation, opened, notes)


def write_results(engine: Engine, stream: Stream, target: Target) -> None:
    """Writing has a thread of its own, unless a plug-in could move the working folder under it."""

    def write(work: Iterator[Done | None]) -> None:
        target.write(stream.fed_by(work))

    with closing(engine.work()) as work:
        if plugins_have_moved():
            write(work)
        else:
            behind(write, work)
