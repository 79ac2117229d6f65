"""Which sources feed which of an operation's inputs, checked from their headers."""

import math
import re
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from kernelmatch.core.arrays import Array, Frames, Held
from kernelmatch.core.definitions import Operation
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.parallel import map_slices
from kernelmatch.core.shape_rule import ArrayLayout, Kind
from kernelmatch.core.units import format_size
from kernelmatch.formats.convert import as_colour, as_held, as_plane, require_full_depth
from kernelmatch.formats.ndarrays import UniformSource
from kernelmatch.formats.source import Source
from kernelmatch.formats.views import Cropped, Flipped, ValueView
from kernelmatch.formats.voids import WatchedForVoids
from kernelmatch.plugins.catalog import Catalog
from kernelmatch.verification.shape_inference import cached_layout

CELLS_APART = 0.25
"""Allows for the rounded coordinates in text headers, but not for a half-cell shift."""


@dataclass(frozen=True)
class Feed:
    """One input and its sources: several for a stack, else one, which gives a frame a call."""

    name: str
    layout: ArrayLayout
    sources: tuple[Source, ...]

    @property
    def first(self) -> Source:
        return self.sources[0]

    @property
    def planar_colour(self) -> bool:
        """Whether a source's three frames are one picture's red, green and blue, as in FITS."""
        source = self.first
        return self.layout.kind == "colour" and source.count == 3 and not source.colour

    @property
    def is_stack(self) -> bool:
        return self.layout.kind == "stack"

    @property
    def calls(self) -> int:
        """How many arrays `arrays` gives."""
        whole = self.layout.kind in ("stack", "array") or self.planar_colour
        return 1 if whole else self.first.count

    @property
    def is_series(self) -> bool:
        return self.calls > 1 or (self.first.is_video and self.layout.kind in ("plane", "colour"))

    @property
    def shape(self) -> tuple[int, ...]:
        kind, size = self.layout.kind, self.first.size
        if kind == "array":
            return self.first.shape
        if kind == "stack":
            return (sum(source.count for source in self.sources), *size)
        return (*size, 3) if kind == "colour" else size

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.layout.dtype.itemsize

    @property
    def streams_rows(self) -> bool:
        """Whether bands of it can be read without loading all of it."""
        one_frame = self.layout.kind in ("plane", "colour") and not self.planar_colour
        return self.layout.kind == "stack" or (one_frame and self.first.streams_rows)

    def cropped(self, size: tuple[int, int]) -> "Feed":
        return replace(self, sources=tuple(Cropped(source, size) for source in self.sources))

    def arrays(self) -> Generator[Held, None, None]:
        """The input for each call."""
        kind, dtype, source = self.layout.kind, self.layout.dtype, self.first
        source.check_frame_size()
        if kind == "array":
            yield as_held(source.whole(), dtype, source)
        elif kind == "stack":
            yield self._stack()
        elif self.planar_colour:
            yield self.fitted(np.stack([*source.frames()], axis=-1))
        else:
            yield from map(self.fitted, source.frames())

    def fitted(self, frame: Array, source: Source | None = None) -> Array:
        """A frame of an image or a stack, or some rows of one."""
        dtype, source = self.layout.dtype, source or self.first
        if self.layout.kind == "colour":
            return as_held(as_colour(frame, dtype, source), dtype, source)
        return as_held(as_plane(frame, source), dtype, source)

    def array(self) -> Held:
        """The input for the first call."""
        with closing(arrays := self.arrays()):
            return next(arrays)

    def _stack(self) -> Held:
        sources = self.sources
        if len(sources) == 1 and self.first.path is None:
            return as_held(self.first.whole(), self.layout.dtype, self.first).reshape(self.shape)

        def read(some: slice) -> list[Array]:
            return [self.fitted(frame, each) for each in sources[some] for frame in each.frames()]

        # Only plain files are known to be safe to read side by side.
        step = 1 if all(each.path and each.seeks_rows for each in sources) else len(sources)
        return Frames([frame for some in map_slices(read, len(sources), step) for frame in some])


