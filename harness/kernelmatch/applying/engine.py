"""Carrying out a worklist: what is read goes through the stage, while the next is being read."""

from __future__ import annotations

import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kernelmatch.applying.chunk_reader import ChunkReader, InputChunk
from kernelmatch.applying.error_attribution import ImplementationError, reference_errors
from kernelmatch.applying.implementation_choice import ChosenImplementation
from kernelmatch.applying.kernel_executor import KernelExecutor, executor_for
from kernelmatch.applying.numpy_executor import NumpyExecutor
from kernelmatch.backends.base import Backend
from kernelmatch.core.arrays import Array, FrameList, HostInput
from kernelmatch.core.definitions import Inputs
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.parallel import prefetch
from kernelmatch.core.plugin_cwd import plugin_changed_cwd
from kernelmatch.core.progress import Progress
from kernelmatch.core.text import pluralise
from kernelmatch.verification.derived_parameters import derive_parameters_lazily
from kernelmatch.verification.evaluate import kernel_parameters
from kernelmatch.verification.output_shapes import as_reference_inputs
from kernelmatch.verification.shape_inference import shape_rule_of
from kernelmatch.verification.transfers.pipeline import PipelineTask
from kernelmatch.workloads.jobs import Job, JobList
from kernelmatch.workloads.value_warnings import input_warnings


class ResultChunk(NamedTuple):
    job: Job
    results: Sequence[Array]
    band: slice | None
    window: slice | None
    frames: int | None
    """How many were stacked. A video's header only estimates that."""
    title: str
    """The full name of the implementation that made them."""


class _Started(NamedTuple):
    portion: InputChunk
    load: PipelineTask
    stage: AnyStage
    title: str


def _fit(out: Sequence[Array], load: PipelineTask) -> bool:
    """Kernels assume that a result overlaps no input, and only some are told a true shape."""
    wanted = [(spec.shape, spec.dtype) for spec in load.signature.with_scalars_packed().results]
    is_plain = (
        all(type(each) is np.ndarray and each.flags.c_contiguous for each in out)
        and not load.compiled.returns
    )
    frames = [f for a in load.arrays for f in (a if isinstance(a, FrameList) else [a])]
    overlaps = any(np.may_share_memory(target, each) for target in out for each in frames)
    return is_plain and not overlaps and [(each.shape, each.dtype) for each in out] == wanted


AnyStage = KernelExecutor | NumpyExecutor
WithStage = Callable[
    [Sequence[HostInput], Callable[[ChosenImplementation, AnyStage], PipelineTask]], PipelineTask
]
"""Given a call's arrays, calls the function with a stage for them, and may then try another."""


