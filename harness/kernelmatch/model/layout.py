"""The axes and dtypes of an operation's arrays."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from kernelmatch.base.arrays import Array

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
