"""Carrying out a worklist: what is read goes through the stage, while the next is being read."""

from __future__ import annotations

import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kernelmatch.applying.blame import ImplementationError, asking
from kernelmatch.applying.choice import Choice
from kernelmatch.applying.direct import DirectStage
from kernelmatch.applying.reading import Portion, Reader
from kernelmatch.applying.stage import Stage, stage_for
from kernelmatch.backends.base import Backend
from kernelmatch.core.arrays import Array, Frames, Held
from kernelmatch.core.definitions import Inputs
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.parallel import ahead
from kernelmatch.core.progress import Progress
from kernelmatch.core.text import count
from kernelmatch.core.workdir import plugins_have_moved
from kernelmatch.verification.derived_parameters import parameters_from_few
from kernelmatch.verification.evaluate import parameters_for
from kernelmatch.verification.output_shapes import conformed
from kernelmatch.verification.shape_inference import cached_layout
from kernelmatch.verification.transfers.pipeline import Load
from kernelmatch.workloads.jobs import Job, Worklist
from kernelmatch.workloads.value_warnings import input_doubts


class Done(NamedTuple):
    job: Job
    results: Sequence[Array]
    band: slice | None
    window: slice | None
    frames: int | None
    """How many were stacked. A video's header only estimates that."""
    title: str
    """The full name of the implementation that made them."""


class _Started(NamedTuple):
    portion: Portion
    load: Load
    stage: AnyStage
    title: str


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


AnyStage = Stage | DirectStage
WithStage = Callable[[Sequence[Held], Callable[[Choice, AnyStage], Load]], Load]
"""Given a call's arrays, calls the function with a stage for them, and may then try another."""


class Engine:
    """Making one compiles and verifies the chosen implementation, unless `with_stage` will."""

    def __init__(
        self,
        plan: Worklist,
        choice: Choice,
        progress: Progress | None = None,
        scratch: Path | None = None,
        with_stage: WithStage | None = None,
    ) -> None:
        self._plan, self._operation = plan, plan.operation
        if with_stage is None:
            only = stage_for(choice)
            self._with_stage: WithStage = lambda _, start: start(choice, only)
        else:
            self._with_stage = with_stage
        free, is_host = choice.backend.free_memory(), choice.backend.shares_host_memory
        self.reader = Reader(plan, free, is_host, scratch, progress or Progress())
        self._derived: dict[object, Mapping[str, Any] | None] = {}
        self._job = plan.jobs[0]
        self._stage: AnyStage | None = None
        self.has_checked_data = False
        """Whether a result has been compared with the reference's, now or in an earlier call."""

    def work(self, out: Sequence[Array] | None = None) -> Generator[Done | None, None, None]:
        """For each of the reader's portions. `out` takes the results of one call, if it fits."""
        waiting: deque[_Started | None] = deque()
        try:
            with self._minding_memory(), closing(self._portions()) as portions:
                try:
                    for portion in portions:
                        waiting.append(self._start(portion, out) if portion else None)
                        yield from self._finished(waiting)
                except KernelmatchError:  # The results before a bad file are still good.
                    self._finish()
                    yield from self._finished(waiting)
                    raise
                self._finish()
                yield from self._finished(waiting)
        finally:
            if self._stage:
                self._stage.rest()

    def _finish(self) -> None:
        if self._stage:
            self._stage.finish()

    def _portions(self) -> Generator[Portion | None, None, None]:
        self.reader.needs_whole_lead = self._without_lead(self._plan.jobs[0]) is None
        if plugins_have_moved() or not any(source.path for source in self._plan.sources):
            yield from self.reader.portions()
            return
        # Readers and writers each silence astropy, but in threads one may undo that for the other.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="astropy")
            yield from ahead(self.reader.portions(), 2)

    def _start(self, portion: Portion, out: Sequence[Array] | None) -> _Started:
        self._job, titles = portion.job, []

        def start(choice: Choice, stage: AnyStage) -> Load:
            if self._stage and stage is not self._stage:
                self._stage.finish()
                self._stage.rest()
            self._stage = stage
            titles.append(choice.title)
            return self._start_on(stage, choice.backend, portion, out)

        try:
            load = self._with_stage(portion.arrays, start)
        except KernelmatchError as error:
            name = portion.job.lead.first.name
            if len(self._plan.jobs) == 1 or name in str(error):
                raise
            is_fault = isinstance(error, ImplementationError)
            kind = ImplementationError if is_fault else KernelmatchError
            raise kind(f"on {name}, {error}") from error
        assert self._stage
        self.has_checked_data |= self._stage.has_checked_data
        return _Started(portion, load, self._stage, titles[-1])

    def _start_on(
        self, stage: AnyStage, backend: Backend, portion: Portion, out: Sequence[Array] | None
    ) -> Load:
        job, arrays = portion.job, portion.arrays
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
        with backend.beside_readers() if is_read_ahead else nullcontext():
            stage.start(load)
        return load

    def _finished(self, waiting: deque[_Started | None]) -> Iterator[Done | None]:
        while waiting and (waiting[0] is None or waiting[0].load.is_done):
            if (first := waiting.popleft()) is None:
                yield None
                continue
            portion, load, stage, title = first
            job, results = portion.job, load.results or ()
            try:
                stage.check_a_row(load)
                self._require_like_the_first(job, results)
            except KernelmatchError:
                waiting.clear()  # They would take this one's place.
                raise
            pairs = zip(job.feeds, portion.arrays, strict=True)
            frames = next((len(array) for feed, array in pairs if feed.is_stack), None)
            yield Done(job, results, portion.band, portion.window, frames, title)

    def _require_like_the_first(self, job: Job, results: Sequence[Array]) -> None:
        """The files for the results were named after the first call's."""
        usual = len(cached_layout(self._operation).results)
        if self._plan.calls > 1 and len(results) != usual:
            raise KernelmatchError(
                f"{self._operation.name} gives {count(len(results), 'result')} for "
                f"{job.lead.first.name}, and {usual} for the first input; apply it to each apart"
            )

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
