"""Compares every element of a result with the reference's, within a tolerance."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelmatch.core.arrays import Array, byte_view
from kernelmatch.core.parallel import map_slices

_CHUNK_ELEMENTS = 1 << 18
_CHUNK_BYTES = 2 << 20
_MIN_LINE_LENGTH = 8
"""A shorter axis holds channels or coordinates, which jump together."""


@dataclass(frozen=True)
class Alternatives:
    """Other right values for the few elements that sit on a threshold or a tie."""

    indices: Array
    """The flat indices of those elements, in rising order."""
    values: Array
    """Has one column of right values for each index."""
    slack: Array
    """How far each element may lie from one of its values, beyond its usual bound."""


@dataclass(frozen=True)
class Outliers:
    """An allowance for a few elements that may jump, where it is not known which ones they are."""

    max_count: int
    low: float
    high: float
    """An element must stay within `low` and `high`, or its magnitude must if it is complex."""
    may_overflow: bool
    """Whether it may be NaN or infinite instead, as some of the wanted elements are."""

    @classmethod
    def within_range_of(cls, wanted: Array, max_count: int) -> "Outliers":
        values = _as_real(wanted[np.isfinite(wanted)])
        low, high = values.min(initial=np.inf), values.max(initial=-np.inf)
        return cls(max_count, low, high, may_overflow=values.size < wanted.size)

    def covers(self, got: Array, wrong: Array) -> bool:
        """Return whether the elements at these rising flat indices are few, in range and apart.

        They may not make up most of any row, column or tail, as those that a kernel skips do.
        """
        values = _as_real(got.reshape(-1)[wrong])
        is_in_range = (values >= self.low) & (values <= self.high)
        is_likely = np.where(np.isfinite(values), is_in_range, self.may_overflow)
        if wrong.size > self.max_count or not is_likely.all():
            return False
        ranks = np.arange(1, wrong.size + 1)
        if np.any(2 * ranks > wrong + 1) or np.any(2 * ranks[::-1] > got.size - wrong):
            return False
        for axis, position in enumerate(np.unravel_index(wrong, got.shape)):
            line_starts = wrong - position * math.prod(got.shape[axis + 1 :])
            most_in_a_line = np.unique(line_starts, return_counts=True)[1].max()
            if got.shape[axis] >= _MIN_LINE_LENGTH and 2 * most_in_a_line > got.shape[axis]:
                return False
        return True


def _as_real(values: Array) -> Array:
    return np.abs(values) if values.dtype.kind == "c" else values.astype(float)


@dataclass(frozen=True)
class Expectation:
    """One result of the reference, and how far a kernel's result may differ from it."""

    wanted: Array
    atol: float | Array = 0.0
    """A number, or an array of the same shape as `wanted`."""
    rtol: float = 0.0
    ulps: float = 0.0
    wanted_if_flushed: Array | None = None
    """The result when subnormal numbers count as zero, which is also right on a probe."""
    nodata: float | None = None
    """This value must be in exactly the same places, however near the valid values are to it."""
    alternatives: Alternatives | None = None
    is_measured: bool = False
    """Whether the tolerance was measured, and not stated by the user."""
    is_estimated: bool = False
    """Whether it was measured on smaller or shorter calls, and scaled."""
    outliers: Outliers | None = None
    unchecked_share: float = 0.0
    """The share of the elements in which rounding is amplified until any likely value passes."""
    undecided: Array | None = None
    """The flat indices of the elements that rounding alone decides. They get no allowance."""


@dataclass(frozen=True)
class Mismatch:
    """The wrong elements of one result, with the values of the worst."""

    mask: Array
    """True at each wrong element."""
    worst_index: tuple[int, ...]
    got: Any
    wanted: Any
    bound: float
    non_finite_count: int
    """How many of the wrong elements are NaN or infinite, or should be."""
    result_index: int = 0

    @property
    def count(self) -> int:
        return int(np.count_nonzero(self.mask))

    def __str__(self) -> str:
        values = f"got {self.got!s}, wanted {self.wanted!s}, bound {self.bound:.3g}"
        if not self.worst_index:
            return values
        worst = list(self.worst_index)
        return f"{self.count} of {self.mask.size} elements; worst at {worst}: {values}"


