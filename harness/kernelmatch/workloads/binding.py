"""Which sources feed which of an operation's inputs, checked from their headers."""

import math
import re
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from kernelmatch.core.arrays import Array, FrameList, HostInput
from kernelmatch.core.definitions import Operation
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.parallel import map_slices
from kernelmatch.core.shape_rule import ArrayKind, ArrayShapeRule
from kernelmatch.core.units import format_size
from kernelmatch.formats.convert import (
    as_colour,
    as_dtype_unless_widening,
    as_plane,
    require_full_depth,
)
from kernelmatch.formats.ndarrays import UniformSource
from kernelmatch.formats.source import Source
from kernelmatch.formats.undeclared_nodata import NodataWarningView
from kernelmatch.formats.views import CroppedView, FlippedView, ValueView
from kernelmatch.plugins.catalog import Catalog
from kernelmatch.verification.shape_inference import shape_rule_of

CELLS_APART = 0.25
"""Allows for the rounded coordinates in text headers, but not for a half-cell shift."""


@dataclass(frozen=True)
class BoundInput:
    """One input and its sources: several for a stack, else one, which gives a frame a call."""

    name: str
    rule: ArrayShapeRule
    sources: tuple[Source, ...]

    @property
    def first_source(self) -> Source:
        return self.sources[0]

    @property
    def is_planar_colour(self) -> bool:
        """Whether a source's three frames are one picture's red, green and blue, as in FITS."""
        source = self.first_source
        return self.rule.kind == "colour" and source.frame_count == 3 and not source.is_colour

    @property
    def is_stack(self) -> bool:
        return self.rule.kind == "stack"

    @property
    def call_count(self) -> int:
        """How many arrays `arrays` gives."""
        whole = self.rule.kind in ("stack", "array") or self.is_planar_colour
        return 1 if whole else self.first_source.frame_count

    @property
    def is_series(self) -> bool:
        return self.call_count > 1 or (
            self.first_source.is_video and self.rule.kind in ("plane", "colour")
        )

    @property
    def shape(self) -> tuple[int, ...]:
        kind, size = self.rule.kind, self.first_source.size
        if kind == "array":
            return self.first_source.shape
        if kind == "stack":
            return (sum(source.frame_count for source in self.sources), *size)
        return (*size, 3) if kind == "colour" else size

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.rule.dtype.itemsize

    @property
    def streams_rows(self) -> bool:
        """Whether bands of it can be read without loading all of it."""
        one_frame = self.rule.kind in ("plane", "colour") and not self.is_planar_colour
        return self.rule.kind == "stack" or (one_frame and self.first_source.can_stream_rows)

    def cropped(self, size: tuple[int, int]) -> "BoundInput":
        return replace(self, sources=tuple(CroppedView(source, size) for source in self.sources))

    def arrays(self) -> Generator[HostInput, None, None]:
        """The input for each call."""
        kind, dtype, source = self.rule.kind, self.rule.dtype, self.first_source
        source.check_frame_size()
        if kind == "array":
            yield as_dtype_unless_widening(source.read_all(), dtype, source)
        elif kind == "stack":
            yield self._stack()
        elif self.is_planar_colour:
            yield self.convert_frame(np.stack([*source.frames()], axis=-1))
        else:
            yield from map(self.convert_frame, source.frames())

    def convert_frame(self, frame: Array, source: Source | None = None) -> Array:
        """A frame of an image or a stack, or some rows of one."""
        dtype, source = self.rule.dtype, source or self.first_source
        if self.rule.kind == "colour":
            return as_dtype_unless_widening(as_colour(frame, dtype, source), dtype, source)
        return as_dtype_unless_widening(as_plane(frame, source), dtype, source)

    def first_array(self) -> HostInput:
        """The input for the first call."""
        with closing(arrays := self.arrays()):
            return next(arrays)

    def _stack(self) -> HostInput:
        sources = self.sources
        if len(sources) == 1 and self.first_source.path is None:
            return as_dtype_unless_widening(
                self.first_source.read_all(), self.rule.dtype, self.first_source
            ).reshape(self.shape)

        def read(some: slice) -> list[Array]:
            return [
                self.convert_frame(frame, each) for each in sources[some] for frame in each.frames()
            ]

        # Only plain files are known to be safe to read side by side.
        step = 1 if all(each.path and each.can_seek_rows for each in sources) else len(sources)
        return FrameList([frame for some in map_slices(read, len(sources), step) for frame in some])


def expected_kind(catalog: Catalog, operation: Operation) -> ArrayKind:
    """What an array's third axis most likely is, for this operation."""
    operations = [operation, *([catalog.operation(operation.via)] if operation.via else [])]
    kinds = {each.kind for op in operations for each in shape_rule_of(op).inputs}
    return "colour" if "colour" in kinds else "stack" if "stack" in kinds else "plane"


def goes_via(operation: Operation, sources: Sequence[Source]) -> bool:
    """Whether these are pictures for `operation.via`, and not the operation's own inputs."""
    if not operation.via:
        return False
    if any(source.is_colour or source.has_rgb_planes or source.is_video for source in sources):
        return True
    if not len(sources) == 1 < len(operation.input_names):
        return False
    # Few programs label a colour cube, but a result of ours says which operation made it.
    count, made_by = sources[0].frame_count, sources[0].written_by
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
    saved = shape_rule_of(catalog.operation(operation.via)).output.axes[0]
    return sources[0].frame_count in (wanted, saved)


