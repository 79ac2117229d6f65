"""A computed result, together with what a writer needs to know about it."""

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
    """An array that is computed while it is read, a band of rows at a time. It reads only once."""

    def __init__(
        self, bands: Iterator[tuple[slice, Array]], rule: ArrayShapeRule, height: int
    ) -> None:
        first_rows, first_band = next(bands)
        lengths = zip(rule.axes, first_band.shape, strict=True)
        self.shape = tuple(height if axis == "H" else length for axis, length in lengths)
        self.dtype = first_band.dtype
        self.nbytes = math.prod(self.shape) * self.dtype.itemsize
        self.bands = chain([(first_rows, first_band)], bands)
        self._rule = rule
        self._array: Array | None = None

    def to_array(self) -> Array:
        """Compute all of it in memory, or raise if it does not fit. The array is then kept."""
        if self._array is None:
            free_bytes = available_memory()
            if self.nbytes > free_bytes:
                raise KernelmatchError(
                    f"the result needs {format_bytes(self.nbytes)} of memory and "
                    f"{format_bytes(free_bytes)} is free; use the apply command with one input and "
                    "a .npy, .fits or GeoTIFF result, or cut the input into tiles"
                )
            self._array = np.empty(self.shape, self.dtype)
            for rows, band in self.bands:
                self._rule.take_rows(self._array, rows)[...] = band
        return self._array


def materialise(values: Array | BandedArray) -> Array:
    return values.to_array() if isinstance(values, BandedArray) else values


@dataclass(frozen=True)
class WritableResult:
    """One result of an operation, ready to be written in any format."""

    values: Array | BandedArray
    operation: Operation
    source: Source
    """The input whose header or georeference the result keeps."""
    history: str
    """A line on how it was made, which goes into the file."""
    notes: list[str]
    """Notes for the user, which writers add to."""
    is_colour: bool = False
    """Whether its three planes are red, green and blue."""
    stacked_frames: int | None = None
    """How many frames were combined into it, if it comes from a stack."""
    disputed_fields: tuple[str, ...] = ()
    """The fields of `FileInfo` on which those frames differ."""
    inputs: tuple[tuple[Source, ...], ...] = ()
    """The sources of each input, which are read again to find their holes."""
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
        """Whether its pixels lie where the source's do. A histogram's do not."""
        return self.values.shape[-2:] == self.source.size or self.is_channels_last

    @property
    def is_channels_last(self) -> bool:
        """Whether it is (H, W, N). If it could also be (N, H, W), the source decides."""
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
        """The values as (N, H, W), with bools as bytes."""
        return _as_planes(self.channels_first)

    def from_planes(self, planes: Array) -> Array:
        """Give planes the result's own shape again. The result must be on its source's grid."""
        values = planes.reshape(*self.plane_axes, *self.source.size)
        return np.moveaxis(values, -3, -1) if self.is_channels_last else values

    def note_lost_coordinates(self, lost: str) -> None:
        """Note that the result is written without its source's coordinates, which `lost` names."""
        self.notes.append(
            f"{self.source.name}: the result is {format_size(self.values.shape) or 'one value'} "
            f"and the input's grid is {format_size(self.source.size)}, so the result has no {lost}"
        )

    def bands(self) -> Iterator[tuple[int, Array]]:
        """Return `planes` in bands from the top down, each with the index of its first row."""
        if isinstance(self.values, BandedArray) and self.is_streamed:
            return ((rows.start, _as_planes(band)) for rows, band in self.values.bands)
        return iter([(0, self.planes)])


def _as_planes(values: Array) -> Array:
    if values.dtype == bool:
        values = values.astype(np.uint8)
    height, width = np.atleast_2d(values).shape[-2:]
    return values.reshape(-1, height, width)
