"""Noticing values that mark holes in a raster that does not declare them."""

import numpy as np

from kernelmatch.core.arrays import Array
from kernelmatch.formats.source import Source
from kernelmatch.formats.views import ValueView

LOW_MARKS = (-999, -9999, -32767, -32768, -99999, -999999, -(2**31), 1 - 2**31)
HIGH_MARKS = (9999, 32767, 65535, 99999, 2**31 - 1, 2**32 - 1)
"""Suspect only as heights. In a picture they are saturated pixels."""
ABSURD = 1e19
NEAR = 50
"""A sea floor that really reaches -999 has other depths within this of it."""


class NodataWarningView(ValueView):
    def __init__(self, inner: Source, are_heights: bool) -> None:
        super().__init__(inner, are_heights)
        marks = LOW_MARKS + HIGH_MARKS * are_heights
        self._marks = {n * scale + offset: n for n in marks for scale, offset in inner.scalings}

    def _transform(self, values: Array) -> Array:
        if values.dtype.kind not in "iuf" or values.itemsize == 1:
            return values
        for extreme in (np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)):
            mark = float(extreme)
            if (mark in self._marks or ABSURD < abs(mark) < np.inf) and _is_apart(mark, values):
                stored = str(self._marks.get(mark, extreme))
                self.add_note(
                    f"it holds {stored}, which probably marks voids but is taken as data; "
                    f"if so, add --nodata {stored}"
                )
        return values


def _is_apart(mark: float, values: Array) -> bool:
    return not ((values > mark - NEAR) & (values < mark + NEAR) & (values != mark)).any()
