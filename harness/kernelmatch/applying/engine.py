"""Carrying out a plan: whole, in bands of rows, or frame by frame."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np

from kernelmatch.applying.bands import in_bands, row_bands
from kernelmatch.applying.choice import Choice, Wish, choose, choose_via
from kernelmatch.applying.jobs import Job, Worklist
from kernelmatch.applying.stage import Stage, asking
from kernelmatch.base.arrays import Array
from kernelmatch.base.errors import KernelmatchError
from kernelmatch.base.machine import available_memory
from kernelmatch.base.progress import Progress
from kernelmatch.base.units import format_bytes
from kernelmatch.formats.convert import as_dtype
from kernelmatch.formats.source import Source
from kernelmatch.model.definitions import Inputs
from kernelmatch.operations.evaluate import parameters_for
from kernelmatch.plugins.catalog import Catalog

BAND_BYTES = 256 << 20
DEVICE_BAND_BYTES = 2_000_000_000
"""Keeps every offset within the 32-bit integers that kernels index with."""
SCRATCH_FACTOR = 4
"""A kernel may make a few temporary copies of its input."""


def choices_for(catalog: Catalog, plan: Worklist, wish: Wish) -> list[Choice]:
    size = plan.jobs[0].lead.first.size
    main = choose(catalog, plan.operations[-1], wish, size, plan.nbytes)
    if len(plan.operations) == 1:
        return [main]
    return [choose_via(catalog, main, wish, size, plan.nbytes), main]


class Engine:
    """Making one compiles and verifies the chosen implementations."""

    def __init__(
        self,
        choices: Sequence[Choice],
        progress: Progress | None = None,
        scratch: Path | None = None,
    ) -> None:
        self._stages = [Stage(choice) for choice in choices]
        self._progress, self._scratch = progress or Progress(), scratch
        self._masters: dict[tuple[int, Source], Array] = {}

    def results(self, job: Job) -> Iterator[Array]:
        """A result for each frame of the job's leading input. The next one overwrites it."""
        for stage, parameters in zip(self._stages, job.parameters, strict=True):
            stage.check_parameters(parameters)
        try:
            bands = self._bands(job)
            if len(bands) > 1:
                yield self._by_bands(job, bands)
                return
            others = [index for index in range(len(job.feeds)) if index != job.leading]
            arrays = [self._master(job, index) for index in others]
            for frame in job.lead.arrays():
                yield self._call(
                    job, [*arrays[: job.leading], frame, *arrays[job.leading :]], others
                )
        except MemoryError:
            raise KernelmatchError(
                f"memory ran out on {job.lead.first.name}; free some, or cut the input into tiles"
            ) from None

    def _master(self, job: Job, index: int) -> Array:
        key = index, job.feeds[index].first
        if key not in self._masters:
            self._masters[key] = job.feeds[index].array()
        return self._masters[key]

    def _call(self, job: Job, arrays: Sequence[Array], fixed: Sequence[int]) -> Array:
        first, last = self._stages[0], self._stages[-1]
        first.run(arrays, _with_derived(first, arrays, job.parameters[0]), fixed)
        if last is first:
            return first.result()
        if last.can_follow(first):
            last.run_after(first, job.parameters[1])
        else:
            planes = [
                as_dtype(plane, layout.dtype, job.lead.first)
                for layout, plane in zip(last.layout.inputs, first.result(), strict=False)
            ]
            last.run(planes, _with_derived(last, planes, job.parameters[1]))
        return last.result()

    def _bands(self, job: Job) -> list[slice]:
        """One band, unless the job is large and its operation allows more."""
        stage, lead = self._stages[0], job.lead
        operation, size = stage.operation, lead.first.size
        total = sum(feed.nbytes for feed in job.feeds) + stage.layout.output.bytes_at(size)
        if total <= BAND_BYTES:
            return [slice(0, size[0])]
        free = stage.backend.free_memory()
        # Derived parameters and masters that stay on the device both need the whole image.
        divisible = operation.by_rows and not operation.derive and len(self._stages) == 1
        by_rows = stage.layout.output.row_axis is not None and lead.layout.kind != "array"
        if divisible and by_rows and not lead.is_series:
            streamed = lead.layout.kind == "stack" and lead.first.path is not None
            room = free // SCRATCH_FACTOR
            if not stage.backend.shares_host_memory:
                room = min(room, DEVICE_BAND_BYTES)
            whole = sum(feed.nbytes for feed in job.feeds if feed.layout.kind != "stack")
            _require_room(job, whole + stage.layout.output.bytes_at(size), available_memory())
            return row_bands(size[0], total, min(room, BAND_BYTES) if streamed else room)
        if not stage.holds([feed.shape for feed in job.feeds]):
            _require_room(job, total, min(free, available_memory()))
        return [slice(0, size[0])]

    def _by_bands(self, job: Job, bands: list[slice]) -> Array:
        stage, height = self._stages[0], bands[-1].stop
        layout, whole = stage.layout.output, np.empty(0)
        with ExitStack() as cleanup:
            readers = [
                cleanup.enter_context(closing(in_bands(feed, bands, self._scratch, self._progress)))
                for feed in job.feeds
            ]
            for band, *arrays in zip(bands, *readers, strict=True):
                stage.run(arrays, job.parameters[0])
                part = stage.result()
                if band.start == 0:
                    lengths = zip(layout.axes, part.shape, strict=True)
                    whole = np.empty([height if a == "H" else n for a, n in lengths], part.dtype)
                layout.rows(whole, band)[...] = part
                self._progress.count(band.stop, height, "rows")
        return whole


def _with_derived(
    stage: Stage, arrays: Sequence[Array], parameters: Mapping[str, Any]
) -> Mapping[str, Any]:
    if stage.operation.derive is None:
        return parameters
    with asking(stage.operation):
        return parameters_for(stage.operation, Inputs(tuple(arrays), parameters), parameters)


def _require_room(job: Job, nbytes: int, free: int) -> None:
    if nbytes > free and job.lead.first.path is not None:
        raise KernelmatchError(
            f"{job.lead.first.name} needs {format_bytes(nbytes)} of memory and "
            f"{format_bytes(free)} is free; cut it into tiles, or use a larger machine or device"
        )
