"""`kernelmatch apply`: files in, files out."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from kernelmatch.applying.choice import Wish
from kernelmatch.applying.engine import Engine, choices_for
from kernelmatch.applying.jobs import Worklist, list_jobs
from kernelmatch.applying.stream import Stream
from kernelmatch.applying.target import Target
from kernelmatch.base.progress import Progress
from kernelmatch.formats.locate import open_sources
from kernelmatch.formats.source import Source
from kernelmatch.model.definitions import Operation
from kernelmatch.plugins.catalog import Catalog
from kernelmatch.workloads.binding import expected_kind
from kernelmatch.workloads.metadata import condensed


@dataclass(frozen=True)
class Request:
    operation: str
    inputs: Sequence[str]
    out: str
    settings: Mapping[str, str]
    """Parameters, and inputs given by name."""
    wish: Wish
    overwrite: bool = False
    also_read: Sequence[Path] = ()
    """Files besides the inputs that must not be replaced."""
    nodata: float | None = None


def apply_files(catalog: Catalog, request: Request, progress: Progress) -> None:
    say = progress.say
    operation = catalog.operation(request.operation)
    notes = list(catalog.notes)
    plan = _plan(catalog, operation, request, notes)
    target = Target(plan, request.out, request.overwrite, request.also_read)
    choices = choices_for(catalog, plan, request.wish)
    for choice in choices:
        say(f"Using {choice.describe()}")
    engine = Engine(choices, progress, target.folder or target.path.parent)
    say("Verified on small cases")
    if settled := plan.settled():
        say(f"With {', '.join(settled)}")
    shown = set(condensed(notes))
    for note in condensed(notes):
        say(f"Note: {note}")
    stream = Stream(plan, engine, choices[-1], progress)
    started = time.perf_counter()
    try:
        target.write(stream)
    finally:
        later = [*(note for source in plan.sources for note in source.notes), *stream.notes]
        for note in condensed(later):
            if note not in shown:
                say(f"Note: {note}")
    say(stream.summary(target.path, time.perf_counter() - started))


def _plan(catalog: Catalog, operation: Operation, request: Request, notes: list[str]) -> Worklist:
    expects = expected_kind(catalog, operation)
    settings = dict(request.settings)
    named: dict[str, list[Source] | float] = {}
    masters: dict[Path, str] = {}
    for name in operation.input_names:
        if (text := settings.pop(name, None)) is None:
            continue
        if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", text) and not os.path.lexists(
            text
        ):
            named[name] = float(text)
        else:
            named[name] = group = open_sources([text], expects, notes)
            masters |= {source.path.resolve(): source.name for source in group if source.path}
    sources = open_sources(request.inputs, expects, notes)
    # Masters often lie in the folder of lights.
    lights = [s for s in sources if s.path and masters.get(s.path.resolve()) != s.name]
    if lights and len(named) == len(operation.input_names) - 1:
        notes += [f"{s.name}: given by name, so left out" for s in sources if s not in lights]
        sources = lights
    return list_jobs(catalog, operation, sources, named, settings, notes, request.nodata)
