"""A worklist's results in turn, with what writers need to know about them."""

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

FEW_VALUES = 8
Frames = Iterator[tuple[int, list[WritableResult]]]
"""Each frame's number and results."""


class ResultFrames:
    def __init__(self, plan: JobList, progress: Progress) -> None:
        self._plan, self._progress = plan, progress
        self.notes: list[str] = []
        self._count = 0
        self._last: list[WritableResult] = []

    def fed_by(self, work: Iterator[ResultChunk | None]) -> "ResultFrames":
        self._results = ResultAssembler(self._plan.operation, work, self._progress)
        return self

    def of(self, job: Job) -> Frames:
        total = self._plan.call_count
        for frame, values in enumerate(self._results.of(job)):
            history = self._history(job)
            self._last = [self._result(job, array, history) for array in values]
            yield frame, self._last
            self._count += 1
            if total > 1:
                self._progress.count_items(self._count, max(total, self._count), "frames")

    def __iter__(self) -> Frames:
        for job in self._plan.jobs:
            yield from self.of(job)

    def _result(self, job: Job, values: Array | BandedArray, history: str) -> WritableResult:
        operation, lead = self._plan.requested, job.leading_input
        return WritableResult(
            values,
            operation,
            _placed_source(job),
            history,
            self.notes,
            is_colour=bool(job.green_and_blue)
            or (lead.is_series and lead.first_source.has_rgb_planes),
            stacked_frames=self._results.frames,
            disputed_fields=conflicting_fields(lead),
            inputs=hole_sources(self._plan.operation, job),
            nodata=_nodata(operation, values.dtype),
        )

    def _history(self, job: Job) -> str:
        terms = [f"kernelmatch {__version__}: {self._results.title}"]
        for feed in job.inputs:
            more = f" and {len(feed.sources) - 1} more" if len(feed.sources) > 1 else ""
            terms.append(f"{feed.name}={feed.first_source.name}{more}")
        terms += [f"{name}={value}" for name, value in job.parameters.items()]
        return " ".join(terms)

    def summary(self, path: Path, seconds: float) -> str:
        first, columns = self._last[0], self._plan.requested.columns
        if self._count > 1:
            rate = format_three_digits(self._count / seconds)
            what = f"{self._count} frames in {format_seconds(seconds)}, {rate} frames per second"
            return f"Wrote {path}: {what} with reading and writing"
        if len(self._last) == 1 and 0 < len(columns) == math.prod(first.values.shape) <= FEW_VALUES:
            pairs = zip(columns, first.array.ravel(), strict=True)
            what = ", ".join(f"{column} {value}" for column, value in pairs)
        else:
            what = ", ".join(
                f"{format_size(v.shape) or 'one'} {v.dtype}" for v in (r.values for r in self._last)
            )
        if first.stacked_frames is not None:
            what += f" from {pluralise(first.stacked_frames, 'frame')}"
        return f"Wrote {path}: {what}, in {format_seconds(seconds)}"


def _placed_source(job: Job) -> Source:
    """The leading input, unless it has no header and another input is a georeferenced raster."""
    lead = job.leading_input.first_source
    if lead.header is not None or (lead.georeference and lead.georeference.has_location):
        return lead
    return next(
        (
            f.first_source
            for f in job.inputs
            if f.first_source.georeference and f.first_source.georeference.has_location
        ),
        lead,
    )


def _nodata(operation: Operation, dtype: np.dtype[Any]) -> float | None:
    """An operation declares one value, which may not suit each of its results."""
    if operation.nodata is None or dtype.kind not in "iu":
        return None
    limits = np.iinfo(dtype)
    return operation.nodata if limits.min <= operation.nodata <= limits.max else None
