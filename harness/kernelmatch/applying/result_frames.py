"""Give each result the metadata that file writers need, and count the frames that are written."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from kernelmatch.applying.chain_holes import hole_sources
from kernelmatch.applying.engine import ResultChunk
from kernelmatch.applying.result_assembler import ResultAssembler
from kernelmatch.core import __version__
from kernelmatch.core.arrays import Array
from kernelmatch.core.definitions import Operation
from kernelmatch.core.progress import Progress
from kernelmatch.core.text import pluralise
from kernelmatch.core.units import format_seconds, format_size, format_three_digits
from kernelmatch.formats.source import Source
from kernelmatch.formats.writable_result import BandedArray, WritableResult
from kernelmatch.workloads.file_headers import conflicting_fields
from kernelmatch.workloads.jobs import Job, JobList

_MAX_VALUES_PRINTED = 8

NumberedFrames = Iterator[tuple[int, list[WritableResult]]]
"""This yields each frame's number within its job, and its results."""


class ResultFrames:
    """The results of a list of jobs, frame by frame, in the form that an `OutputWriter` takes."""

    def __init__(self, plan: JobList, progress: Progress) -> None:
        self._plan, self._progress = plan, progress
        self.notes: list[str] = []
        """File writers add their notes here."""
        self._frames_written = 0
        self._latest: list[WritableResult] = []

    def read_from(self, chunks: Iterator[ResultChunk | None]) -> None:
        """Set the engine's output as the source of the frames. Call this before asking for any."""
        self._assembler = ResultAssembler(self._plan.operation, chunks, self._progress)

    def for_job(self, job: Job) -> NumberedFrames:
        expected = self._plan.call_count
        for number, results in enumerate(self._assembler.frames_of(job)):
            history = self._history_line(job)
            self._latest = [self._with_metadata(job, values, history) for values in results]
            yield number, self._latest
            self._frames_written += 1
            if expected > 1:
                total = max(expected, self._frames_written)
                self._progress.count_items(self._frames_written, total, "frames")

    def __iter__(self) -> NumberedFrames:
        for job in self._plan.jobs:
            yield from self.for_job(job)

    def summary(self, path: Path, seconds: float) -> str:
        """Return the command's last line, which says what was written and how long it took."""
        duration = format_seconds(seconds)
        if self._frames_written > 1:
            rate = format_three_digits(self._frames_written / seconds)
            return (
                f"Wrote {path}: {self._frames_written} frames in {duration}, {rate} frames per "
                "second with reading and writing"
            )
        first, columns = self._latest[0], self._plan.requested.columns
        is_one_row = len(self._latest) == 1 and len(columns) == math.prod(first.values.shape)
        if is_one_row and 0 < len(columns) <= _MAX_VALUES_PRINTED:
            pairs = zip(columns, first.array.ravel(), strict=True)
            contents = ", ".join(f"{column} {value}" for column, value in pairs)
        else:
            arrays = [result.values for result in self._latest]
            contents = ", ".join(f"{format_size(a.shape) or 'one'} {a.dtype}" for a in arrays)
        if first.stacked_frames is not None:
            contents += f" from {pluralise(first.stacked_frames, 'frame')}"
        return f"Wrote {path}: {contents}, in {duration}"

    def _with_metadata(self, job: Job, values: Array | BandedArray, history: str) -> WritableResult:
        operation, leading = self._plan.requested, job.leading_input
        is_rgb_series = leading.is_series and leading.first_source.has_rgb_planes
        return WritableResult(
            values,
            operation,
            _header_source(job),
            history,
            self.notes,
            is_colour=bool(job.green_and_blue) or is_rgb_series,
            stacked_frames=self._assembler.stacked_frames,
            disputed_fields=conflicting_fields(leading),
            inputs=hole_sources(self._plan.operation, job),
            nodata=_nodata_for(operation, values.dtype),
        )

    def _history_line(self, job: Job) -> str:
        """Return the line for the file's header that says how the result was made."""
        terms = [f"kernelmatch {__version__}: {self._assembler.implementation_name}"]
        for bound in job.inputs:
            others = f" and {len(bound.sources) - 1} more" if len(bound.sources) > 1 else ""
            terms.append(f"{bound.name}={bound.first_source.name}{others}")
        terms += [f"{name}={value}" for name, value in job.parameters.items()]
        return " ".join(terms)


def _header_source(job: Job) -> Source:
    """Return the input whose header the result gets.

    That is the leading input, unless it has none and another input is a georeferenced raster.
    """

    def is_georeferenced(source: Source) -> bool:
        return bool(source.georeference and source.georeference.has_location)

    leading = job.leading_input.first_source
    if leading.header is not None or is_georeferenced(leading):
        return leading
    return next(filter(is_georeferenced, (bound.first_source for bound in job.inputs)), leading)


def _nodata_for(operation: Operation, dtype: np.dtype[Any]) -> float | None:
    """Return the operation's nodata value, if the dtype is an integer type that can hold it."""
    if operation.nodata is None or dtype.kind not in "iu":
        return None
    limits = np.iinfo(dtype)
    return operation.nodata if limits.min <= operation.nodata <= limits.max else None
