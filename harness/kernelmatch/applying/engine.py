"""Carrying out a plan: whole, in bands of rows, or frame by frame."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from kernelmatch.applying.bands import in_bands, row_bands
from kernelmatch.applying.blame import asking
from kernelmatch.applying.choice import Choice, Wish, choose, choose_via
from kernelmatch.applying.jobs import Job, Worklist
from kernelmatch.applying.stage import Stage
from kernelmatch.base.arrays import Array
from kernelmatch.base.errors import KernelmatchError
from kernelmatch.base.machine import available_memory
from kernelmatch.base.progress import Progress
from kernelmatch.base.units import format_bytes
from kernelmatch.formats.convert import as_dtype
from kernelmatch.formats.result import Banded, whole
from kernelmatch.formats.source import Source
from kernelmatch.model.definitions import Inputs, Operation
from kernelmatch.model.sizes import Size
from kernelmatch.operations.evaluate import parameters_for
from kernelmatch.operations.layout import cached_layout
from kernelmatch.operations.reach import refuse_false_reach, window_for, within
from kernelmatch.plugins.catalog import Catalog
from kernelmatch.workloads.doubts import Gaps, input_doubts

Values = tuple[Array | Banded, ...]
"""One for each of an operation's results."""

BAND_BYTES = 256 << 20
IMAGE_BANDS = 4
"""An image goes in bands this much smaller than a stack's: reading and writing copy each one."""
DEVICE_BAND_BYTES = 2_000_000_000
"""Keeps every offset within the 32-bit integers that kernels index with."""
SCRATCH_FACTOR = 4
"""A kernel may make a few temporary copies of its input."""


def choices_for(catalog: Catalog, plan: Worklist, wish: Wish) -> list[Choice]:
    size = _size_of(plan.operations[0], plan.jobs[0])
    main = choose(catalog, plan.operations[-1], wish, size, plan.nbytes)
    if len(plan.operations) == 1:
        return [main]
    return [choose_via(catalog, main, wish, size, plan.nbytes), main]


