"""Carrying out a worklist: what is read goes through the stage, while the next is being read."""

from __future__ import annotations

import warnings
from collections import deque
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kernelmatch.applying.blame import ImplementationError, asking
from kernelmatch.applying.choice import Choice
from kernelmatch.applying.reading import Portion, Reader
from kernelmatch.applying.stage import stage_for
from kernelmatch.base.arrays import Array, Frames
from kernelmatch.base.errors import KernelmatchError
from kernelmatch.base.parallel import ahead
from kernelmatch.base.progress import Progress
from kernelmatch.base.workdir import plugins_have_moved
from kernelmatch.bench.conveyor import Load
from kernelmatch.model.definitions import Inputs
from kernelmatch.operations.deriving import parameters_from_few
from kernelmatch.operations.evaluate import parameters_for
from kernelmatch.operations.shapes import conformed
from kernelmatch.workloads.doubts import input_doubts
from kernelmatch.workloads.jobs import Job, Worklist


class Done(NamedTuple):
    job: Job
    results: Sequence[Array]
    band: slice | None
    window: slice | None
    frames: int | None
    """How many were stacked. A video's header only estimates that."""


def _fit(out: Sequence[Array], load: Load) -> bool:
    """Kernels assume that a result overlaps no input, and only some are told a true shape."""
    wanted = [(spec.shape, spec.dtype) for spec in load.form.packed().results]
    is_plain = (
        all(type(each) is np.ndarray and each.flags.c_contiguous for each in out)
        and not load.compiled.returns
    )
    frames = [f for a in load.arrays for f in (a if isinstance(a, Frames) else [a])]
    overlaps = any(np.may_share_memory(target, each) for target in out for each in frames)
    return is_plain and not overlaps and [(each.shape, each.dtype) for each in out] == wanted


class Engine:
    """Making one compiles and verifies the chosen implementation."""

    def __init__(
        self,
        plan: Worklist,
        choice: Choice,
        progress: Progress | None = None,
        scratch: Path | None = None,
    ) -> None:
        self._plan, self._operation, self._stage = plan, plan.operation, stage_for(choice)
        free, is_host = choice.backend.free_memory(), choice.backend.shares_host_memory
        self.reader = Reader(plan, free, is_host, scratch, progress or Progress())
        self._derived: dict[object, Mapping[str, Any] | None] = {}
        self._job, self._backend = plan.jobs[0], choice.backend

    def work(self, out: Sequence[Array] | None = None) -> Generator[Done | None, None, None]:
        """For each of the reader's portions. `out` takes the results of one call, if it fits."""
        waiting: deque[tuple[Portion, Load] | None] = deque()
        try:
            with self._minding_memory(), closing(self._portions()) as portions:
                try:
                    for portion in portions:
                        waiting.append((portion, self._start(portion, out)) if portion else None)
                        yield from self._finished(waiting)
                except KernelmatchError:  # The results before a bad file are still good.
                    self._stage.finish()
                    yield from self._finished(waiting)
                    raise
                self._stage.finish()
                yield from self._finished(waiting)
        finally:
            self._stage.rest()

    def _portions(self) -> Generator[Portion | None, None, None]:
        self.reader.needs_whole_lead = self._without_lead(self._plan.jobs[0]) is None
        if plugins_have_moved() or not any(source.path for source in self._plan.sources):
            yield from self.reader.portions()
            return
        # Readers and writers each silence astropy, but in threads one may undo that for the other.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="astropy")
            yield from ahead(self.reader.portions(), 2)

    def _start(self, portion: Portion, out: Sequence[Array] | None) -> Load:
        job, arrays, stage = portion.job, portion.arrays, self._stage
        self._job = job
        if portion.is_first:
            stage.check_parameters(job.parameters)
        parameters = self._without_lead(job)
        if parameters is None:
            with asking(self._operation):
                inputs = Inputs(tuple(conformed(arrays, stage.specs(arrays))), job.parameters)
                parameters = parameters_for(self._operation, inputs, job.parameters)
        if portion.is_first and self._operation.doubts:
            with asking(self._operation):
                job.lead.first.notes += input_doubts(self._operation, job.feeds, arrays, parameters)
        load = stage.load(arrays, parameters)
        is_kept = self._plan.calls > 1 and (portion.band is None or self._operation.derive)
        load.setup = [n for n in range(len(arrays)) if is_kept and n != job.leading]
        if portion.band is None:
            load.results = out if out and _fit(out, load) else None
        else:  # Bands of files overlap one another already.
            load.may_split = job.lead.first.path is None
        is_read_ahead = job.lead.first.path and (portion.band or self._plan.calls > 1)
        with self._backend.beside_readers() if is_read_ahead else nullcontext():
            try:
                stage.start(load)
            except ImplementationError as error:
                if len(self._plan.jobs) == 1:
                    raise
                raise ImplementationError(f"on {job.lead.first.name}, {error}") from error
        return load

    def _finished(self, waiting: deque[tuple[Portion, Load] | None]) -> Iterator[Done | None]:
        while waiting and (waiting[0] is None or waiting[0][1].is_done):
            if (first := waiting.popleft()) is None:
                yield None
                continue
            portion, load = first
            try:
                self._stage.check_a_row(load)
            except KernelmatchError:
                waiting.clear()  # They would take this one's place.
                raise
            pairs = zip(portion.job.feeds, portion.arrays, strict=True)
            frames = next((len(a) for feed, a in pairs if feed.layout.kind == "stack"), None)
            yield Done(portion.job, load.results or (), portion.band, portion.window, frames)

    def _without_lead(self, job: Job) -> Mapping[str, Any] | None:
        """The parameters with the derived ones, unless those need the leading input."""
        if self._operation.derive is None:
            return job.parameters
        key = (
            *(feed.first for n, feed in enumerate(job.feeds) if n != job.leading),
            repr(job.parameters),
        )
        if key not in self._derived:

            def master(place: int) -> Array | None:
                if place == job.leading:
                    return None
                return np.asarray(
                    self.reader.masters(job)[place], job.feeds[place].layout.dtype, "C"
                )

            with asking(self._operation):
                self._derived[key] = parameters_from_few(self._operation, master, job.parameters)
        return self._derived[key]

    @contextmanager
    def _minding_memory(self) -> Iterator[None]:
        try:
            yield
        except MemoryError:
            raise KernelmatchError(
                f"memory ran out on {self._job.lead.first.name}; free some, or cut the input "
                "into tiles"
            ) from None
