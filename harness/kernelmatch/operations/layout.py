"""The axes and dtypes of an operation's arrays, learnt from two small samples of its inputs."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from kernelmatch.model.definitions import Array, Generator, Operation
from kernelmatch.operations.evaluate import (
    first_accepted,
    generate,
    parameters_for,
    reference_result,
)

Shape = tuple[int, int]
_SAMPLE_SHAPES = [
    ((48, 80), (112, 96)),
    ((64, 64), (128, 128)),
    ((256, 320), (384, 512)),
    ((256, 256), (512, 512)),
]

Kind = Literal["plane", "stack", "colour", "array"]


@dataclass(frozen=True)
class ArrayLayout:
    dtype: np.dtype[Any]
    axes: tuple[int | Literal["H", "W", "?"], ...]
    """For each axis: the image's height, its width, a fixed length, or "?" for anything else."""
    bytes_per_pixel: float

    @property
    def kind(self) -> Kind:
        """What a file must hold to serve as this array."""
        if self.axes == ("H", "W"):
            return "plane"
        if self.axes == ("H", "W", 3):
            return "colour"
        return "stack" if self.axes[1:] == ("H", "W") else "array"

    @property
    def row_axis(self) -> int | None:
        return self.axes.index("H") if "H" in self.axes else None

    def rows(self, array: Array, band: slice) -> Array:
        """A band of image rows; an array with no row axis belongs whole to every band."""
        axis = self.row_axis
        return array if axis is None else array[(slice(None),) * axis + (band,)]

    def bytes_at(self, size: tuple[int, int]) -> int:
        """Exact where the axes are known, else scaled by the number of pixels."""
        if "?" not in self.axes:
            lengths = {"H": size[0], "W": size[1]}
            count = math.prod(a if isinstance(a, int) else lengths[a] for a in self.axes)
            return count * self.dtype.itemsize
        return round(self.bytes_per_pixel * math.prod(size))


@dataclass(frozen=True)
class Layout:
    inputs: tuple[ArrayLayout, ...]
    output: ArrayLayout

    def size_of(self, arrays: tuple[Array, ...]) -> tuple[int, int]:
        """The (height, width) that stands for these inputs in tables."""
        for layout, array in zip(self.inputs, arrays, strict=True):
            if "H" in layout.axes and "W" in layout.axes and array.ndim == len(layout.axes):
                return array.shape[layout.axes.index("H")], array.shape[layout.axes.index("W")]
        shape = (1, 1, *arrays[0].shape)
        return math.prod(shape[:-1]), shape[-1]


def layout_of(
    operation: Operation,
    generator: Generator | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Layout:
    def sample(shape: Shape) -> tuple[Array, ...]:
        inputs = generate(operation, generator or operation.inputs, shape, settings=settings)
        parameters = parameters_for(operation, inputs, settings)
        return *inputs.arrays, reference_result(operation, inputs.arrays, parameters)

    def learn(shapes: tuple[Shape, Shape]) -> Layout:
        pairs = zip(*map(sample, shapes), strict=True)
        *inputs, output = (_array_layout(small, larger, shapes) for small, larger in pairs)
        return Layout(tuple(inputs), output)

    return first_accepted(learn, _SAMPLE_SHAPES)


def _array_layout(small: Array, larger: Array, shapes: tuple[Shape, Shape]) -> ArrayLayout:
    heights, widths = zip(*shapes, strict=True)
    axes: list[int | Literal["H", "W", "?"]] = []
    for lengths in zip(small.shape, larger.shape, strict=False):
        if lengths == heights and not (heights == widths and "H" in axes):
            axes.append("H")
        elif lengths == widths:
            axes.append("W")
        else:
            axes.append(lengths[0] if lengths[0] == lengths[1] else "?")
    return ArrayLayout(small.dtype, tuple(axes), larger.nbytes / math.prod(shapes[1]))
