"""Find the holes that a chain's earlier stages leave, which an integer result cannot show."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing

import numpy as np

from kernelmatch.applying.bands import read_bands
from kernelmatch.applying.error_attribution import reference_errors
from kernelmatch.core.arrays import Array, HostInput
from kernelmatch.core.definitions import ChainStage, Inputs, Operation
from kernelmatch.core.progress import Progress
from kernelmatch.formats.source import ALL, Source
from kernelmatch.verification.chain_stages import run_stages
from kernelmatch.verification.evaluate import kernel_parameters
from kernelmatch.verification.halo import band_in_window, window_for
from kernelmatch.verification.shape_inference import shape_rule_of
from kernelmatch.workloads.binding import BoundInput
from kernelmatch.workloads.jobs import Job


def hole_sources(operation: Operation, job: Job) -> tuple[tuple[Source, ...], ...]:
    """Return, for each input, the sources whose holes an integer result must keep.

    In a chain on a raster, the last stage that can mark holes replaces the inputs that it has
    seen, just as if its result had been written to a file and read again.
    """
    sources = tuple(
        tuple(source for plane in planes for source in plane.sources)
        for planes in zip(job.inputs, *job.green_and_blue, strict=True)
    )
    earlier = operation.stages[:-1]
    marking = [n for n, stage in enumerate(earlier) if _can_mark_holes(stage.operation)]
    leading = job.leading_input
    is_one_raster = not (leading.is_series or job.green_and_blue)
    if not (marking and is_one_raster and leading.first_source.georeference):
        return sources
    stages = earlier[: marking[-1] + 1]
    inputs_seen = sum(len(stage.extra_input_indices) for stage in stages)
    return (_StageHoles(operation, stages, job),), *sources[inputs_seen:]


def _can_mark_holes(operation: Operation) -> bool:
    return operation.nodata is not None or shape_rule_of(operation).output.dtype.kind in "fc"


class _StageHoles(Source):
    """An image that is NaN where the result of a chain's first stages has a hole.

    That result never left the device, so the stages' references compute it again.
    """

    def __init__(self, chain: Operation, stages: Sequence[ChainStage], job: Job) -> None:
        source = job.leading_input.first_source
        super().__init__(source.name, None)
        self.size = source.size
        self._chain, self._stages, self._job = chain, stages, job
        self._packed_masks: dict[tuple[int, int], Array] = {}

    @property
    def can_stream_rows(self) -> bool:
        inputs = self._job.inputs
        have_rows = all(bound.can_stream_rows and bound.rule.kind != "array" for bound in inputs)
        return have_rows and self._chain.halo_rows is not None and not self._chain.derive

    def frames(self) -> Iterator[Array]:
        yield self._image(slice(0, self.size[0]))

    def read_bands(
        self, frame: int, windows: Iterable[slice], columns: slice = ALL
    ) -> Generator[Array, None, None]:
        yield from (self._image(rows)[:, columns] for rows in windows)

    def _image(self, rows: slice) -> Array:
        # A writer asks for the same rows more than once, so their mask is kept at a bit a pixel.
        key = rows.start, rows.stop
        if key not in self._packed_masks:
            self._packed_masks[key] = np.packbits(self._compute_mask(rows), axis=1)
        mask = np.unpackbits(self._packed_masks[key], axis=1, count=self.size[1])
        return np.where(mask, np.float32(np.nan), np.float32(0))

    def _compute_mask(self, rows: slice) -> Array:
        chain, settings = self._chain, self._job.parameters
        window = window_for(rows, chain.halo_rows or 0, self.size[0])
        unconverted_count = len(chain.unconverted_inputs)
        arrays = tuple(
            np.asarray(
                self._read(bound, window), None if n < unconverted_count else bound.rule.dtype
            )
            for n, bound in enumerate(self._job.inputs)
        )
        with reference_errors(chain):
            parameters = kernel_parameters(chain, Inputs(arrays, settings), settings)
            results = run_stages(self._stages, arrays, parameters)

        shape = window.stop - window.start, self.size[1]
        mask, nodata = np.zeros(shape, bool), self._stages[-1].operation.nodata
        for result in results:
            if result.shape[-2:] == shape:
                missing = np.isnan(result) | (nodata is not None and result == nodata)
                mask |= missing.reshape(-1, *shape).any(axis=0)
        return mask[band_in_window(rows, window)]

    def _read(self, bound: BoundInput, window: slice) -> HostInput:
        if window.stop - window.start == self.size[0]:
            return bound.first_array()
        with closing(read_bands(bound, [window], None, Progress())) as bands:
            return next(bands)
