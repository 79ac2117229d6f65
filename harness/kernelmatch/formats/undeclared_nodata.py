"""Warns about values that seem to mark holes in a raster that does not declare them."""

import numpy as np

from kernelmatch.core.arrays import Array
from kernelmatch.formats.source import Source
from kernelmatch.formats.views import ValueView

_LOW_MARKERS = (-999, -9999, -32767, -32768, -99999, -999999, -(2**31), 1 - 2**31)
# These are suspect only as heights. In a picture they are saturated pixels.
_HIGH_MARKERS = (9999, 32767, 65535, 99999, 2**31 - 1, 2**32 - 1)
_MAX_PLAUSIBLE_MAGNITUDE = 1e19
# A sea floor that really reaches -999 has other depths within this distance of it.
_NEIGHBOUR_DISTANCE = 50


class NodataWarningView(ValueView):
    """Passes values through unchanged, and adds a note if an extreme one looks like a marker."""

    def __init__(self, inner: Source, are_heights: bool) -> None:
        super().__init__(inner, are_heights)
        markers = _LOW_MARKERS + _HIGH_MARKERS if are_heights else _LOW_MARKERS
        self._markers_by_scaled_value = {
            marker * scale + offset: marker
            for marker in markers
            for scale, offset in inner.scalings
        }

    def _transform(self, values: Array) -> Array:
        if values.dtype.kind not in "iuf" or values.itemsize == 1:
            return values
        for extreme in (np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)):
            value = float(extreme)
            is_marker = value in self._markers_by_scaled_value
            is_implausible = _MAX_PLAUSIBLE_MAGNITUDE < abs(value) < np.inf
            if (is_marker or is_implausible) and not _has_neighbours(value, values):
                stored = str(self._markers_by_scaled_value.get(value, extreme))
                self.add_note(
                    f"it holds {stored}, which probably marks voids but is taken as data; "
                    f"if so, add --nodata {stored}"
                )
        return values


def _has_neighbours(value: float, values: Array) -> bool:
    is_near = (values > value - _NEIGHBOUR_DISTANCE) & (values < value + _NEIGHBOUR_DISTANCE)
    return bool((is_near & (values != value)).any())
