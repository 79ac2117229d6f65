"""The engine's work, put together again as each job's results."""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from kernelmatch.applying.engine import Done
from kernelmatch.applying.reading import fits_whole
from kernelmatch.core.arrays import Array
from kernelmatch.core.definitions import Operation
from kernelmatch.core.progress import Progress
from kernelmatch.formats.result import Banded, whole
from kernelmatch.verification.halo import within
from kernelmatch.verification.shape_inference import cached_layout
from kernelmatch.workloads.jobs import Job
from kernelmatch.workloads.value_warnings import Gaps

Values = tuple[Array | Banded, ...]
"""One for each of an operation's results."""


class Results:
    """Ask for the jobs in their order, and read each result before the next."""

    def __init__(
        self, operation: Operation, work: Iterator[Done | None], progress: Progress | None = None
    ) -> None:
        self._operation, self._work, self._progress = operation, work, progress or Progress()
        self.frames: int | None = None
        """How many the last result stacked."""
        self.title = ""
        """The implementation that made the last result."""

    def of(self, job: Job) -> Iterator[Values]:
        """For each frame of its leading input. Doubts about them join that source's notes."""
        gaps = Gaps(self._operation)
        while done := next(self._work):
            self.frames, self.title, values = done.frames, done.title, self._values(done, gaps)
            if job.green_and_blue:
                planes = [[*map(whole, values)]]
                planes += [[*map(whole, self._values(self._next(), gaps))] for _ in range(2)]
                values = tuple(map(np.stack, zip(*planes, strict=True)))
            yield values
            if done.band and not job.lead.is_series:
                return
        job.lead.first.notes += gaps.notes(job.lead.first.name)

    def _next(self) -> Done:
        done = next(self._work)
        assert done
        return done

    def _values(self, done: Done, gaps: Gaps) -> Values:
        if done.band is None:
            gaps.add(done.results[0])
            return tuple(done.results)
        layout = cached_layout(self._operation).output
        banded = Banded(self._bands(done), layout, done.job.lead.first.size[0])
        is_small = done.job.lead.is_series or fits_whole(done.job, banded.nbytes)
        return (banded.whole() if is_small else banded,)

    def _bands(self, first: Done) -> Iterator[tuple[slice, Array]]:
        source, gaps = first.job.lead.first, Gaps(self._operation)
        layout, height = cached_layout(self._operation).output, source.size[0]
        for done in chain([first], iter(self._next, None)):
            assert done.band and done.window
            part = layout.rows(done.results[0], within(done.band, done.window))
            gaps.add(part, top=done.band.start == 0, bottom=done.band.stop == height)
            yield done.band, part
            self._progress.count(done.band.stop, height, "rows")
            if done.band.stop == height:
                break
        source.notes += gaps.notes(source.name)
