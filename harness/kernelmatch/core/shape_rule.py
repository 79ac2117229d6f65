"""Rules for how the shapes of an operation's arrays follow its size."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeVar, cast

import numpy as np

from kernelmatch.core.arrays import Array, FrameList
from kernelmatch.core.call_signature import ArraySpec, CallSignature
from kernelmatch.core.sizes import Size

_ArrayT = TypeVar("_ArrayT", bound=Array | FrameList)
ArrayKind = Literal["plane", "stack", "colour", "array"]
"""An array is (H, W), (N, H, W), (H, W, 3), or anything else."""
IMAGE_AXES = ("H", "W")
"""The labels of any size that has two lengths."""


class HasShape(Protocol):
    """An array, or something that stands for one."""

    @property
    def shape(self) -> tuple[int, ...]: ...


@dataclass(frozen=True)
class ArrayShapeRule:
    """The dtype of one array, and how its shape follows the size."""

    dtype: np.dtype[Any]
    axes: tuple[int | str, ...]
    """Each axis is one of `size_labels`, a fixed length, or "?" if it varies in some other way.

    For example, a colour image has ("H", "W", 3)."""
    size_labels: tuple[str, ...]
    """The names of the size's lengths."""
    power: int
    scale: float
    """If an axis is "?", the array has about `scale * prod(size) ** power` elements."""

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
        """The axis that runs over the image's rows, if there is one."""
        return self.axes.index("H") if self.size_labels == IMAGE_AXES and "H" in self.axes else None

    def take_rows(self, array: _ArrayT, band: slice) -> _ArrayT:
        """Return a band of the image's rows, or the whole array if it has no row axis."""
        axis = self.row_axis
        return array if axis is None else cast(_ArrayT, array[(slice(None),) * axis + (band,)])

    def growth_at(self, size: Size) -> int:
        """Return the number of elements at this size, without any constant factor."""
        if "?" in self.axes:
            return int(math.prod(size) ** self.power)
        lengths = dict(zip(self.size_labels, size, strict=False))
        return math.prod(lengths.get(axis, 1) for axis in self.axes if isinstance(axis, str))

    def bytes_at(self, size: Size) -> int:
        """Return the array's bytes at this size. It is an estimate if an axis is "?"."""
        fixed_lengths = (axis for axis in self.axes if isinstance(axis, int))
        factor = self.scale if "?" in self.axes else math.prod(fixed_lengths)
        return round(factor * self.growth_at(size)) * self.dtype.itemsize


@dataclass(frozen=True)
class ShapeRule:
    """The rules for all of an operation's inputs and results."""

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
        """Whether the result could be put together from bands of rows."""
        return len(self.results) == 1 and self.output.row_axis is not None

    def with_height(self, signature: CallSignature, height: int) -> CallSignature:
        """Return the signature of a call on a band of `height` rows. It needs `can_split_rows`."""
        return signature.with_shapes(
            _band_shapes(self.inputs, signature.inputs, height),
            _band_shapes(self.results, signature.outputs, height),
        )

    def lengths_in(self, shapes: Sequence[tuple[int, ...]]) -> dict[str, int]:
        """Return the size's lengths, by label, as far as inputs of these shapes reveal them."""
        lengths = {}
        # Going backwards lets the first input win where inputs disagree.
        for rule, shape in zip(self.inputs[::-1], shapes[::-1], strict=True):
            if len(shape) == len(rule.axes):
                for axis, length in zip(rule.axes, shape, strict=True):
                    if isinstance(axis, str) and axis in rule.size_labels:
                        lengths[axis] = length
        return lengths

    def accepts_shapes(self, shapes: Sequence[tuple[int, ...]]) -> bool:
        """Return whether the leading inputs can have these shapes at some size."""
        lengths: dict[str, int] = {}
        for rule, shape in zip(self.inputs, shapes, strict=False):
            if len(rule.axes) != len(shape):
                return False
            for axis, length in zip(rule.axes, shape, strict=True):
                expected = axis if isinstance(axis, int) else lengths.setdefault(axis, length)
                if axis != "?" and length != expected:
                    return False
        return True

    def size_of(self, arrays: Sequence[HasShape]) -> Size:
        """Return the size under which tables list these inputs."""
        labels = self.output.size_labels
        lengths = self.lengths_in([array.shape for array in arrays])
        if len(lengths) == len(labels):
            return tuple(lengths[label] for label in labels)
        # The inputs do not reveal the size, so the first one's shape stands for it.
        shape = tuple(arrays[0].shape) or (1,)
        return (math.prod(shape[:-1]), shape[-1]) if labels == IMAGE_AXES else shape


def _band_shapes(
    rules: Sequence[ArrayShapeRule], specs: Sequence[ArraySpec], height: int
) -> list[tuple[int, ...]]:
    return [
        tuple(height if axis == rule.row_axis else length for axis, length in enumerate(spec.shape))
        for rule, spec in zip(rules, specs, strict=False)
    ]