def _size_of(operation: Operation, job: Job) -> Size:
    if not operation.axes:
        return job.lead.first.size
    layout = cached_layout(operation)
    told = layout.lengths_in([feed.shape for feed in job.feeds])
    named = zip(layout.output.labels, operation.axes, strict=True)
    return tuple(told.get(label) or job.parameters[0].get(name, 1) for label, name in named)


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
        self.frames: int | None = None
        """How many the last result stacked. A video's header only estimates that."""

    def results(self, job: Job) -> Iterator[Values]:
        """Results for each frame of the job's leading input. The next ones overwrite them.

        Doubts about the inputs and the result join the notes of the leading source.
        """
        for stage, parameters in zip(self._stages, job.parameters, strict=True):
            stage.check_parameters(parameters)
            _check_reach(stage, parameters)
        with _minding_memory(job):
            if not job.green_and_blue:
                yield from self._results(job)
                return
            colours = [map(copies, self._results(each)) for each in job.colours]
            for planes in zip(*colours, strict=True):
                yield tuple(map(np.stack, zip(*planes, strict=True)))

    def _results(self, job: Job) -> Iterator[Values]:
        bands = self._bands(job)
        if len(bands) > 1:
            layout = self._stages[0].layout.output
            yield (Banded(self._by_bands(job, bands), layout, bands[-1].stop),)
            return
        others = [index for index in range(len(job.feeds)) if index != job.leading]
        masters = [self._master(job, index) for index in others]
        gaps = Gaps(self._stages[-1].operation)
        for number, frame in enumerate(job.lead.arrays()):
            arrays = [*masters[: job.leading], frame, *masters[job.leading :]][: len(job.feeds)]
            if number == 0:
                self._inspect(job, arrays)
            results = self._call(job, arrays, others)
            gaps.add(results[0])
            yield results
        job.lead.first.notes += gaps.notes(job.lead.first.name)

    def _inspect(self, job: Job, arrays: Sequence[Array]) -> None:
        stage, pairs = self._stages[0], zip(job.feeds, arrays, strict=True)
        self.frames = next((len(a) for feed, a in pairs if feed.layout.kind == "stack"), None)
        if stage.operation.doubts:
            parameters = _with_derived(stage, arrays, job.parameters[0])
            with asking(stage.operation):
                job.lead.first.notes += input_doubts(stage.operation, job.feeds, arrays, parameters)

    def _master(self, job: Job, index: int) -> Array:
        key = index, job.feeds[index].first
        if key not in self._masters:
            self._masters[key] = job.feeds[index].array()
        return self._masters[key]

    def _call(self, job: Job, arrays: Sequence[Array], fixed: Sequence[int]) -> tuple[Array, ...]:
        first, last = self._stages[0], self._stages[-1]
        first.run(arrays, _with_derived(first, arrays, job.parameters[0]), fixed)
        if last is first:
            return first.results()
        if last.can_follow(first):
            last.run_after(first, job.parameters[1])
        else:
            planes = [
                as_dtype(plane, layout.dtype, job.lead.first)
                for layout, plane in zip(last.layout.inputs, first.result(), strict=False)
            ]
            last.run(planes, _with_derived(last, planes, job.parameters[1]))
        return last.results()

    def _bands(self, job: Job) -> list[slice]:
        """One band, unless the job is large and its operation allows more."""
        stage, lead = self._stages[0], job.lead
        operation, size = stage.operation, lead.first.size
        total = sum(feed.nbytes for feed in job.feeds)
        total += sum(each.bytes_at(_size_of(operation, job)) for each in stage.layout.results)
        if total <= BAND_BYTES:
            return [slice(0, size[0])]
        free = stage.backend.free_memory()
        # Derived parameters and masters that stay on the device both need the whole image.
        divisible = operation.reach is not None and not operation.derive and len(self._stages) == 1
        by_rows = stage.layout.is_divisible and lead.layout.kind != "array"
        if divisible and by_rows and not lead.is_series:
            room = free // SCRATCH_FACTOR
            if not stage.backend.shares_host_memory:
                room = min(room, DEVICE_BAND_BYTES)
            if lead.first.path is not None:
                room = min(room, BAND_BYTES // (1 if lead.layout.kind == "stack" else IMAGE_BANDS))
            loaded = sum(feed.nbytes for feed in job.feeds if not feed.streams_rows)
            _require_room(job, loaded, available_memory())
            return row_bands(size[0], total, room, operation.reach or 0)
        if not stage.holds([feed.shape for feed in job.feeds]):
            _require_room(job, total, min(free, available_memory()))
        return [slice(0, size[0])]

    def _by_bands(self, job: Job, bands: list[slice]) -> Iterator[tuple[slice, Array]]:
        stage, height = self._stages[0], bands[-1].stop
        windows = [window_for(band, stage.operation.reach or 0, height) for band in bands]
        gaps = Gaps(stage.operation)
        with _minding_memory(job), ExitStack() as cleanup:
            readers = [in_bands(feed, windows, self._scratch, self._progress) for feed in job.feeds]
            for reader in readers:
                cleanup.enter_context(closing(reader))
            for band, window, *arrays in zip(bands, windows, *readers, strict=True):
                if band.start == 0:
                    self._inspect(job, arrays)
                stage.run(arrays, job.parameters[0])
                part = stage.layout.output.rows(stage.result(), within(band, window))
                gaps.add(part, top=band.start == 0, bottom=band.stop == height)
                yield band, part
                self._progress.count(band.stop, height, "rows")
        job.lead.first.notes += gaps.notes(job.lead.first.name)


def copies(values: Values) -> list[Array]:
    return [whole(each).copy() for each in values]


@contextmanager
def _minding_memory(job: Job) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise KernelmatchError(
            f"memory ran out on {job.lead.first.name}; free some, or cut the input into tiles"
        ) from None


_checked_reach: WeakKeyDictionary[Operation, str] = WeakKeyDictionary()


def _check_reach(stage: Stage, parameters: Mapping[str, Any]) -> None:
    """With the job's own parameters, since a radius may outgrow the halo."""
    if _checked_reach.get(stage.operation) != repr(parameters):
        with asking(stage.operation):
            refuse_false_reach(stage.operation, stage.layout, parameters)
        _checked_reach[stage.operation] = repr(parameters)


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
            f"{format_bytes(free)} is free; cut it into tiles, or use a larger machine or device "
            "(an operation of your own goes in bands if it declares halo= or by_rows=)"
        )
