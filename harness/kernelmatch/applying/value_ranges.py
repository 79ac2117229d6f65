"""Summarise an array's values, to tell when new data is unlike the data that has been checked."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from kernelmatch.core.arrays import Array


class ValueRange(NamedTuple):
    """Bounds on an array's values, and whether it holds a NaN."""

    low: float
    high: float
    has_nan: bool

    def covers(self, other: ValueRange) -> bool:
        covers_nan = self.has_nan or not other.has_nan
        return self.low <= other.low and other.high <= self.high and covers_nan

    def union(self, other: ValueRange) -> ValueRange:
        low, high = min(self.low, other.low), max(self.high, other.high)
        return ValueRange(low, high, self.has_nan or other.has_nan)


def range_of(array: Array) -> ValueRange:
    """Return exact bounds for integers, since overflow is sudden, and powers of two for floats."""
    if array.dtype.kind == "c":
        return range_of(array.real).union(range_of(array.imag))
    if array.dtype.kind != "f":
        return ValueRange(int(array.min()), int(array.max()), has_nan=False)
    low, high = float(array.min()), float(array.max())
    has_nan = math.isnan(low)
    if has_nan:
        low = float(np.fmin.reduce(array, axis=None, initial=math.inf))
        high = float(np.fmax.reduce(array, axis=None, initial=-math.inf))
    return ValueRange(-_upper_bound(-low), _upper_bound(high), has_nan)


def _upper_bound(value: float) -> float:
    """Return the next power of two above a positive value.

    A negative value gives a bound just below zero. Random data keeps coming closer to zero, and
    each new power of two would cost another check.
    """
    if value < 0:
        return -math.ulp(0)
    if not 0 < value < math.inf:
        return value
    # Doubling overflows to infinity, where ldexp(1, exponent) would raise.
    return 2 * math.ldexp(0.5, math.frexp(value)[1])