def identical(first: Array, second: Array) -> bool:
    """Return whether two contiguous arrays are equal bit for bit."""
    first_bytes, second_bytes = byte_view(first), byte_view(second)

    def is_equal(chunk: slice) -> bool:
        return np.array_equal(_as_words(first_bytes[chunk]), _as_words(second_bytes[chunk]))

    return all(map_slices(is_equal, first_bytes.size, _CHUNK_BYTES))


def _as_words(values: Array) -> Array:
    """Comparing bytes one by one writes as much as it reads."""
    return values if values.size % 8 else values.view(np.uint64)


def differing_bits(first: Array, second: Array) -> Array:
    """Return a mask of the elements that differ in any bit."""
    unequal = (byte_view(first) != byte_view(second)).reshape(*first.shape, first.itemsize)
    return np.asarray(unequal.any(axis=-1))


def find_mismatch(got: Array, expectation: Expectation) -> Mismatch | None:
    """Return the wrong elements, or None if there are none."""
    wrong = outlying_indices(got, expectation)
    if not wrong.size or (expectation.outliers and expectation.outliers.covers(got, wrong)):
        return None
    return mismatch_at(got, expectation, wrong)


def outlying_indices(got: Array, expectation: Expectation) -> Array:
    """Return the flat indices of the elements that are near neither `wanted` nor an alternative."""
    flat = got.reshape(-1)
    wrong = np.concatenate(
        map_slices(lambda at: _wrong_indices(flat, expectation, at), flat.size, _CHUNK_ELEMENTS)
    )
    if wrong.size and expectation.alternatives:
        wrong = np.setdiff1d(wrong, excused_indices(got, expectation), assume_unique=True)
    return wrong


def would_pass(got: Array, expectation: Expectation) -> bool:
    """Return whether `find_mismatch` would find nothing. It stops at the first wrong chunk."""
    if expectation.outliers:
        return find_mismatch(got, expectation) is None
    flat, excused = got.reshape(-1), excused_indices(got, expectation)
    for start in range(0, flat.size, _CHUNK_ELEMENTS):
        wrong = _wrong_indices(flat, expectation, slice(start, start + _CHUNK_ELEMENTS))
        if not np.isin(wrong, excused).all():
            return False
    return True


def excused_indices(got: Array, expectation: Expectation) -> Array:
    """Return the flat indices of the elements that pass only by taking an alternative value."""
    if (alternatives := expectation.alternatives) is None:
        return np.empty(0, np.intp)
    indices = alternatives.indices
    values, wanted = got.reshape(-1)[indices], expectation.wanted.reshape(-1)[indices]
    with np.errstate(all="ignore"):
        is_near_wanted = agrees(values, wanted, _bound(expectation, wanted, indices))
        is_near_alternative = [
            agrees(values, row, _bound(expectation, row, indices) + alternatives.slack)
            for row in alternatives.values
        ]
    return np.asarray(indices[np.any(is_near_alternative, axis=0) & ~is_near_wanted])


def mismatch_at(got: Array, expectation: Expectation, wrong: Array) -> Mismatch:
    """Return the mismatch that is made up of the elements at the flat indices `wrong`."""
    values, wanted = got.reshape(-1)[wrong], expectation.wanted.reshape(-1)[wrong]
    with np.errstate(all="ignore"):
        error, bound = absolute_error(values, wanted), _bound(expectation, wanted, wrong)
        is_finite = np.isfinite(values) & np.isfinite(wanted)
        worst = int(np.argmax(np.where(is_finite, error - bound, np.inf)))
    mask = np.zeros(got.size, bool)
    mask[wrong] = True
    return Mismatch(
        mask=mask.reshape(got.shape),
        worst_index=tuple(int(i) for i in np.unravel_index(wrong[worst], got.shape)),
        got=values[worst],
        wanted=wanted[worst],
        bound=float(bound[worst]),
        non_finite_count=int(np.count_nonzero(~is_finite)),
    )


