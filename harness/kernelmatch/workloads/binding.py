"""Binds sources, which are files or arrays, to an operation's inputs, and reads them as those."""

import math
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernelmatch.core.arrays import Array, FrameList, HostInput
from kernelmatch.core.definitions import Operation
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.parallel import map_slices
from kernelmatch.core.shape_rule import ArrayShapeRule
from kernelmatch.core.text import pluralise
from kernelmatch.formats.convert import (
    as_colour,
    as_dtype_unless_widening,
    as_plane,
    require_full_depth,
)
from kernelmatch.formats.ndarrays import UniformSource
from kernelmatch.formats.source import Source
from kernelmatch.formats.undeclared_nodata import NodataWarningView
from kernelmatch.formats.views import CroppedView, ValueView
from kernelmatch.verification.shape_inference import shape_rule_of
from kernelmatch.workloads.alignment import in_row_order_of, require_one_grid, require_one_size

_AXES_BY_KIND = {"plane": "(H, W)", "stack": "(N, H, W)", "colour": "(H, W, 3)"}


@dataclass(frozen=True)
class BoundInput:
    """One input of an operation, with the sources that its values come from.

    A stack may have several sources. Any other input has one, which may give a frame to each call.
    """

    name: str
    rule: ArrayShapeRule
    sources: tuple[Source, ...]

    @property
    def first_source(self) -> Source:
        return self.sources[0]

    @property
    def is_planar_colour(self) -> bool:
        """Whether the source's three frames are one picture's red, green and blue, as in FITS."""
        source = self.first_source
        return self.rule.kind == "colour" and source.frame_count == 3 and not source.is_colour

    @property
    def is_stack(self) -> bool:
        return self.rule.kind == "stack"

    @property
    def call_count(self) -> int:
        """How many arrays `arrays` yields."""
        is_taken_whole = self.rule.kind in ("stack", "array") or self.is_planar_colour
        return 1 if is_taken_whole else self.first_source.frame_count

    @property
    def is_series(self) -> bool:
        """Whether it gives one result for each frame, as a video does even if it has only one."""
        takes_frames = self.rule.kind in ("plane", "colour")
        return self.call_count > 1 or (self.first_source.is_video and takes_frames)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape that one call gets."""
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
    def can_stream_rows(self) -> bool:
        """Whether bands of it can be read without loading all of it."""
        is_one_frame = self.rule.kind in ("plane", "colour") and not self.is_planar_colour
        return self.rule.kind == "stack" or (is_one_frame and self.first_source.can_stream_rows)

    def cropped(self, size: tuple[int, int]) -> "BoundInput":
        return replace(self, sources=tuple(CroppedView(source, size) for source in self.sources))

    def arrays(self) -> Generator[HostInput, None, None]:
        """Yield the input of each call."""
        kind, source = self.rule.kind, self.first_source
        source.check_frame_size()
        if kind == "array":
            yield self._read_whole()
        elif kind == "stack":
            yield self._read_stack()
        elif self.is_planar_colour:
            yield self.convert_frame(np.stack([*source.frames()], axis=-1))
        else:
            yield from map(self.convert_frame, source.frames())

    def first_array(self) -> HostInput:
        """Return the input of the first call."""
        with closing(self.arrays()) as arrays:
            return next(arrays)

    def convert_frame(self, frame: Array, source: Source | None = None) -> Array:
        """Return a frame, or some rows of one, with the channels and dtype that the input takes."""
        dtype, source = self.rule.dtype, source or self.first_source
        if self.rule.kind == "colour":
            return as_dtype_unless_widening(as_colour(frame, dtype, source), dtype, source)
        return as_dtype_unless_widening(as_plane(frame, source), dtype, source)

    def _read_whole(self) -> Array:
        source = self.first_source
        return as_dtype_unless_widening(source.read_all(), self.rule.dtype, source)

    def _read_stack(self) -> HostInput:
        sources = self.sources
        if len(sources) == 1 and self.first_source.path is None:
            return self._read_whole().reshape(self.shape)

        def read(which: slice) -> list[Array]:
            return [
                self.convert_frame(frame, source)
                for source in sources[which]
                for frame in source.frames()
            ]

        # Only plain files are known to be safe to read on several threads.
        are_plain_files = all(source.path and source.can_seek_rows for source in sources)
        groups = map_slices(read, len(sources), 1 if are_plain_files else len(sources))
        return FrameList([frame for frames in groups for frame in frames])


def bind_in_order(operation: Operation, sources: Sequence[Source]) -> list[BoundInput]:
    """Give the sources to the inputs in order. A stack takes as many as the others leave."""
    names, rules = operation.input_names, shape_rule_of(operation).inputs
    stack_count = sum(rule.kind == "stack" for rule in rules)
    surplus = len(sources) - len(names)
    if surplus < 0 or (surplus and stack_count != 1):
        or_picture = ", or one colour picture" if operation.via else ""
        raise KernelmatchError(
            f"{operation.name} takes {pluralise(len(names), 'input')} ({', '.join(names)})"
            f"{or_picture}, but got {len(sources)}; give one for each, in order"
        )
    groups, start = [], 0
    for rule in rules:
        count = 1 + surplus if rule.kind == "stack" else 1
        groups.append(sources[start : start + count])
        start += count
    return bind_groups(operation, groups)


def bind_groups(
    operation: Operation,
    groups: Sequence[Sequence[Source]],
    leading_index: int = 0,
    raw_inputs: Sequence[BoundInput] = (),
) -> list[BoundInput]:
    """Bind each group of sources to one input, and check from their headers that they fit.

    `raw_inputs` are a plain function's, which come first and are bound already. The result will
    keep the header of the leading input, so the others are flipped to its row order.
    """
    names = operation.input_names[len(raw_inputs) :]
    rules = shape_rule_of(operation).inputs[len(raw_inputs) :]
    inputs = [
        BoundInput(name, rule, tuple(group))
        for name, rule, group in zip(names, rules, groups, strict=True)
    ]
    images: list[Source] = []
    for bound in inputs:
        if bound.rule.kind != "array":
            _require_images(operation, bound)
            images += bound.sources
    require_one_size(images)
    leading = [*raw_inputs, *inputs][leading_index].first_source
    require_one_grid([leading, *images] if images and leading.size == images[0].size else images)
    _require_consistent_axes(operation, inputs)
    model = next((source for source in (leading, *images) if source.row_order), None)
    for index, bound in enumerate(inputs):
        if bound.rule.kind != "array":
            views = (
                _with_nodata_warning(operation, in_row_order_of(model, s)) for s in bound.sources
            )
            inputs[index] = replace(bound, sources=tuple(views))
    first_stage = operation.stages[0].operation if operation.stages else None
    if first_stage and first_stage.plain_function and not raw_inputs:
        # Each frame of the stack goes to the plain function, which has one dtype for them all.
        stack = inputs[0]
        checked = (_SameDtypeView(s, stack.rule.dtype, first_stage.name) for s in stack.sources)
        inputs[0] = replace(stack, sources=tuple(checked))
    return [*raw_inputs, *inputs]


def require_single_frames(operation: Operation, inputs: Sequence[BoundInput]) -> None:
    """Raise if any of these inputs, which must each be one image, is a cube or a video."""
    for bound in inputs:
        if bound.is_series:
            source = bound.first_source
            raise KernelmatchError(
                f"{source.name} holds {source.describe()}, but input {bound.name} of "
                f"{operation.name} is one image; give one frame"
            )


class _SameDtypeView(ValueView):
    """A source that refuses to give frames of another dtype than the stack's first."""

    def __init__(self, inner: Source, dtype: np.dtype[Any], function_name: str) -> None:
        super().__init__(inner, dtype)
        self._dtype = dtype
        self._function_name = function_name

    def _transform(self, values: Array) -> Array:
        # Rows with no hole are still integers where their whole frame has become floats.
        is_integer_band = len(values) < self.size[0] and values.dtype.kind in "iu"
        with_holes = np.promote_types(values.dtype, np.float32) if is_integer_band else values.dtype
        if self._dtype not in (values.dtype.newbyteorder("="), with_holes.newbyteorder("=")):
            function = self._function_name
            raise KernelmatchError(
                f"{self.name} holds {values.dtype.name} and the first frame {self._dtype}, but "
                f"{function} gets one dtype in a chain; apply {function} first, with a "
                "folder as --out, and stack its results"
            )
        return values


