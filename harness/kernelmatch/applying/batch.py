"""`kernelmatch apply`: files in, files out."""

from __future__ import annotations

import math
import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from kernelmatch.applying.choice import Choice, Wish
from kernelmatch.applying.engine import Engine, choices_for
from kernelmatch.applying.jobs import Job, Worklist, list_jobs
from kernelmatch.base import __version__
from kernelmatch.base.errors import KernelmatchError
from kernelmatch.base.progress import Progress
from kernelmatch.base.text import count
from kernelmatch.base.units import format_seconds, format_size, three_figures
from kernelmatch.formats import outputs
from kernelmatch.formats.locate import open_sources
from kernelmatch.formats.result import Result
from kernelmatch.formats.source import Source
from kernelmatch.model.definitions import Operation
from kernelmatch.operations.layout import cached_layout
from kernelmatch.plugins.catalog import Catalog
from kernelmatch.workloads.binding import expected_kind
from kernelmatch.workloads.metadata import condensed, disputed

FEW_VALUES = 8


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
    target = Target(plan, request)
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
    say(stream.summary(target, time.perf_counter() - started))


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


class Stream:
    """Every result of a plan in turn, as (frame number, result)."""

    def __init__(self, plan: Worklist, engine: Engine, choice: Choice, progress: Progress) -> None:
        self._plan, self._engine, self._choice, self._progress = plan, engine, choice, progress
        self.notes: list[str] = []
        self._count = 0
        self._last: Result | None = None

    def of(self, job: Job) -> Iterator[tuple[int, Result]]:
        history, total = self._history(job), self._plan.calls
        operation = self._choice.operation
        for frame, values in enumerate(self._engine.results(job)):
            self._last = Result(
                values,
                operation,
                job.lead.first,
                history,
                self.notes,
                colour=bool(job.green_and_blue)
                or (job.lead.is_series and job.lead.first.rgb_planes),
                frames=self._engine.frames,
                disputed=disputed(job.lead),
            )
            yield frame, self._last
            self._count += 1
            if total > 1:
                self._progress.count(self._count, max(total, self._count), "frames")

    def __iter__(self) -> Iterator[tuple[int, Result]]:
        for job in self._plan.jobs:
            yield from self.of(job)

    def _history(self, job: Job) -> str:
        terms = [f"kernelmatch {__version__}: {self._choice.implementation.full_name}"]
        for feed in job.feeds:
            more = f" and {len(feed.sources) - 1} more" if len(feed.sources) > 1 else ""
            terms.append(f"{feed.name}={feed.first.name}{more}")
        terms += [f"{name}={value}" for own in job.parameters for name, value in own.items()]
        return " ".join(terms)

    def summary(self, target: Target, seconds: float) -> str:
        assert self._last is not None
        values, columns = self._last.values, self._choice.operation.columns
        if self._count > 1:
            rate = three_figures(self._count / seconds)
            what = f"{self._count} frames in {format_seconds(seconds)}, {rate} frames per second"
            return f"Wrote {target.path}: {what} with reading and writing"
        if columns and len(columns) == math.prod(values.shape) <= FEW_VALUES:
            pairs = zip(columns, self._last.array.ravel(), strict=True)
            what = ", ".join(f"{column} {value}" for column, value in pairs)
        else:
            what = f"{format_size(values.shape) or 'one'} {values.dtype}"
        if self._last.frames is not None:
            what += f" from {count(self._last.frames, 'frame')}"
        return f"Wrote {target.path}: {what}, in {format_seconds(seconds)}"


class Target:
    """Where the results go. Making one refuses whatever can be refused before the work."""

    def __init__(self, plan: Worklist, request: Request) -> None:
        if not request.out:
            raise KernelmatchError("--out is empty; name a file or a folder")
        self._plan, self._operation = plan, plan.operations[-1]
        self._layout = cached_layout(self._operation).output
        self.path = Path(os.path.expanduser(request.out))  # noqa: PTH111
        read = [path for s in plan.sources if s.path for path in (s.path, *s.parts)]
        self._guard = outputs.Guard([*read, *request.also_read], request.overwrite)
        self._series = any(job.lead.is_series for job in plan.jobs)
        several = len(plan.jobs) > 1
        named_folder = request.out.endswith(("/", os.sep)) or os.path.isdir(self.path)  # noqa: PTH112
        self.folder = self.path if named_folder or (several and not self.path.suffix) else None
        if self.folder:
            self._claim_folder()
            return
        self._format = outputs.format_of(self.path, self._operation, self._layout)
        if self._format == "csv" and any(job.green_and_blue for job in plan.jobs):
            raise KernelmatchError(
                f"{self.path.name} cannot hold three colours; give a .fits, .tif or .npy file"
            )
        if (several or self._series) and not self._holds_many(several):
            what = f"{len(plan.jobs)} inputs" if several else plan.jobs[0].lead.first.describe()
            single = ".csv" if len(self._layout.axes) < 2 else ".npy"
            raise KernelmatchError(
                f"{self.path.name} cannot hold the results for {what}; give a {single} file, "
                "or a folder, ending in /"
            )
        self._guard.claim(self.path)

    def _holds_many(self, several: bool) -> bool:
        if self._format == "csv":
            return len(self._layout.axes) < 2
        return self._format == "npy" or (self._format in ("fits", "tiff") and not several)

    def _claim_folder(self) -> None:
        if os.path.isfile(self.path):  # noqa: PTH113
            raise KernelmatchError(f"{self.path} is a file; give a folder as --out")
        for job in self._plan.jobs:
            self._guard.claim(self._in_folder(job))

    def _in_folder(self, job: Job) -> Path:
        return self.path / outputs.name_in_folder(
            job.lead.first, self._layout, bool(job.green_and_blue)
        )

    def write(self, stream: Stream) -> None:
        if not self.folder:
            several = len(self._plan.jobs) > 1
            labels = ["file"] * several + ["frame"] * self._series
            self._write_file(self.path, self._format, iter(stream), labels)
            return
        for job in self._plan.jobs:
            path = self._in_folder(job)
            kind = outputs.format_of(path, self._operation, self._layout)
            self._write_file(path, kind, stream.of(job), ["frame"] * job.lead.is_series)

    def _write_file(
        self, path: Path, kind: str, results: Iterator[tuple[int, Result]], labels: list[str]
    ) -> None:
        """`labels` say what tells the results apart; with none, there is one result."""
        with self._guard.writing(path) as partial:
            if not labels:
                ((_, result),) = results
                outputs.write(result, kind, partial)
            elif kind == "csv":
                outputs.write_rows(results, labels, partial)
            else:
                outputs.write_stacked(results, kind, partial)