def bind(operation: Operation, sources: Sequence[Source]) -> list[BoundInput]:
    """Give the sources to the inputs in order; a stack takes as many as the others leave."""
    names, layouts = operation.input_names, shape_rule_of(operation).inputs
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
    stored: Sequence[BoundInput] = (),
) -> list[BoundInput]:
    """The result keeps the header of the `leading` input, so the others follow its row order.

    `stored` are the feeds of the operation's `stored_inputs`, and `groups` are for the rest.
    """
    inputs = [*zip(operation.input_names, shape_rule_of(operation).inputs, strict=True)]
    feeds = [
        BoundInput(name, layout, tuple(group))
        for (name, layout), group in zip(inputs[len(stored) :], groups, strict=True)
    ]
    for feed in feeds:
        for source in feed.sources:
            _check_kind(operation, feed, source)
    images = [s for feed in feeds if feed.rule.kind != "array" for s in feed.sources]
    for source in images:
        if source.size != images[0].size:
            raise KernelmatchError(
                f"{source.name} is {format_size(source.size)} but {images[0].name} is "
                f"{format_size(images[0].size)}; give frames of one shape"
            )
    lead = [*stored, *feeds][leading].first_source
    require_one_grid([lead, *images] if images and lead.size == images[0].size else images)
    _check_arrays(operation, feeds)
    stated = next((s for s in (lead, *images) if s.row_order), None)
    aligned = [
        replace(feed, sources=tuple(_watched(operation, upright(s, stated)) for s in feed.sources))
        if feed.rule.kind != "array"
        else feed
        for feed in feeds
    ]
    if operation.stages and operation.stages[0].operation.plain_function and not stored:
        aligned[0] = _unconverted(aligned[0], operation.stages[0].operation.name)
    return [*stored, *aligned]


def _unconverted(stack: BoundInput, function: str) -> BoundInput:
    """For a stack whose frames each go to a plain function, which has one dtype for them all."""
    views = (_OfOneDtype(source, stack.rule.dtype, function) for source in stack.sources)
    return replace(stack, sources=tuple(views))


class _OfOneDtype(ValueView):
    """A source that refuses to give frames of another dtype than the stack's first."""

    def __init__(self, inner: Source, dtype: np.dtype[Any], function: str) -> None:
        super().__init__(inner, dtype)
        self._dtype, self._function = dtype, function

    def _transform(self, values: Array) -> Array:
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
        source.add_note(
            f"its ROWORDER is {source.row_order}, so it is flipped to {stated.row_order}"
        )
        return FlippedView(source)
    if source.header is not None and stated.row_order == "TOP-DOWN":
        source.add_note("it has no ROWORDER, and is taken as TOP-DOWN like the others")
    return source


def _watched(operation: Operation, source: Source) -> Source:
    are_heights = "dx" in operation.defaults
    if (
        isinstance(source, UniformSource)
        or source.is_colour
        or not (source.georeference or are_heights)
    ):
        return source
    return NodataWarningView(source, are_heights)


def require_one_grid(images: Sequence[Source]) -> None:
    """Cells are combined by their row and column, so rasters must cover the same ground."""
    placed = [
        (s, s.georeference.transform) for s in images if s.georeference and s.georeference.transform
    ]
    for (before, wanted), (source, transform) in pairwise(placed):
        height, width = source.size
        corners = [[0, width, 0], [0, 0, height], [1, 1, 1]]
        apart = np.subtract(transform[:6], wanted[:6]).reshape(2, 3) @ corners
        if np.abs(apart).max() > CELLS_APART * math.sqrt(abs(wanted.determinant)):
            raise KernelmatchError(
                f"{source.name} and {before.name} lie on different grids; put them on one with "
                "gdalwarp, or join neighbouring tiles with gdal_merge"
            )


def _check_kind(operation: Operation, feed: BoundInput, source: Source) -> None:
    kind = feed.rule.kind
    if kind == "array":
        return
    wanted = {"plane": "(H, W)", "stack": "(N, H, W)", "colour": "(H, W, 3)"}[kind]
    if not source.is_image or (source.looks_like_colour and not source.is_colour):
        raise KernelmatchError(
            f"{source.name} has shape {source.shape}, but input {feed.name} of {operation.name} "
            f"is {wanted}; pick or move axes to match"
        )
    if kind != "colour":
        require_full_depth(source)
    if feed.is_planar_colour and not source.has_rgb_planes and source.path:
        source.add_note("its three planes are taken as red, green and blue")


def _check_arrays(operation: Operation, feeds: Sequence[BoundInput]) -> None:
    """A kernel trusts the lengths that its operation's samples had in common."""
    lengths: dict[str, int] = {}
    for feed in sorted(feeds, key=lambda each: each.rule.kind == "array"):
        axes, shape = feed.rule.axes, feed.shape
        fits = len(axes) == len(shape) and all(
            lengths.setdefault(str(axis), length) == length
            for axis, length in zip(axes, shape, strict=True)
            if axis in feed.rule.size_labels
        )
        if not fits:
            wanted = ", ".join(str(lengths.get(str(axis), axis)) for axis in axes)
            raise KernelmatchError(
                f"{feed.first_source.name} has shape {shape}, but input {feed.name} of "
                f"{operation.name} "
                f"is ({wanted}); give an array with those axes"
                + ", or untie them in its generator"
                * (not operation.axes)
            )


def check_single(operation: Operation, feeds: Sequence[BoundInput]) -> None:
    """Refuse a cube where one frame is wanted."""
    for feed in feeds:
        if feed.is_series:
            raise KernelmatchError(
                f"{feed.first_source.name} holds {feed.first_source.describe()}, but "
                f"input {feed.name} of "
                f"{operation.name} is one image; give one frame"
            )
