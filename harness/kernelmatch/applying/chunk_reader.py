"""Reading a worklist, a call's inputs at a time: a frame, or a band of rows to save memory."""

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
"""A job up to this size goes whole."""
STACK_BANDS, IMAGE_BANDS = 2, 4
"""Bands are this much smaller, since several are on their way at once."""
DEVICE_BAND_BYTES = 2_000_000_000
"""Keeps every offset within the 32-bit integers that kernels index with."""
SCRATCH_FACTOR = 4
"""A kernel may make a few temporary copies of its input."""


@dataclass(frozen=True)
class InputChunk:
    job: Job
    """Of one colour, with the parameters for these rows."""
    arrays: Sequence[HostInput]
    is_first: bool
    band: slice | None = None
    """The rows of the result that it gives; None for all."""
    window: slice | None = None
    """The rows of the inputs that it holds."""


class ChunkReader:
    def __init__(
        self, plan: JobList, free: int, is_host: bool, scratch: Path | None, progress: Progress
    ) -> None:
        """`free` is the memory of the device that will do the work."""
        self._plan, self._free, self._is_host = plan, free, is_host
        self._scratch, self._progress = scratch, progress
        self._masters: dict[tuple[int, Source], HostInput] = {}
        self.needs_whole_lead = False
        """To derive parameters from."""

    def shared_inputs(self, job: Job) -> dict[int, HostInput]:
        """All but the leading input, by place. They are read once for all jobs."""
        feeds = {
            (n, feed.first_source): feed
            for n, feed in enumerate(job.inputs)
            if n != job.leading_index
        }
        new = [key for key in feeds if key not in self._masters]

        def read(some: slice) -> None:
            self._masters.update({key: feeds[key].first_array() for key in new[some]})

        is_plain = all(source.path and source.can_seek_rows for _, source in new)
        map_slices(read, len(new), 1 if is_plain else len(new))
        return {key[0]: self._masters[key] for key in feeds}

    def chunks(self) -> Generator[InputChunk | None, None, None]:
        """None follows a job's last portion, unless the job is one frame in bands."""
        operation = self._plan.operation
        for job in self._plan.jobs:
            to_read = self._bands(job)
            bands = split_by_cell_size(operation, job, to_read, self._is_divisible(job))
            if len(to_read) > 1:
                for colour in job.colour_jobs:
                    yield from self._in_bands(colour, bands)
                continue
            for colours in zip(*map(self._frames, job.colour_jobs), strict=True):
                for portion in colours:
                    yield from self._split(portion, bands) if len(bands) > 1 else [portion]
            if len(bands) == 1 or job.leading_input.is_series:
                yield None

    def _frames(self, job: Job) -> Iterator[InputChunk]:
        masters = self.shared_inputs(job)
        with closing(job.leading_input.arrays()) as frames:
            for number, frame in enumerate(islice(frames, self._plan.max_frames)):
                arrays = [masters.get(place, frame) for place in range(len(job.inputs))]
                yield InputChunk(job, arrays, is_first=not number)

    def _split(self, frame: InputChunk, bands: list[slice]) -> Iterator[InputChunk]:
        """A frame that is already in memory."""
        jobs = job_per_band(self._plan.operation, frame.job, bands)
        for job, band, window in zip(jobs, bands, self._windows(bands), strict=True):
            inputs = zip(job.inputs, frame.arrays, strict=True)
            arrays = [feed.rule.take_rows(array, window) for feed, array in inputs]
            yield InputChunk(job, arrays, frame.is_first and not band.start, band, window)

    def _windows(self, bands: list[slice]) -> list[slice]:
        return [
            window_for(band, self._plan.operation.halo_rows or 0, bands[-1].stop) for band in bands
        ]

    def _in_bands(self, job: Job, bands: list[slice]) -> Iterator[InputChunk]:
        operation, windows = self._plan.operation, self._windows(bands)
        masters = self.shared_inputs(job) if operation.derive else {}

        def read(place: int, feed: BoundInput) -> Generator[HostInput, None, None]:
            if place in masters or not _is_streamed(feed):
                whole = masters[place] if place in masters else feed.first_array()
                return (feed.rule.take_rows(whole, window) for window in windows)
            return read_bands(feed, windows, self._scratch, self._progress)

        with ExitStack() as cleanup:
            readers = [
                cleanup.enter_context(closing(read(*each))) for each in enumerate(job.inputs)
            ]
            jobs = job_per_band(operation, job, bands)
            for own, band, window, *arrays in zip(jobs, bands, windows, *readers, strict=True):
                yield InputChunk(own, arrays, not band.start, band, window)

    def _is_divisible(self, job: Job) -> bool:
        operation = self._plan.operation
        by_rows = shape_rule_of(operation).can_split_rows and job.leading_input.rule.kind != "array"
        return by_rows and operation.halo_rows is not None and not self.needs_whole_lead

    def _bands(self, job: Job) -> list[slice]:
        """One band, unless the job is large and its operation allows more."""
        operation, lead, size = (
            self._plan.operation,
            job.leading_input,
            job.leading_input.first_source.size,
        )
        layout = shape_rule_of(operation)
        result_bytes = sum(each.bytes_at(self._plan.size_of(job)) for each in layout.results)
        if fits_whole(job, result_bytes):
            return [slice(0, size[0])]
        total = sum(feed.nbytes for feed in job.inputs) + result_bytes
        if lead.is_series or not self._is_divisible(job):
            _require_room(job, total, min(self._free, available_memory()))
            return [slice(0, size[0])]
        room = self._free // SCRATCH_FACTOR
        if not self._is_host:
            room = min(room, DEVICE_BAND_BYTES)
        if lead.first_source.path is not None:
            share = STACK_BANDS if lead.rule.kind == "stack" else IMAGE_BANDS
            room = min(room, BAND_BYTES // share)
        loaded = sum(feed.nbytes for feed in job.inputs if not feed.streams_rows)
        _require_room(job, loaded, available_memory())
        return row_bands(size[0], total, room, operation.halo_rows or 0)


def fits_whole(job: Job, result_bytes: int) -> bool:
    """Whether memory is no reason to go in bands."""
    return sum(feed.nbytes for feed in job.inputs) + result_bytes <= BAND_BYTES


def _is_streamed(feed: BoundInput) -> bool:
    """An array in memory may still need converting, which a band at a time does in less."""
    return feed.streams_rows and (feed.rule.kind != "stack" or feed.first_source.path is not None)


def _require_room(job: Job, nbytes: int, free: int) -> None:
    if nbytes > free and job.leading_input.first_source.path is not None:
        raise KernelmatchError(
            f"{job.leading_input.first_source.name} needs {format_bytes(nbytes)} of memory and "
            f"{format_bytes(free)} is free; cut it into tiles, or use a larger machine or device "
            "(an operation of your own goes in bands if it declares halo= or by_rows=)"
        )
