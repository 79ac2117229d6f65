"""The engine's work, put together again as each job's results."""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from kernelmatch.applying.chunk_reader import fits_whole
from kernelmatch.applying.engine import ResultChunk
from kernelmatch.core.arrays import Array
from kernelmatch.core.definitions import Operation
from kernelmatch.core.progress import Progress
from kernelmatch.formats.writable_result import BandedArray, materialise
from kernelmatch.verification.halo import band_in_window
from kernelmatch.verification.shape_inference import shape_rule_of
from kernelmatch.workloads.jobs import Job
from kernelmatch.workloads.value_warnings import MissingValueCounter

Values = tuple[Array | BandedArray, ...]
"""One for each of an operation's results."""


class ResultAssembler:
    """Ask for the jobs in their order, and read each result before the next."""

    def __init__(
        self,
        operation: Operation,
        work: Iterator[ResultChunk | None],
        progress: Progress | None = None,
    ) -> None:
        self._operation, self._work, self._progress = operation, work, progress or Progress()
        self.frames: int | None = None
        """How many the last result stacked."""
        self.title = ""
        """The implementation that made the last result."""

    def of(self, job: Job) -> Iterator[Values]:
        """For each frame of its leading input. Doubts about them join that source's notes."""
        gaps = MissingValueCounter(self._operation)
        while done := next(self._work):
            self.frames, self.title, values = done.frames, done.title, self._values(done, gaps)
            if job.green_and_blue:
                planes = [[*map(materialise, values)]]
                planes += [[*map(materialise, self._values(self._next(), gaps))] for _ in range(2)]
                values = tuple(map(np.stack, zip(*planes, strict=True)))
            yield values
            if done.band and not job.leading_input.is_series:
                return
        job.leading_input.first_source.notes += gaps.notes(job.leading_input.first_source.name)

    def _next(self) -> ResultChunk:
        done = next(self._work)
        assert done
        return done

    def _values(self, done: ResultChunk, gaps: MissingValueCounter) -> Values:
        if done.band is None:
            gaps.add(done.results[0])
            return tuple(done.results)
        layout = shape_rule_of(self._operation).output
        banded = BandedArray(self._bands(done), layout, done.job.leading_input.first_source.size[0])
        is_small = done.job.leading_input.is_series or fits_whole(done.job, banded.nbytes)
        return (banded.to_array() if is_small else banded,)

    def _bands(self, first: ResultChunk) -> Iterator[tuple[slice, Array]]:
        source, gaps = first.job.leading_input.first_source, MissingValueCounter(self._operation)
        layout, height = shape_rule_of(self._operation).output, source.size[0]
        for done in chain([first], iter(self._next, None)):
            assert done.band and done.window
            part = layout.take_rows(done.results[0], band_in_window(done.band, done.window))
            gaps.add(part, top=done.band.start == 0, bottom=done.band.stop == height)
            yield done.band, part
            self._progress.count_items(done.band.stop, height, "rows")
            if done.band.stop == height:
                break
        source.notes += gaps.notes(source.name)
