"""Put the engine's chunks of bands and colour planes together again as each job's results."""

from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np

from kernelmatch.applying.chunk_reader import fits_whole
from kernelmatch.applying.engine import ResultChunk
from kernelmatch.core.arrays import Array
from kernelmatch.core.call_signature import ArraySpec
from kernelmatch.core.definitions import Operation
from kernelmatch.core.progress import Progress
from kernelmatch.formats.writable_result import BandedArray, materialise
from kernelmatch.verification.halo import band_in_window
from kernelmatch.verification.shape_inference import shape_rule_of
from kernelmatch.workloads.jobs import Job
from kernelmatch.workloads.value_warnings import MissingValueCounter

FrameResults = tuple[Array | BandedArray, ...]
"""This has one entry for each of an operation's results."""


class ResultAssembler:
    """Reads the engine's chunks as they are needed, so a large result is never whole in memory.

    Ask for the jobs in order, and finish reading each result before asking for the next.
    """

    def __init__(
        self,
        operation: Operation,
        chunks: Iterator[ResultChunk | None],
        progress: Progress | None = None,
    ) -> None:
        self._operation, self._chunks, self._progress = operation, chunks, progress or Progress()
        self.stacked_frames: int | None = None
        """The latest result was stacked from this many frames."""
        self.implementation_name = ""
        """The latest result was made by this implementation."""

    def frames_of(self, job: Job) -> Iterator[FrameResults]:
        """Yield the results for each frame of the job's leading input.

        Warnings about missing values in them are added to the notes of that input's source.
        """
        missing = MissingValueCounter(self._operation)
        while chunk := next(self._chunks):
            self.stacked_frames = chunk.stacked_frames
            self.implementation_name = chunk.implementation_name
            results = self._results_from(chunk, missing)
            if job.green_and_blue:
                results = self._with_green_and_blue(results, missing)
            yield results
            if chunk.band and not job.leading_input.is_series:
                return  # No None follows a single frame in bands.
        source = job.leading_input.first_source
        source.notes += missing.notes(source.name)

    def _next_chunk(self) -> ResultChunk:
        chunk = next(self._chunks)
        assert chunk
        return chunk

    def _with_green_and_blue(self, red: FrameResults, missing: MissingValueCounter) -> FrameResults:
        planes = [[materialise(result) for result in red]]
        for _ in ("green", "blue"):
            results = self._results_from(self._next_chunk(), missing)
            planes.append([materialise(result) for result in results])
        return tuple(np.stack(colours) for colours in zip(*planes, strict=True))

    def _results_from(self, first: ResultChunk, missing: MissingValueCounter) -> FrameResults:
        """Return the results that begin with this chunk. Later bands are read from the engine."""
        if first.band is None:
            missing.add(first.results[0])
            return tuple(first.results)
        leading, rule = first.job.leading_input, shape_rule_of(self._operation).output
        banded = BandedArray(self._bands_from(first), rule, leading.first_source.size[0])
        is_small = leading.is_series or fits_whole(first.job, banded.nbytes)
        return (banded.to_array() if is_small else banded,)

    def _bands_from(self, first: ResultChunk) -> Iterator[tuple[slice, Array]]:
        """Yield each band's rows and values, without its halo."""
        source, missing = first.job.leading_input.first_source, MissingValueCounter(self._operation)
        rule, height = shape_rule_of(self._operation).output, source.size[0]
        for chunk in chain([first], iter(self._next_chunk, None)):
            assert chunk.band and chunk.window
            values = rule.take_rows(chunk.results[0], band_in_window(chunk.band, chunk.window))
            missing.add(values, top=chunk.band.start == 0, bottom=chunk.band.stop == height)
            yield chunk.band, values
            self._progress.count_items(chunk.band.stop, height, "rows")
            if chunk.band.stop == height:
                break
        source.notes += missing.notes(source.name)


def unpack_scalars(packed: Array, specs: Sequence[ArraySpec]) -> list[Array]:
    """Split the last axis into separate numbers, each in the dtype that the function gave it."""
    pairs = zip(np.moveaxis(packed, -1, 0), specs, strict=True)
    return [(n if spec.dtype.kind == "c" else n.real).astype(spec.dtype) for n, spec in pairs]