def _with_nodata_warning(operation: Operation, source: Source) -> Source:
    """Have a map or a terrain model warn of values such as -9999 that it does not declare."""
    are_heights = "dx" in operation.defaults
    if isinstance(source, UniformSource) or source.is_colour:
        return source
    return NodataWarningView(source, are_heights) if source.georeference or are_heights else source


def _require_images(operation: Operation, bound: BoundInput) -> None:
    kind = bound.rule.kind
    for source in bound.sources:
        if not source.is_image or (source.looks_like_colour and not source.is_colour):
            raise KernelmatchError(
                f"{source.name} has shape {source.shape}, but input {bound.name} of "
                f"{operation.name} is {_AXES_BY_KIND[kind]}; pick or move axes to match"
            )
        if kind != "colour":
            require_full_depth(source)
        if bound.is_planar_colour and not source.has_rgb_planes and source.path:
            source.add_note("its three planes are taken as red, green and blue")


def _require_consistent_axes(operation: Operation, inputs: Sequence[BoundInput]) -> None:
    """Raise unless axes of one label have one length, since a kernel relies on that."""
    lengths: dict[str, int] = {}
    images_first = sorted(inputs, key=lambda bound: bound.rule.kind == "array")
    for bound in images_first:
        axes, shape = bound.rule.axes, bound.shape
        fits = len(axes) == len(shape) and all(
            lengths.setdefault(str(axis), length) == length
            for axis, length in zip(axes, shape, strict=True)
            if axis in bound.rule.size_labels
        )
        if not fits:
            wanted = ", ".join(str(lengths.get(str(axis), axis)) for axis in axes)
            or_untie = "" if operation.axes else ", or untie them in its generator"
            raise KernelmatchError(
                f"{bound.first_source.name} has shape {shape}, but input {bound.name} of "
                f"{operation.name} is ({wanted}); give an array with those axes{or_untie}"
            )
