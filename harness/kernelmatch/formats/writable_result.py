"""A result, with what a writer needs to know about it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np

from kernelmatch.core.arrays import Array
from kernelmatch.core.definitions import Operation
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.machine import available_memory
from kernelmatch.core.shape_rule import ArrayShapeRule
from kernelmatch.core.units import format_bytes, format_size
from kernelmatch.formats.source import Source


class BandedArray:
    """An array that is computed as it is read, once, a band of rows at a time."""

    def __init__(
        self, parts: Iterator[tuple[slice, Array]], layout: ArrayShapeRule, height: int
    ) -> None:
        first = next(parts)
        lengths = zip(layout.axes, first[1].shape, strict=True)
        self.shape = tuple(height if axis == "H" else length for axis, length in lengths)
        self.dtype, self._layout = first[1].dtype, layout
        self.nbytes = math.prod(self.shape) * self.dtype.itemsize
        self.parts = chain([first], parts)
        self._whole: Array | None = None

    def to_array(self) -> Array:
        if self._whole is None:
            if (nbytes := self.nbytes) > (free := available_memory()):
                raise KernelmatchError(
                    f"the result needs {format_bytes(nbytes)} of memory and {format_bytes(free)} "
                    "is free; use the apply command with one input and a .npy, .fits or GeoTIFF "
                    "result, or cut the input into tiles"
                )
            self._whole = np.empty(self.shape, self.dtype)
            for band, part in self.parts:
                self._layout.take_rows(self._whole, band)[...] = part
        return self._whole


def materialise(values: Array | BandedArray) -> Array:
    return values.to_array() if isinstance(values, BandedArray) else values


@dataclass(frozen=True)
class WritableResult:
    values: Array | BandedArray
    operation: Operation
    source: Source
    """The input whose header or grid the result keeps."""
    history: str
    """How it was made."""
    notes: list[str]
    """Writers add to these."""
    is_colour: bool = False
    """Whether its three planes are red, green and blue."""
    stacked_frames: int | None = None
    """How many were stacked."""
    disputed_fields: tuple[str, ...] = ()
    """The fields of `FileInfo` on which those frames differ."""
    inputs: tuple[tuple[Source, ...], ...] = ()
    """The sources of each input, for their holes."""
    nodata: float | None = None
    """The value that marks holes, if the values are integers."""

    @property
    def array(self) -> Array:
        return materialise(self.values)

    @property
    def is_streamed(self) -> bool:
        """Whether it is one plane that may be larger than memory."""
        return isinstance(self.values, BandedArray) and len(self.values.shape) == 2

    @property
    def on_source_grid(self) -> bool:
        """Whether its pixels lie where the source's do; a histogram's do not."""
        return self.values.shape[-2:] == self.source.size or self.is_channels_last

    @property
    def is_channels_last(self) -> bool:
        """Whether it is (H, W, N). Where it could also be (N, H, W), it is as its source is."""
        shape, size = self.values.shape, self.source.size
        return shape[-3:-1] == size and (shape[-2:] != size or self.source.is_colour)

    @property
    def is_rgb(self) -> bool:
        return self.is_channels_last and self.values.shape == (*self.source.size, 3)

    @property
    def plane_axes(self) -> tuple[int, ...]:
        """The lengths of the axes that are not the image's."""
        shape = self.values.shape
        return (*shape[:-3], shape[-1]) if self.is_channels_last else shape[:-2]

    @property
    def channels_first(self) -> Array:
        return np.moveaxis(self.array, -1, -3) if self.is_channels_last else self.array

    @property
    def planes(self) -> Array:
        """As (N, H, W)."""
        return _as_planes(self.channels_first)

    def from_planes(self, planes: Array) -> Array:
        """The inverse of `planes`, for a result on its source's grid."""
        values = planes.reshape(*self.plane_axes, *self.source.size)
        return np.moveaxis(values, -3, -1) if self.is_channels_last else values

    def note_lost_coordinates(self, lost: str) -> None:
        """Say that the result is written without what placed its source."""
        self.notes.append(
            f"{self.source.name}: the result is {format_size(self.values.shape) or 'one value'} "
            f"and the input's grid is {format_size(self.source.size)}, so the result has no {lost}"
        )

    def bands(self) -> Iterator[tuple[int, Array]]:
        """`planes` from the top down, each part with the number of its first row."""
        if isinstance(self.values, BandedArray) and self.is_streamed:
            return ((band.start, _as_planes(part)) for band, part in self.values.parts)
        return iter([(0, self.planes)])


def _as_planes(values: Array) -> Array:
    values = values.astype(np.uint8) if values.dtype == bool else values
    return values.reshape(-1, *(1, 1, *values.shape)[-2:])