def _wrong_indices(got: Array, expectation: Expectation, chunk: slice) -> Array:
    with np.errstate(all="ignore"):
        suspects = chunk.start + np.flatnonzero(_may_be_wrong(got[chunk], expectation, chunk))
        for answer in (expectation.wanted, expectation.wanted_if_flushed):
            if answer is not None and suspects.size:
                wanted = answer.reshape(-1)[suspects]
                bound = _bound(expectation, wanted, suspects)
                suspects = suspects[~agrees(got[suspects], wanted, bound, expectation.nodata)]
    return np.asarray(suspects)


def _may_be_wrong(got: Array, expectation: Expectation, chunk: slice) -> Array:
    """Return a cheap mask that includes every element that the exact test would reject."""
    wanted = expectation.wanted.reshape(-1)[chunk]
    if wanted.dtype.kind != "f" or wanted.itemsize < 4 or expectation.nodata is not None:
        return np.asarray(got != wanted)
    # A unit in the last place is at least half of eps times the value.
    relative = expectation.rtol + expectation.ulps * float(np.finfo(wanted.dtype).eps) / 2
    bound = 0.999 * (np.abs(wanted) * relative + _atol(expectation, chunk))
    return ~np.asarray(np.abs(got - wanted) - bound <= 0)


def agrees(got: Array, wanted: Array, bound: Array, nodata: float | None = None) -> Array:
    """Return a mask of the elements within `bound`. NaN, infinity and nodata must match exactly."""
    is_close = (absolute_error(got, wanted) <= bound) & np.isfinite(got) & np.isfinite(wanted)
    if nodata is not None:
        is_close &= (got == nodata) == (wanted == nodata)
    return np.asarray(is_close | (got == wanted) | (np.isnan(got) & np.isnan(wanted)))


def absolute_error(got: Array, wanted: Array) -> Array:
    if got.dtype.kind in "iu":
        # Subtract before converting, because float64 cannot tell large 64-bit integers apart.
        difference = np.maximum(got, wanted) - np.minimum(got, wanted)
        return np.asarray(difference.view(f"u{got.itemsize}"), np.float64)
    return np.asarray(np.abs(at_least_float64(got) - at_least_float64(wanted)))


def distance(first: Array, second: Array) -> Array:
    """Return the absolute difference, which is 0 between two NaNs and infinite from only one."""
    with np.errstate(all="ignore"):
        is_same = (first == second) | ((first != first) & (second != second))
        error = np.nan_to_num(absolute_error(first, second), nan=np.inf, posinf=np.inf)
        return np.where(is_same, 0, error)


def total_bound(expectation: Expectation) -> Array:
    """Return how far each element may lie from `wanted`, with flushing and alternatives too."""
    wanted = expectation.wanted.reshape(-1)
    with np.errstate(all="ignore"):
        bound = _bound(expectation, wanted, slice(None))
        if expectation.wanted_if_flushed is not None:
            bound += distance(expectation.wanted_if_flushed.reshape(-1), wanted)
        if alternatives := expectation.alternatives:
            indices = alternatives.indices
            distances = distance(*np.broadcast_arrays(alternatives.values, wanted[indices]))
            bound[indices] += distances.max(axis=0) + alternatives.slack
        dtype = np.float32 if wanted.dtype == np.float32 else float
        return bound.astype(dtype, copy=False).reshape(expectation.wanted.shape)


def _bound(expectation: Expectation, wanted: Array, where: Array | slice) -> Array:
    """Return atol + rtol + ULPs for `wanted`, which holds the elements at the indices `where`."""
    bound = _atol(expectation, where) + expectation.rtol * np.abs(at_least_float64(wanted))
    if wanted.dtype.kind in "fc":
        bound = bound + expectation.ulps * at_least_float64(np.spacing(np.abs(wanted)))
    return np.asarray(np.where(np.isfinite(wanted), bound, 0.0))


def _atol(expectation: Expectation, where: Array | slice) -> float | Array:
    atol = expectation.atol
    return atol.reshape(-1)[where] if isinstance(atol, np.ndarray) else atol


def at_least_float64(values: Array) -> Array:
    return values.astype(np.result_type(values.dtype, np.float64), copy=False)