class ApplyEngine:
    """Making one compiles and verifies the chosen implementation, unless `with_stage` will."""

    def __init__(
        self,
        plan: JobList,
        choice: ChosenImplementation,
        progress: Progress | None = None,
        scratch: Path | None = None,
        with_stage: WithStage | None = None,
    ) -> None:
        self._plan, self._operation = plan, plan.operation
        if with_stage is None:
            only = executor_for(choice)
            self._with_stage: WithStage = lambda _, start: start(choice, only)
        else:
            self._with_stage = with_stage
        free, is_host = choice.backend.free_memory(), choice.backend.shares_host_memory
        self.reader = ChunkReader(plan, free, is_host, scratch, progress or Progress())
        self._derived: dict[object, Mapping[str, Any] | None] = {}
        self._job = plan.jobs[0]
        self._stage: AnyStage | None = None
        self.has_checked_data = False
        """Whether a result has been compared with the reference's, now or in an earlier call."""

    def result_chunks(
        self, out: Sequence[Array] | None = None
    ) -> Generator[ResultChunk | None, None, None]:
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

    def _portions(self) -> Generator[InputChunk | None, None, None]:
        self.reader.needs_whole_lead = self._without_lead(self._plan.jobs[0]) is None
        if plugin_changed_cwd() or not any(source.path for source in self._plan.sources):
            yield from self.reader.chunks()
            return
        # Readers and writers each silence astropy, but in threads one may undo that for the other.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="astropy")
            yield from prefetch(self.reader.chunks(), 2)

    def _start(self, portion: InputChunk, out: Sequence[Array] | None) -> _Started:
        self._job, titles = portion.job, []

        def start(choice: ChosenImplementation, stage: AnyStage) -> PipelineTask:
            if self._stage and stage is not self._stage:
                self._stage.finish()
                self._stage.rest()
            self._stage = stage
            titles.append(choice.title)
            return self._start_on(stage, choice.backend, portion, out)

        try:
            load = self._with_stage(portion.arrays, start)
        except KernelmatchError as error:
            name = portion.job.leading_input.first_source.name
            if len(self._plan.jobs) == 1 or name in str(error):
                raise
            is_fault = isinstance(error, ImplementationError)
            kind = ImplementationError if is_fault else KernelmatchError
            raise kind(f"on {name}, {error}") from error
        assert self._stage
        self.has_checked_data |= self._stage.has_checked_data
        return _Started(portion, load, self._stage, titles[-1])

    def _start_on(
        self, stage: AnyStage, backend: Backend, portion: InputChunk, out: Sequence[Array] | None
    ) -> PipelineTask:
        job, arrays = portion.job, portion.arrays
        if portion.is_first:
            stage.check_parameters(job.parameters)
        parameters = self._without_lead(job)
        if parameters is None:
            with reference_errors(self._operation):
                inputs = Inputs(
                    tuple(as_reference_inputs(arrays, stage.specs(arrays))), job.parameters
                )
                parameters = kernel_parameters(self._operation, inputs, job.parameters)
        if portion.is_first and self._operation.doubts:
            with reference_errors(self._operation):
                job.leading_input.first_source.notes += input_warnings(
                    self._operation, job.inputs, arrays, parameters
                )
        load = stage.load(arrays, parameters)
        is_kept = self._plan.call_count > 1 and (portion.band is None or self._operation.derive)
        load.setup_inputs = [n for n in range(len(arrays)) if is_kept and n != job.leading_index]
        if portion.band is None:
            load.results = out if out and _fit(out, load) else None
        else:  # Bands of files overlap one another already.
            load.may_split = job.leading_input.first_source.path is None
        is_read_ahead = job.leading_input.first_source.path and (
            portion.band or self._plan.call_count > 1
        )
        with backend.settings.leaving_cores_for_readers() if is_read_ahead else nullcontext():
            stage.start(load)
        return load

    def _finished(self, waiting: deque[_Started | None]) -> Iterator[ResultChunk | None]:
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
            pairs = zip(job.inputs, portion.arrays, strict=True)
            frames = next((len(array) for feed, array in pairs if feed.is_stack), None)
            yield ResultChunk(job, results, portion.band, portion.window, frames, title)

    def _require_like_the_first(self, job: Job, results: Sequence[Array]) -> None:
        """The files for the results were named after the first call's."""
        usual = len(shape_rule_of(self._operation).results)
        if self._plan.call_count > 1 and len(results) != usual:
            raise KernelmatchError(
                f"{self._operation.name} gives {pluralise(len(results), 'result')} for "
                f"{job.leading_input.first_source.name}, and {usual} for the first "
                "input; apply it to each apart"
            )

    def _without_lead(self, job: Job) -> Mapping[str, Any] | None:
        """The parameters with the derived ones, unless those need the leading input."""
        if self._operation.derive is None:
            return job.parameters
        key = (
            *(feed.first_source for n, feed in enumerate(job.inputs) if n != job.leading_index),
            repr(job.parameters),
        )
        if key not in self._derived:

            def master(place: int) -> Array | None:
                if place == job.leading_index:
                    return None
                return np.asarray(
                    self.reader.shared_inputs(job)[place], job.inputs[place].rule.dtype, "C"
                )

            with reference_errors(self._operation):
                self._derived[key] = derive_parameters_lazily(
                    self._operation, master, job.parameters
                )
        return self._derived[key]

    @contextmanager
    def _minding_memory(self) -> Iterator[None]:
        try:
            yield
        except MemoryError:
            raise KernelmatchError(
                f"memory ran out on {self._job.leading_input.first_source.name}; free "
                "some, or cut the input "
                "into tiles"
            ) from None
