"""Run a list of jobs: each chunk of input goes to an executor while the next is being read."""

from __future__ import annotations

import warnings
from collections import deque
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kernelmatch.applying.chunk_reader import ChunkReader, InputChunk
from kernelmatch.applying.dispatcher import Dispatcher
from kernelmatch.applying.error_attribution import ImplementationError, reference_errors
from kernelmatch.applying.executor import Executor
from kernelmatch.applying.implementation_choice import ChosenImplementation
from kernelmatch.core.arrays import Array, FrameList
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

_CHUNKS_READ_AHEAD = 2


class ResultChunk(NamedTuple):
    """The results for one `InputChunk`, which explains `band` and `window`."""

    job: Job
    results: Sequence[Array]
    band: slice | None
    window: slice | None
    stacked_frames: int | None
    """This is counted as they are read, since a video's header only estimates it."""
    implementation_name: str


class _Submitted(NamedTuple):
    """A chunk that an executor has started on."""

    chunk: InputChunk
    task: PipelineTask
    executor: Executor
    implementation_name: str


class ApplyEngine:
    """Feeds the chunks of a job list to executors, and yields their results in order.

    Chunks are read on another thread. Kernels run on the caller's, because some libraries tie
    memory to the thread that allocated it.
    """

    def __init__(
        self,
        plan: JobList,
        dispatcher: Dispatcher,
        progress: Progress | None = None,
        scratch_folder: Path | None = None,
    ) -> None:
        """This compiles and verifies an operation. A plain function waits for its first arrays."""
        self._plan, self._operation, self._dispatcher = plan, plan.operation, dispatcher
        dispatcher.prepare()
        backend = dispatcher.first_choice.backend
        free_bytes, is_host = backend.free_memory(), backend.shares_host_memory
        self._reader = ChunkReader(
            plan, free_bytes, is_host, scratch_folder, progress or Progress()
        )
        self._derived_parameters: dict[object, Mapping[str, Any] | None] = {}
        self._current_job = plan.jobs[0]
        self._executor: Executor | None = None
        self.last_call: tuple[ChosenImplementation, PipelineTask] | None = None
        """The latest call, if it took its inputs whole."""
        self.has_checked_user_data = False
        """Whether a result was compared with the reference's, now or in an earlier `km.apply`."""

    def result_chunks(
        self, out: Sequence[Array] | None = None
    ) -> Generator[ResultChunk | None, None, None]:
        """Yield the results for each chunk, and None wherever `ChunkReader.chunks` does.

        For a single call, the kernel writes straight into `out` if that is safe.
        """
        pending: deque[_Submitted | None] = deque()
        try:
            with closing(self._read_chunks()) as chunks:
                try:
                    for chunk in chunks:
                        pending.append(self._dispatch(chunk, out) if chunk else None)
                        yield from self._pop_finished(pending)
                except KernelmatchError:  # The results before a bad file are still good.
                    yield from self._drain(pending)
                    raise
                yield from self._drain(pending)
        except MemoryError:
            raise KernelmatchError(
                f"memory ran out on {_input_name(self._current_job)}; free some, or cut the input "
                "into tiles"
            ) from None
        finally:
            if self._executor:
                self._executor.release()

    def _read_chunks(self) -> Generator[InputChunk | None, None, None]:
        needs_whole_input = self._parameters_from_shared_inputs(self._plan.jobs[0]) is None
        chunks = self._reader.chunks(may_split=not needs_whole_input)
        # A plug-in that changes the working folder would do so under a reading thread's feet.
        if plugin_changed_cwd() or not any(source.path for source in self._plan.sources):
            yield from chunks
            return
        # Readers and writers each silence astropy, but in threads one may undo that for the other.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="astropy")
            yield from prefetch(chunks, _CHUNKS_READ_AHEAD)

    def _dispatch(self, chunk: InputChunk, out: Sequence[Array] | None) -> _Submitted:
        self._current_job = chunk.job
        try:
            submit = partial(self._submit, chunk, out)
            submitted = self._dispatcher.with_executor(chunk.arrays, submit)
        except KernelmatchError as error:
            name = _input_name(chunk.job)
            if len(self._plan.jobs) == 1 or name in str(error):
                raise
            if isinstance(error, ImplementationError):
                raise ImplementationError(f"on {name}, {error}") from error
            raise KernelmatchError(f"on {name}, {error}") from error
        self.has_checked_user_data |= submitted.executor.checks_user_data
        return submitted

    def _submit(
        self,
        chunk: InputChunk,
        out: Sequence[Array] | None,
        choice: ChosenImplementation,
        executor: Executor,
    ) -> _Submitted:
        if self._executor and executor is not self._executor:
            self._executor.finish()
            self._executor.release()
        self._executor = executor

        job, has_many_calls = chunk.job, self._plan.call_count > 1
        is_from_file = job.leading_input.first_source.path is not None
        task = executor.make_task(chunk.arrays, self._checked_parameters(chunk, executor))
        if has_many_calls and (chunk.band is None or self._operation.derive):
            # The other inputs are the same in every call, so they can stay on the device.
            task.setup_inputs = [n for n in range(len(chunk.arrays)) if n != job.leading_index]
        if chunk.band is not None:
            # The bands of a file already overlap their transfers, so need no further splitting.
            task.may_split = not is_from_file
        elif out and _can_write_directly(out, task):
            task.results = out

        is_reading_ahead = is_from_file and (chunk.band is not None or has_many_calls)
        settings = choice.backend.settings
        with settings.leaving_cores_for_readers() if is_reading_ahead else nullcontext():
            executor.submit(task)
        job.leading_input.first_source.notes += executor.pop_cautions()
        self.last_call = (choice, task) if chunk.band is None else None
        return _Submitted(chunk, task, executor, choice.name)

    def _checked_parameters(self, chunk: InputChunk, executor: Executor) -> Mapping[str, Any]:
        """Return the call's parameters. On a job's first chunk, check them and the input values."""
        operation, job, arrays = self._operation, chunk.job, chunk.arrays
        if chunk.is_first:
            executor.check_parameters(job.parameters)
        parameters = self._parameters_from_shared_inputs(job)
        if parameters is None:
            with reference_errors(operation):
                converted = tuple(as_reference_inputs(arrays, executor.input_specs(arrays)))
                inputs = Inputs(converted, job.parameters)
                parameters = kernel_parameters(operation, inputs, job.parameters)
        if chunk.is_first and operation.doubts:
            with reference_errors(operation):
                source = job.leading_input.first_source
                source.notes += input_warnings(operation, job.inputs, arrays, parameters)
        return parameters

    def _parameters_from_shared_inputs(self, job: Job) -> Mapping[str, Any] | None:
        """Return the parameters with the derived ones, or None if those need the leading input."""
        if self._operation.derive is None:
            return job.parameters

        def shared_input(index: int) -> Array | None:
            if index == job.leading_index:
                return None
            array = self._reader.shared_inputs(job)[index]
            return np.asarray(array, job.inputs[index].rule.dtype, "C")

        shared = [bound for n, bound in enumerate(job.inputs) if n != job.leading_index]
        key = (*(bound.first_source for bound in shared), repr(job.parameters))
        if key not in self._derived_parameters:
            with reference_errors(self._operation):
                derived = derive_parameters_lazily(self._operation, shared_input, job.parameters)
            self._derived_parameters[key] = derived
        return self._derived_parameters[key]

    def _drain(self, pending: deque[_Submitted | None]) -> Iterator[ResultChunk | None]:
        if self._executor:
            self._executor.finish()
        yield from self._pop_finished(pending)

    def _pop_finished(self, pending: deque[_Submitted | None]) -> Iterator[ResultChunk | None]:
        while pending and (pending[0] is None or pending[0].task.is_done):
            submitted = pending.popleft()
            if submitted is None:
                yield None
                continue
            chunk, task, executor, name = submitted
            job, results = chunk.job, task.results or ()
            try:
                executor.check_middle_row(task)
                self._require_usual_result_count(job, results)
            except KernelmatchError:
                pending.clear()  # Otherwise a later result would be written in this one's place.
                raise
            inputs = zip(job.inputs, chunk.arrays, strict=True)
            frames = next((len(array) for bound, array in inputs if bound.is_stack), None)
            yield ResultChunk(job, results, chunk.band, chunk.window, frames, name)

    def _require_usual_result_count(self, job: Job, results: Sequence[Array]) -> None:
        """Raise unless there are as many results as in the first call, which named the files."""
        usual = len(shape_rule_of(self._operation).results)
        if self._plan.call_count > 1 and len(results) != usual:
            raise KernelmatchError(
                f"{self._operation.name} gives {pluralise(len(results), 'result')} for "
                f"{_input_name(job)}, and {usual} for the first input; apply it to each separately"
            )


def _input_name(job: Job) -> str:
    return job.leading_input.first_source.name


def _can_write_directly(out: Sequence[Array], task: PipelineTask) -> bool:
    """Return whether the kernel can be given the caller's `out` arrays for its results.

    Kernels assume that a result overlaps no input. For a kernel that returns its results, the
    task does not know their true shapes.
    """
    if task.compiled.returns:
        return False
    if not all(type(array) is np.ndarray and array.flags.c_contiguous for array in out):
        return False
    needed = [(spec.shape, spec.dtype) for spec in task.signature.with_scalars_packed().results]
    if [(array.shape, array.dtype) for array in out] != needed:
        return False
    inputs = [f for a in task.arrays for f in (a if isinstance(a, FrameList) else [a])]
    return not any(np.may_share_memory(target, array) for target in out for array in inputs)
