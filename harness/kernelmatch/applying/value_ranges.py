"""The range of an array's values, to tell when a check on earlier data says too little."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from kernelmatch.core.arrays import Array


class ValueRange(NamedTuple):
    low: float
    high: float
    has_nan: bool

    def covers(self, other: ValueRange) -> bool:
        return self.low <= other.low and other.high <= self.high and self.has_nan >= other.has_nan

    def joined(self, other: ValueRange) -> ValueRange:
        low, high = min(self.low, other.low), max(self.high, other.high)
        return ValueRange(low, high, self.has_nan or other.has_nan)


def range_of(array: Array) -> ValueRange:
    """Exact for integers, which overflow at one value. Floats are rounded out to powers of two."""
    if array.dtype.kind == "c":
        return range_of(array.real).joined(range_of(array.imag))
    if array.dtype.kind != "f":
        return ValueRange(int(array.min()), int(array.max()), False)
    low, high = float(array.min()), float(array.max())
    if has_nan := math.isnan(low):
        low = float(np.fmin.reduce(array, axis=None, initial=math.inf))
        high = float(np.fmax.reduce(array, axis=None, initial=-math.inf))
    return ValueRange(-_rounded_up(-low), _rounded_up(high), has_nan)


def _rounded_up(value: float) -> float:
    """Of the values below zero only the sign is kept, since random data keeps coming closer."""
    if value < 0:
        return -math.ulp(0)
    return 2 * math.ldexp(0.5, math.frexp(value)[1]) if 0 < value < math.inf else value
