"""How the axes of an operation's arrays follow its size."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeVar, cast

import numpy as np

from kernelmatch.core.arrays import Array, FrameList
from kernelmatch.core.call_signature import ArraySpec, CallSignature
from kernelmatch.core.sizes import Size

_Rows = TypeVar("_Rows", bound=Array | FrameList)
ArrayKind = Literal["plane", "stack", "colour", "array"]
IMAGE_AXES = ("H", "W")
"""The labels of any size that has two lengths."""


class HasShape(Protocol):
    """An array, or something that stands for one."""

    @property
    def shape(self) -> tuple[int, ...]: ...


@dataclass(frozen=True)
class ArrayShapeRule:
    dtype: np.dtype[Any]
    axes: tuple[int | str, ...]
    """For each axis: the label of the size's length that it has, a fixed length, or "?"."""
    size_labels: tuple[str, ...]
    power: int
    scale: float
    """Where an axis is "?", it has about `scale * prod(size) ** power` elements."""

    @property
    def kind(self) -> ArrayKind:
        """What a file must hold to serve as this array."""
        if self.size_labels != IMAGE_AXES:
            return "array"
        if self.axes == IMAGE_AXES:
            return "plane"
        if self.axes == (*IMAGE_AXES, 3):
            return "colour"
        return "stack" if self.axes[1:] == IMAGE_AXES else "array"

    @property
    def row_axis(self) -> int | None:
        return self.axes.index("H") if self.size_labels == IMAGE_AXES and "H" in self.axes else None

    def take_rows(self, array: _Rows, band: slice) -> _Rows:
        """A band of image rows; an array with no row axis belongs whole to every band."""
        axis = self.row_axis
        return array if axis is None else cast(_Rows, array[(slice(None),) * axis + (band,)])

    def growth_at(self, size: Size) -> int:
        """Its elements, but for any constant factor."""
        if "?" in self.axes:
            return int(math.prod(size) ** self.power)
        lengths = dict(zip(self.size_labels, size, strict=False))
        return math.prod(lengths.get(a, 1) for a in self.axes if isinstance(a, str))

    def bytes_at(self, size: Size) -> int:
        """Exact where the axes are known."""
        fixed = math.prod(a for a in self.axes if isinstance(a, int))
        factor = self.scale if "?" in self.axes else fixed
        return round(factor * self.growth_at(size)) * self.dtype.itemsize


@dataclass(frozen=True)
class ShapeRule:
    inputs: tuple[ArrayShapeRule, ...]
    results: tuple[ArrayShapeRule, ...]
    """The outputs, with a tuple of numbers as one array, and then the updated inputs."""
    result_names: tuple[str, ...]

    @property
    def output(self) -> ArrayShapeRule:
        return self.results[0]

    @property
    def arrays(self) -> tuple[ArrayShapeRule, ...]:
        return *self.inputs, *self.results

    @property
    def can_split_rows(self) -> bool:
        """Whether bands of rows could be put together."""
        return len(self.results) == 1 and self.output.row_axis is not None

    def with_height(self, form: CallSignature, height: int) -> CallSignature:
        """Of a band, where it `is_divisible`."""

        def shapes(
            parts: Sequence[ArrayShapeRule], specs: Sequence[ArraySpec]
        ) -> list[tuple[int, ...]]:
            return [
                tuple(height if axis == part.row_axis else n for axis, n in enumerate(spec.shape))
                for part, spec in zip(parts, specs, strict=False)
            ]

        return form.with_shapes(
            shapes(self.inputs, form.inputs), shapes(self.results, form.outputs)
        )

    def lengths_in(self, shapes: Sequence[tuple[int, ...]]) -> dict[str, int]:
        """Those of the size's lengths that inputs of these shapes tell."""
        return {
            axis: length
            for layout, shape in zip(self.inputs[::-1], shapes[::-1], strict=True)
            for axis, length in zip(layout.axes, shape, strict=False)
            if isinstance(axis, str)
            and axis in layout.size_labels
            and len(shape) == len(layout.axes)
        }

    def accepts_shapes(self, shapes: Sequence[tuple[int, ...]]) -> bool:
        """Whether its leading inputs can have these shapes, at some size."""
        lengths: dict[str, int] = {}
        for layout, shape in zip(self.inputs, shapes, strict=False):
            if len(layout.axes) != len(shape):
                return False
            for axis, length in zip(layout.axes, shape, strict=True):
                wanted = axis if isinstance(axis, int) else lengths.setdefault(axis, length)
                if axis != "?" and wanted != length:
                    return False
        return True

    def size_of(self, arrays: Sequence[HasShape]) -> Size:
        """The size that stands for these inputs in tables."""
        lengths, labels = self.lengths_in([each.shape for each in arrays]), self.output.size_labels
        if len(lengths) == len(labels):
            return tuple(lengths[each] for each in labels)
        shape = (1, 1, *arrays[0].shape)
        return (math.prod(shape[:-1]), shape[-1]) if labels == IMAGE_AXES else shape[2:] or (1,)
