"""Read a list of jobs one call at a time: a whole frame, or a band of rows to save memory."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from kernelmatch.applying.bands import read_bands, row_bands
from kernelmatch.applying.cell_size_bands import job_per_band, split_by_cell_size
from kernelmatch.core.arrays import HostInput
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.machine import available_memory
from kernelmatch.core.parallel import map_slices
from kernelmatch.core.progress import Progress
from kernelmatch.core.units import format_bytes
from kernelmatch.formats.source import Source
from kernelmatch.verification.halo import window_for
from kernelmatch.verification.shape_inference import shape_rule_of
from kernelmatch.workloads.binding import BoundInput
from kernelmatch.workloads.jobs import Job, JobList

BAND_BYTES = 256 << 20
"""A job up to this size is read whole. A larger one has about this much in memory at once."""
_STACK_BANDS_IN_FLIGHT, _IMAGE_BANDS_IN_FLIGHT = 2, 4
_MAX_DEVICE_BAND_BYTES = 2_000_000_000
"""This keeps every offset within the 32-bit integers that kernels index with."""
_SCRATCH_FACTOR = 4
"""A band must fit into the free memory this many times, since a kernel may make a few copies."""


@dataclass(frozen=True)
class InputChunk:
    """The inputs for one call of a kernel."""

    job: Job
    """This is the job for one colour plane, with the parameters that hold for these rows."""
    arrays: Sequence[HostInput]
    is_first: bool
    band: slice | None = None
    """The call gives these rows of the result, or all of them if this is None."""
    window: slice | None = None
    """The arrays hold these rows of the inputs: the band and its halo."""


class ChunkReader:
    """Reads the inputs of each job in turn, in bands of rows where memory or cell sizes need it."""

    def __init__(
        self,
        plan: JobList,
        free_bytes: int,
        is_host: bool,
        scratch_folder: Path | None,
        progress: Progress,
    ) -> None:
        """`free_bytes` and `is_host` describe the device that will do the work."""
        self._plan, self._operation = plan, plan.operation
        self._free_bytes, self._is_host = free_bytes, is_host
        self._scratch_folder, self._progress = scratch_folder, progress
        self._shared_arrays: dict[tuple[int, Source], HostInput] = {}

    def shared_inputs(self, job: Job) -> dict[int, HostInput]:
        """Return all inputs but the leading one, by index. They are read once for all the jobs."""
        inputs = {
            (index, bound.first_source): bound
            for index, bound in enumerate(job.inputs)
            if index != job.leading_index
        }
        unread = [key for key in inputs if key not in self._shared_arrays]

        def read(part: slice) -> None:
            self._shared_arrays.update({key: inputs[key].first_array() for key in unread[part]})

        # Only uncompressed files are read in parallel.
        are_seekable_files = all(source.path and source.can_seek_rows for _, source in unread)
        map_slices(read, len(unread), 1 if are_seekable_files else len(unread))
        return {index: self._shared_arrays[index, source] for index, source in inputs}

    def chunks(self, may_split: bool = True) -> Generator[InputChunk | None, None, None]:
        """Yield every chunk, and None after each job whose end the consumer could not foresee.

        That is every job but a single frame in bands, which ends with its last row. Pass
        `may_split=False` if parameters are derived from the whole of the leading input.
        """
        for job in self._plan.jobs:
            can_split = may_split and self._can_split_rows(job)
            memory_bands = self._bands_to_fit_memory(job, can_split)
            bands = split_by_cell_size(self._operation, job, memory_bands, can_split)
            if len(memory_bands) > 1:
                for colour_job in job.colour_jobs:
                    yield from self._read_in_bands(colour_job, bands)
                continue
            for planes in zip(*map(self._read_frames, job.colour_jobs), strict=True):
                for plane in planes:
                    yield from self._split_frame(plane, bands) if len(bands) > 1 else [plane]
            if len(bands) == 1 or job.leading_input.is_series:
                yield None

    def _read_frames(self, job: Job) -> Iterator[InputChunk]:
        shared = self.shared_inputs(job)
        with closing(job.leading_input.arrays()) as frames:
            for number, frame in enumerate(islice(frames, self._plan.max_frames)):
                arrays = [shared.get(index, frame) for index in range(len(job.inputs))]
                yield InputChunk(job, arrays, is_first=number == 0)

    def _split_frame(self, frame: InputChunk, bands: list[slice]) -> Iterator[InputChunk]:
        """Cut a frame that is already in memory into bands."""
        jobs = job_per_band(self._operation, frame.job, bands)
        for job, band, window in zip(jobs, bands, self._windows(bands), strict=True):
            inputs = zip(job.inputs, frame.arrays, strict=True)
            arrays = [bound.rule.take_rows(array, window) for bound, array in inputs]
            yield InputChunk(job, arrays, frame.is_first and band.start == 0, band, window)

    def _read_in_bands(self, job: Job, bands: list[slice]) -> Iterator[InputChunk]:
        windows = self._windows(bands)
        # Deriving parameters has read the shared inputs whole, so their rows come from memory.
        in_memory = self.shared_inputs(job) if self._operation.derive else {}

        def rows_of(index: int, bound: BoundInput) -> Generator[HostInput, None, None]:
            if index not in in_memory and _is_read_by_band(bound):
                return read_bands(bound, windows, self._scratch_folder, self._progress)
            whole = in_memory[index] if index in in_memory else bound.first_array()
            return (bound.rule.take_rows(whole, window) for window in windows)

        with ExitStack() as cleanup:
            readers = [
                cleanup.enter_context(closing(rows_of(index, bound)))
                for index, bound in enumerate(job.inputs)
            ]
            jobs = job_per_band(self._operation, job, bands)
            for band_job, band, window, *arrays in zip(jobs, bands, windows, *readers, strict=True):
                yield InputChunk(band_job, arrays, band.start == 0, band, window)

    def _windows(self, bands: list[slice]) -> list[slice]:
        halo, height = self._operation.halo_rows or 0, bands[-1].stop
        return [window_for(band, halo, height) for band in bands]

    def _can_split_rows(self, job: Job) -> bool:
        return (
            shape_rule_of(self._operation).can_split_rows
            and job.leading_input.rule.kind != "array"
            and self._operation.halo_rows is not None
        )

    def _bands_to_fit_memory(self, job: Job, can_split: bool) -> list[slice]:
        """Return one band, unless the job is large and can be split. Raise if it cannot fit."""
        leading = job.leading_input
        height = leading.first_source.size[0]
        result_rules = shape_rule_of(self._operation).results
        result_bytes = sum(rule.bytes_at(self._plan.size_of(job)) for rule in result_rules)
        if fits_whole(job, result_bytes):
            return [slice(0, height)]
        total_bytes = sum(bound.nbytes for bound in job.inputs) + result_bytes
        if leading.is_series or not can_split:
            _require_memory(job, total_bytes, min(self._free_bytes, available_memory()))
            return [slice(0, height)]

        band_bytes = self._free_bytes // _SCRATCH_FACTOR
        if not self._is_host:
            band_bytes = min(band_bytes, _MAX_DEVICE_BAND_BYTES)
        if leading.first_source.path is not None:
            is_stack = leading.rule.kind == "stack"
            in_flight = _STACK_BANDS_IN_FLIGHT if is_stack else _IMAGE_BANDS_IN_FLIGHT
            band_bytes = min(band_bytes, BAND_BYTES // in_flight)
        bytes_read_whole = sum(bound.nbytes for bound in job.inputs if not bound.can_stream_rows)
        _require_memory(job, bytes_read_whole, available_memory())
        return row_bands(height, total_bytes, band_bytes, self._operation.halo_rows or 0)


def fits_whole(job: Job, result_bytes: int) -> bool:
    """Return whether the job is small enough that memory is no reason to use bands."""
    return sum(bound.nbytes for bound in job.inputs) + result_bytes <= BAND_BYTES


def _is_read_by_band(bound: BoundInput) -> bool:
    """Include an image that is in memory already, since converting it by band takes less memory."""
    is_stack_in_memory = bound.rule.kind == "stack" and bound.first_source.path is None
    return bound.can_stream_rows and not is_stack_in_memory


def _require_memory(job: Job, needed_bytes: int, free_bytes: int) -> None:
    source = job.leading_input.first_source
    if needed_bytes > free_bytes and source.path is not None:
        raise KernelmatchError(
            f"{source.name} needs {format_bytes(needed_bytes)} of memory and "
            f"{format_bytes(free_bytes)} is free; cut it into tiles, or use a larger machine or "
            "device (an operation of your own goes in bands if it declares halo= or by_rows=)"
        )