def expected_kind(catalog: Catalog, operation: Operation) -> Kind:
    """What an array's third axis most likely is, for this operation."""
    operations = [operation, *([catalog.operation(operation.via)] if operation.via else [])]
    kinds = {each.kind for op in operations for each in cached_layout(op).inputs}
    return "colour" if "colour" in kinds else "stack" if "stack" in kinds else "plane"


def goes_via(operation: Operation, sources: Sequence[Source]) -> bool:
    """Whether these are pictures for `operation.via`, and not the operation's own inputs."""
    if not operation.via:
        return False
    if any(source.colour or source.rgb_planes or source.is_video for source in sources):
        return True
    if not len(sources) == 1 < len(operation.input_names):
        return False
    # Few programs label a colour cube, but a result of ours says which operation made it.
    count, made_by = sources[0].count, sources[0].made_by
    return count == 1 or (
        count == 3
        and made_by is not None
        and not re.search(rf"[ +]{re.escape(operation.via)}/", made_by)
    )


def holds_all_inputs(catalog: Catalog, operation: Operation, sources: Sequence[Source]) -> bool:
    """Whether this is a saved result of `operation.via`, whose leading planes are the inputs."""
    wanted = len(operation.input_names)
    if not operation.via or not len(sources) == 1 < wanted:
        return False
    saved = cached_layout(catalog.operation(operation.via)).output.axes[0]
    return sources[0].count in (wanted, saved)


def bind(operation: Operation, sources: Sequence[Source]) -> list[Feed]:
    """Give the sources to the inputs in order; a stack takes as many as the others leave."""
    names, layouts = operation.input_names, cached_layout(operation).inputs
    stacks = [index for index, layout in enumerate(layouts) if layout.kind == "stack"]
    surplus = len(sources) - len(names)
    if surplus < 0 or (surplus and len(stacks) != 1):
        picture = ", or one colour picture" if operation.via else ""
        raise KernelmatchError(
            f"{operation.name} takes {len(names)} input{'s' * (len(names) > 1)} "
            f"({', '.join(names)}){picture}, but got {len(sources)}; give one for each, in order"
        )
    remaining = iter(sources)
    groups = [
        [next(remaining) for _ in range(1 + surplus * (index in stacks))]
        for index in range(len(names))
    ]
    return feeds_of(operation, groups)


def feeds_of(
    operation: Operation,
    groups: Sequence[Sequence[Source]],
    leading: int = 0,
    stored: Sequence[Feed] = (),
) -> list[Feed]:
    """The result keeps the header of the `leading` input, so the others follow its row order.

    `stored` are the feeds of the operation's `stored_inputs`, and `groups` are for the rest.
    """
    inputs = [*zip(operation.input_names, cached_layout(operation).inputs, strict=True)]
    feeds = [
        Feed(name, layout, tuple(group))
        for (name, layout), group in zip(inputs[len(stored) :], groups, strict=True)
    ]
    for feed in feeds:
        for source in feed.sources:
            _check_kind(operation, feed, source)
    images = [s for feed in feeds if feed.layout.kind != "array" for s in feed.sources]
    for source in images:
        if source.size != images[0].size:
            raise KernelmatchError(
                f"{source.name} is {format_size(source.size)} but {images[0].name} is "
                f"{format_size(images[0].size)}; give frames of one shape"
            )
    lead = [*stored, *feeds][leading].first
    require_one_grid([lead, *images] if images and lead.size == images[0].size else images)
    _check_arrays(operation, feeds)
    stated = next((s for s in (lead, *images) if s.row_order), None)
    aligned = [
        replace(feed, sources=tuple(_watched(operation, upright(s, stated)) for s in feed.sources))
        if feed.layout.kind != "array"
        else feed
        for feed in feeds
    ]
    if operation.links and operation.links[0].operation.function and not stored:
        aligned[0] = _unconverted(aligned[0], operation.links[0].operation.name)
    return [*stored, *aligned]


def _unconverted(stack: Feed, function: str) -> Feed:
    """For a stack whose frames each go to a plain function, which has one dtype for them all."""
    views = (_OfOneDtype(source, stack.layout.dtype, function) for source in stack.sources)
    return replace(stack, sources=tuple(views))


