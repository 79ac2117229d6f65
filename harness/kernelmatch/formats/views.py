"""Views that wrap a source to crop it, flip it, pick one colour or mark its holes."""

import inspect
from collections.abc import Generator, Hashable, Iterable, Iterator
from itertools import islice

import numpy as np

from kernelmatch.core.arrays import Array
from kernelmatch.formats.source import ALL, Source, with_nan


class SourceView(Source):
    """A source that transforms another's pixels, and shares its description and notes.

    Two views of one type are equal if they have the same source and `key`.
    """

    def __init__(self, inner: Source, key: Hashable = None) -> None:
        super().__init__(inner.name, inner.path)
        for name in inspect.get_annotations(Source):
            setattr(self, name, getattr(inner, name))
        self._inner, self._key = inner, key

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, SourceView) or type(other) is not type(self):
            return False
        return (other._inner, other._key) == (self._inner, self._key)

    def __hash__(self) -> int:
        return hash((self._inner, self._key))

    def _transform(self, values: Array) -> Array:
        return values

    def _inner_frame(self, frame: int) -> int:
        return frame

    def _inner_rows(self, rows: slice) -> slice:
        return rows

    def frames(self) -> Iterator[Array]:
        return map(self._transform, self._inner.frames())

    def read_band(self, frame: int, rows: slice) -> Array:
        band = self._inner.read_band(self._inner_frame(frame), self._inner_rows(rows))
        return self._transform(band)

    def read_bands(
        self, frame: int, windows: Iterable[slice], columns: slice = ALL
    ) -> Generator[Array, None, None]:
        inner_windows = map(self._inner_rows, windows)
        for band in self._inner.read_bands(self._inner_frame(frame), inner_windows, columns):
            yield self._transform(band)


class ValueView(SourceView):
    """A view that changes values and moves none, so its source may be an array of any shape."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self._inner.shape

    def read_all(self) -> Array:
        return self._transform(self._inner.read_all())


class NodataView(ValueView):
    """Reads one stored value as NaN, for `--nodata`."""

    def __init__(self, inner: Source, nodata: float) -> None:
        super().__init__(inner, nodata)
        self._markers = {nodata * scale + offset for scale, offset in inner.scalings}

    def _transform(self, values: Array) -> Array:
        with np.errstate(over="ignore"):
            for marker in self._markers:  # A Python float is rounded to the array's own precision.
                values = with_nan(values, values == marker)
        return values


class FlippedView(SourceView):
    """Turns each frame upside down."""

    def _transform(self, values: Array) -> Array:
        return values[::-1]

    def _inner_rows(self, rows: slice) -> slice:
        start, stop, _ = rows.indices(self.size[0])
        return slice(self.size[0] - stop, self.size[0] - start)


class ColourPlaneView(SourceView):
    """Picks red, green or blue from colour frames, or from three frames that make one picture."""

    def __init__(self, inner: Source, index: int) -> None:
        super().__init__(inner, index)
        self._index = index
        self.frame_count = inner.frame_count if inner.is_colour else 1
        self.is_colour = self.has_rgb_planes = self.may_be_rgb = False

    def _transform(self, values: Array) -> Array:
        return values[..., self._index] if self._inner.is_colour else values

    def _inner_frame(self, frame: int) -> int:
        return frame if self._inner.is_colour else self._index

    def frames(self) -> Iterator[Array]:
        if self._inner.is_colour:
            return super().frames()
        return islice(self._inner.frames(), self._index, self._index + 1)


class CroppedView(SourceView):
    """Keeps the first rows and columns. The rest is not loaded, if the format allows that."""

    def __init__(self, inner: Source, size: tuple[int, int]) -> None:
        super().__init__(inner, size)
        self.size = min(size[0], inner.size[0]), min(size[1], inner.size[1])
        self.can_seek_rows = False

    def frames(self) -> Iterator[Array]:
        height, width = self.size
        if not self._inner.can_stream_rows:
            yield from (frame[:height, :width] for frame in self._inner.frames())
            return
        for frame in range(self.frame_count):
            bands = self._inner.read_bands(frame, self._inner.split_rows(height), slice(0, width))
            # Copying each band at once frees the full-width rows that it may be a view of.
            yield np.concatenate([band.copy() for band in bands])

    def read_bands(
        self, frame: int, windows: Iterable[slice], columns: slice = ALL
    ) -> Generator[Array, None, None]:
        return super().read_bands(frame, windows, slice(*columns.indices(self.size[1])))


def with_holes(sources: Iterable[Source], nodata: float | None) -> list[Source]:
    """Wrap the sources so that `nodata`, if it is given, reads as NaN."""
    if nodata is None:
        return list(sources)
    return [NodataView(source, float(nodata)) for source in sources]
