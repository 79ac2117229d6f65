"""The holes that a chain's earlier stages leave, which the last stage's integers cannot show."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing

import numpy as np

from kernelmatch.applying.bands import read_bands
from kernelmatch.applying.error_attribution import reference_errors
from kernelmatch.core.arrays import Array, HostInput
from kernelmatch.core.definitions import Inputs, Operation
from kernelmatch.core.progress import Progress
from kernelmatch.formats.source import ALL, Source
from kernelmatch.verification.chain_stages import run_stages
from kernelmatch.verification.evaluate import kernel_parameters
from kernelmatch.verification.halo import band_in_window, window_for
from kernelmatch.verification.shape_inference import shape_rule_of
from kernelmatch.workloads.binding import BoundInput
from kernelmatch.workloads.jobs import Job


def hole_sources(operation: Operation, job: Job) -> tuple[tuple[Source, ...], ...]:
    """For each input, the sources whose holes an integer result must keep.

    In a raster's chain, the last stage that can mark holes stands for the inputs that it has seen,
    as it would if its result had been written to a file.
    """
    inputs = tuple(
        tuple(source for feed in colours for source in feed.sources)
        for colours in zip(job.inputs, *job.green_and_blue, strict=True)
    )
    marking = [n for n, link in enumerate(operation.stages[:-1]) if _marks_holes(link.operation)]
    if (
        not marking
        or not job.leading_input.first_source.georeference
        or job.leading_input.is_series
        or job.green_and_blue
    ):
        return inputs
    stages = marking[-1] + 1
    seen = sum(len(link.extra_input_indices) for link in operation.stages[:stages])
    return (_StageResult(operation, stages, job),), *inputs[seen:]


def _marks_holes(stage: Operation) -> bool:
    return stage.nodata is not None or shape_rule_of(stage).output.dtype.kind in "fc"


class _StageResult(Source):
    """An image that is NaN where a stage's result has a hole. The references compute it again."""

    def __init__(self, chain: Operation, stages: int, job: Job) -> None:
        super().__init__(job.leading_input.first_source.name, None)
        self.size, self._chain, self._links = (
            job.leading_input.first_source.size,
            chain,
            chain.stages[:stages],
        )
        self._job = job
        self._packed: dict[tuple[int, int], Array] = {}

    @property
    def can_stream_rows(self) -> bool:
        feeds = self._job.inputs
        has_rows = all(feed.streams_rows and feed.rule.kind != "array" for feed in feeds)
        return has_rows and self._chain.halo_rows is not None and not self._chain.derive

    def frames(self) -> Iterator[Array]:
        yield self._image(slice(0, self.size[0]))

    def read_bands(
        self, frame: int, windows: Iterable[slice], columns: slice = ALL
    ) -> Generator[Array, None, None]:
        yield from (self._image(rows)[:, columns] for rows in windows)

    def _image(self, rows: slice) -> Array:
        if (key := (rows.start, rows.stop)) not in self._packed:  # A writer asks more than once.
            self._packed[key] = np.packbits(self._holes(rows), axis=1)
        holes = np.unpackbits(self._packed[key], axis=1, count=self.size[1])
        return np.where(holes, np.float32(np.nan), np.float32(0))

    def _holes(self, rows: slice) -> Array:
        window = window_for(rows, self._chain.halo_rows or 0, self.size[0])
        shape, given = (window.stop - window.start, self.size[1]), self._job.parameters
        arrays = tuple(np.asarray(self._read(feed, window)) for feed in self._job.inputs)
        stored = len(self._chain.unconverted_inputs)
        arrays = arrays[:stored] + tuple(
            np.asarray(array, feed.rule.dtype)
            for array, feed in zip(arrays[stored:], self._job.inputs[stored:], strict=True)
        )
        with reference_errors(self._chain):
            parameters = kernel_parameters(self._chain, Inputs(arrays, given), given)
            results = run_stages(self._links, arrays, parameters)
        holes, nodata = np.zeros(shape, bool), self._links[-1].operation.nodata
        for result in (result for result in results if result.shape[-2:] == shape):
            missing = np.isnan(result) | (nodata is not None and result == nodata)
            holes |= missing.reshape(-1, *shape).any(axis=0)
        return holes[band_in_window(rows, window)]

    def _read(self, feed: BoundInput, window: slice) -> HostInput:
        if window.stop - window.start == self.size[0]:
            return feed.first_array()
        with closing(read_bands(feed, [window], None, Progress())) as bands:
            return next(bands)