class _OfOneDtype(ValueView):
    """A source that refuses to give frames of another dtype than the stack's first."""

    def __init__(self, inner: Source, dtype: np.dtype[Any], function: str) -> None:
        super().__init__(inner, dtype)
        self._dtype, self._function = dtype, function

    def _seen(self, values: Array) -> Array:
        # Rows with no hole are still integers where their whole frame has become floats.
        is_band = len(values) < self.size[0] and values.dtype.kind in "iu"
        widened = np.promote_types(values.dtype, np.float32) if is_band else values.dtype
        if self._dtype not in (values.dtype.newbyteorder("="), widened.newbyteorder("=")):
            raise KernelmatchError(
                f"{self.name} holds {values.dtype.name} and the first frame {self._dtype}, but "
                f"{self._function} gets one dtype in a chain; apply {self._function} first, with a "
                "folder as --out, and stack its results"
            )
        return values


def upright(source: Source, stated: Source | None) -> Source:
    if stated is None or source.row_order == stated.row_order:
        return source
    if source.row_order:
        source.remark(f"its ROWORDER is {source.row_order}, so it is flipped to {stated.row_order}")
        return Flipped(source)
    if source.header is not None and stated.row_order == "TOP-DOWN":
        source.remark("it has no ROWORDER, and is taken as TOP-DOWN like the others")
    return source


def _watched(operation: Operation, source: Source) -> Source:
    are_heights = "dx" in operation.defaults
    if isinstance(source, UniformSource) or source.colour or not (source.grid or are_heights):
        return source
    return WatchedForVoids(source, are_heights)


def require_one_grid(images: Sequence[Source]) -> None:
    """Cells are combined by their row and column, so rasters must cover the same ground."""
    placed = [(s, s.grid.transform) for s in images if s.grid and s.grid.transform]
    for (before, wanted), (source, transform) in pairwise(placed):
        height, width = source.size
        corners = [[0, width, 0], [0, 0, height], [1, 1, 1]]
        apart = np.subtract(transform[:6], wanted[:6]).reshape(2, 3) @ corners
        if np.abs(apart).max() > CELLS_APART * math.sqrt(abs(wanted.determinant)):
            raise KernelmatchError(
                f"{source.name} and {before.name} lie on different grids; put them on one with "
                "gdalwarp, or join neighbouring tiles with gdal_merge"
            )


def _check_kind(operation: Operation, feed: Feed, source: Source) -> None:
    kind = feed.layout.kind
    if kind == "array":
        return
    wanted = {"plane": "(H, W)", "stack": "(N, H, W)", "colour": "(H, W, 3)"}[kind]
    if not source.is_image or (source.channels_last and not source.colour):
        raise KernelmatchError(
            f"{source.name} has shape {source.shape}, but input {feed.name} of {operation.name} "
            f"is {wanted}; pick or move axes to match"
        )
    if kind != "colour":
        require_full_depth(source)
    if feed.planar_colour and not source.rgb_planes and source.path:
        source.remark("its three planes are taken as red, green and blue")


def _check_arrays(operation: Operation, feeds: Sequence[Feed]) -> None:
    """A kernel trusts the lengths that its operation's samples had in common."""
    lengths: dict[str, int] = {}
    for feed in sorted(feeds, key=lambda each: each.layout.kind == "array"):
        axes, shape = feed.layout.axes, feed.shape
        fits = len(axes) == len(shape) and all(
            lengths.setdefault(str(axis), length) == length
            for axis, length in zip(axes, shape, strict=True)
            if axis in feed.layout.labels
        )
        if not fits:
            wanted = ", ".join(str(lengths.get(str(axis), axis)) for axis in axes)
            raise KernelmatchError(
                f"{feed.first.name} has shape {shape}, but input {feed.name} of {operation.name} "
                f"is ({wanted}); give an array with those axes"
                + ", or untie them in its generator"
                * (not operation.axes)
            )


def check_single(operation: Operation, feeds: Sequence[Feed]) -> None:
    """Refuse a cube where one frame is wanted."""
    for feed in feeds:
        if feed.is_series:
            raise KernelmatchError(
                f"{feed.first.name} holds {feed.first.describe()}, but input {feed.name} of "
                f"{operation.name} is one image; give one frame"
            )
