"""A source seen another way: cropped, upside down, one colour of it, or with holes marked."""

from __future__ import annotations

from collections.abc import Generator, Hashable, Iterable, Iterator
from itertools import islice

import numpy as np

from kernelmatch.core.arrays import Array
from kernelmatch.formats.source import ALL, Source, with_nan


class View(Source):
    """It shares its source's description and notes. Views made alike are equal."""

    def __init__(self, inner: Source, detail: Hashable = None) -> None:
        super().__init__(inner.name, inner.path)
        for name in Source.DESCRIPTION:
            setattr(self, name, getattr(inner, name))
        self._inner, self._detail = inner, detail

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, View) or type(other) is not type(self):
            return False
        return (other._inner, other._detail) == (self._inner, self._detail)

    def __hash__(self) -> int:
        return hash((self._inner, self._detail))

    def _seen(self, values: Array) -> Array:
        return values

    def _frame(self, frame: int) -> int:
        return frame

    def _rows(self, rows: slice) -> slice:
        return rows

    def frames(self) -> Iterator[Array]:
        return map(self._seen, self._inner.frames())

    def band(self, frame: int, rows: slice) -> Array:
        return self._seen(self._inner.band(self._frame(frame), self._rows(rows)))

    def bands(
        self, frame: int, windows: Iterable[slice], columns: slice = ALL
    ) -> Generator[Array, None, None]:
        for values in self._inner.bands(self._frame(frame), map(self._rows, windows), columns):
            yield self._seen(values)


class ValueView(View):
    """Each value stays in its place, so the source may be an array of any shape."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self._inner.shape

    def whole(self) -> Array:
        return self._seen(self._inner.whole())


class WithHoles(ValueView):
    def __init__(self, inner: Source, nodata: float) -> None:
        super().__init__(inner, nodata)
        self._marks = {nodata * scale + offset for scale, offset in inner.scalings}

    def _seen(self, values: Array) -> Array:
        with np.errstate(over="ignore"):
            for mark in self._marks:  # A Python float is rounded to the array's own precision.
                values = with_nan(values, values == mark)
        return values


class Flipped(View):
    def _seen(self, values: Array) -> Array:
        return values[::-1]

    def _rows(self, rows: slice) -> slice:
        start, stop, _ = rows.indices(self.size[0])
        return slice(self.size[0] - stop, self.size[0] - start)


class ColourPlane(View):
    """Red, green or blue, of colour frames or of three frames that make one picture."""

    def __init__(self, inner: Source, index: int) -> None:
        super().__init__(inner, index)
        self._index = index
        self.count = inner.count if inner.colour else 1
        self.colour = self.rgb_planes = self.may_be_rgb = False

    def _seen(self, values: Array) -> Array:
        return values[..., self._index] if self._inner.colour else values

    def _frame(self, frame: int) -> int:
        return frame if self._inner.colour else self._index

    def frames(self) -> Iterator[Array]:
        if self._inner.colour:
            return super().frames()
        return islice(self._inner.frames(), self._index, self._index + 1)


class Cropped(View):
    """The first rows and columns. The rest is not loaded, where the format allows that."""

    def __init__(self, inner: Source, size: tuple[int, int]) -> None:
        super().__init__(inner, size)
        self.size = min(size[0], inner.size[0]), min(size[1], inner.size[1])
        self.seeks_rows = False

    def frames(self) -> Iterator[Array]:
        height, width = self.size
        if not self._inner.streams_rows:
            yield from (frame[:height, :width] for frame in self._inner.frames())
            return
        for frame in range(self.count):
            pieces = self._inner.bands(frame, self._inner.pieces(height), slice(0, width))
            yield np.concatenate([piece.copy() for piece in pieces])

    def bands(
        self, frame: int, windows: Iterable[slice], columns: slice = ALL
    ) -> Generator[Array, None, None]:
        return super().bands(frame, windows, slice(*columns.indices(self.size[1])))


def with_holes(sources: Iterable[Source], nodata: float | None) -> list[Source]:
    return [each if nodata is None else WithHoles(each, float(nodata)) for each in sources]
