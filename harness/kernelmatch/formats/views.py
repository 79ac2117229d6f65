"""A source seen another way: cropped, upside down, one colour of it, or with holes marked."""

from __future__ import annotations

from collections.abc import Generator, Hashable, Iterable, Iterator
from itertools import islice

import numpy as np

from kernelmatch.core.arrays import Array
from kernelmatch.formats.source import ALL, Source, with_nan


class SourceView(Source):
    """It shares its source's description and notes. Views made alike are equal."""

    def __init__(self, inner: Source, detail: Hashable = None) -> None:
        super().__init__(inner.name, inner.path)
        for name in Source.DESCRIPTION:
            setattr(self, name, getattr(inner, name))
        self._inner, self._detail = inner, detail

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, SourceView) or type(other) is not type(self):
            return False
        return (other._inner, other._detail) == (self._inner, self._detail)

    def __hash__(self) -> int:
        return hash((self._inner, self._detail))

    def _transform(self, values: Array) -> Array:
        return values

    def _inner_frame(self, frame: int) -> int:
        return frame

    def _inner_rows(self, rows: slice) -> slice:
        return rows

    def frames(self) -> Iterator[Array]:
        return map(self._transform, self._inner.frames())

    def read_band(self, frame: int, rows: slice) -> Array:
        return self._transform(
            self._inner.read_band(self._inner_frame(frame), self._inner_rows(rows))
        )

    def read_bands(
        self, frame: int, windows: Iterable[slice], columns: slice = ALL
    ) -> Generator[Array, None, None]:
        for values in self._inner.read_bands(
            self._inner_frame(frame), map(self._inner_rows, windows), columns
        ):
            yield self._transform(values)


class ValueView(SourceView):
    """Each value stays in its place, so the source may be an array of any shape."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self._inner.shape

    def read_all(self) -> Array:
        return self._transform(self._inner.read_all())


class NodataView(ValueView):
    def __init__(self, inner: Source, nodata: float) -> None:
        super().__init__(inner, nodata)
        self._marks = {nodata * scale + offset for scale, offset in inner.scalings}

    def _transform(self, values: Array) -> Array:
        with np.errstate(over="ignore"):
            for mark in self._marks:  # A Python float is rounded to the array's own precision.
                values = with_nan(values, values == mark)
        return values


class FlippedView(SourceView):
    def _transform(self, values: Array) -> Array:
        return values[::-1]

    def _inner_rows(self, rows: slice) -> slice:
        start, stop, _ = rows.indices(self.size[0])
        return slice(self.size[0] - stop, self.size[0] - start)


class ColourPlaneView(SourceView):
    """Red, green or blue, of colour frames or of three frames that make one picture."""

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
    """The first rows and columns. The rest is not loaded, where the format allows that."""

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
            pieces = self._inner.read_bands(frame, self._inner.split_rows(height), slice(0, width))
            yield np.concatenate([piece.copy() for piece in pieces])

    def read_bands(
        self, frame: int, windows: Iterable[slice], columns: slice = ALL
    ) -> Generator[Array, None, None]:
        return super().read_bands(frame, windows, slice(*columns.indices(self.size[1])))


def with_holes(sources: Iterable[Source], nodata: float | None) -> list[Source]:
    return [each if nodata is None else NodataView(each, float(nodata)) for each in sources]
