"""Comparing every element of a result with the reference."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelmatch.core.arrays import Array, byte_view
from kernelmatch.core.parallel import map_slices

_PIECE = 1 << 18


@dataclass(frozen=True)
class Alternatives:
    """Other right values, for the few elements that sit on a threshold or a tie."""

    indices: Array
    """Flat indices, in order."""
    values: Array
    """A column for each place."""
    slack: Array
    """How far from one of its values each may lie, beyond its usual bound."""


@dataclass(frozen=True)
class Expectation:
    wanted: Array
    atol: float | Array = 0.0
    """A number, or an array of the same shape as `wanted`."""
    rtol: float = 0.0
    ulps: float = 0.0
    wanted_if_flushed: Array | None = None
    """On a probe, the result when subnormal inputs and results count as zero is also right."""
    nodata: float | None = None
    """Must sit in exactly the same places, however near the valid values are."""
    alternatives: Alternatives | None = None
    is_measured: bool = False


@dataclass(frozen=True)
class Mismatch:
    mask: Array
    """True at each wrong element."""
    index: tuple[int, ...]
    """Of the worst one."""
    got: Any
    wanted: Any
    bound: float
    misplaced: int
    """How many involve NaN or infinity."""
    result: int = 0
    """Its place among the operation's results."""

    @property
    def count(self) -> int:
        return int(np.count_nonzero(self.mask))

    def __str__(self) -> str:
        place = f"{self.count} of {self.mask.size} elements; worst at {list(self.index)}: "
        return (
            f"{place if self.index else ''}"
            f"got {self.got!s}, wanted {self.wanted!s}, bound {self.bound:.3g}"
        )


def identical(first: Array, second: Array) -> bool:
    """Bit for bit."""
    a, b = byte_view(first), byte_view(second)
    return all(map_slices(lambda piece: np.array_equal(a[piece], b[piece]), a.size, 8 * _PIECE))


def differing_bits(first: Array, second: Array) -> Array:
    """Which elements differ in any bit."""
    unequal = (byte_view(first) != byte_view(second)).reshape(*first.shape, first.itemsize)
    return np.asarray(unequal.any(axis=-1))


def find_mismatch(got: Array, expectation: Expectation) -> Mismatch | None:
    flat = got.reshape(-1)
    pieces = map_slices(lambda piece: _wrong_in(flat, expectation, piece), flat.size, _PIECE)
    wrong = np.concatenate(pieces)
    if wrong.size and expectation.alternatives:
        wrong = np.setdiff1d(wrong, excused_indices(got, expectation), assume_unique=True)
    return describe_elements(got, expectation, wrong) if wrong.size else None


def excused_indices(got: Array, expectation: Expectation) -> Array:
    """The flat indices of the elements that pass only because they sit on a threshold."""
    if (others := expectation.alternatives) is None:
        return np.empty(0, np.intp)
    values, wanted = (each.reshape(-1)[others.indices] for each in (got, expectation.wanted))
    with np.errstate(all="ignore"):
        usual = agrees(values, wanted, _bound(expectation, wanted, others.indices), None)
        near = [
            agrees(values, row, _bound(expectation, row, others.indices) + others.slack, None)
            for row in others.values
        ]
    return np.asarray(others.indices[np.any(near, axis=0) & ~usual])


def would_pass(got: Array, expectation: Expectation) -> bool:
    """As `find_mismatch`, but quick to say no."""
    flat, others = got.reshape(-1), excused_indices(got, expectation)
    pieces = (slice(start, start + _PIECE) for start in range(0, flat.size, _PIECE))
    return all(np.isin(_wrong_in(flat, expectation, each), others).all() for each in pieces)


def describe_elements(got: Array, expectation: Expectation, wrong: Array) -> Mismatch:
    """`wrong` holds flat indices."""
    values, wanted = got.reshape(-1)[wrong], expectation.wanted.reshape(-1)[wrong]
    with np.errstate(all="ignore"):
        error, bound = absolute_error(values, wanted), _bound(expectation, wanted, wrong)
        finite = np.isfinite(values) & np.isfinite(wanted)
        worst = int(np.argmax(np.where(finite, error - bound, np.inf)))
    mask = np.zeros(got.size, bool)
    mask[wrong] = True
    return Mismatch(
        mask.reshape(got.shape),
        tuple(int(i) for i in np.unravel_index(wrong[worst], got.shape)),
        values[worst],
        wanted[worst],
        float(bound[worst]),
        int(np.count_nonzero(~finite)),
    )


def _wrong_in(got: Array, expectation: Expectation, piece: slice) -> Array:
    with np.errstate(all="ignore"):
        suspects = piece.start + np.flatnonzero(_suspect(got[piece], expectation, piece))
        for answer in (expectation.wanted, expectation.wanted_if_flushed):
            if answer is not None and suspects.size:
                wanted = answer.reshape(-1)[suspects]
                bound = _bound(expectation, wanted, suspects)
                suspects = suspects[~agrees(got[suspects], wanted, bound, expectation.nodata)]
    return np.asarray(suspects)


def _suspect(got: Array, expectation: Expectation, piece: slice) -> Array:
    """A cheap first pass, which never clears an element that the exact test would not."""
    wanted = expectation.wanted.reshape(-1)[piece]
    if wanted.dtype.kind != "f" or wanted.itemsize < 4 or expectation.nodata is not None:
        return np.asarray(got != wanted)
    # A unit in the last place is at least half of eps times the value.
    relative = expectation.rtol + expectation.ulps * float(np.finfo(wanted.dtype).eps) / 2
    bound = 0.999 * (np.abs(wanted) * relative + _atol(expectation, piece))
    return ~np.asarray(np.abs(got - wanted) - bound <= 0)


def agrees(got: Array, wanted: Array, bound: Array, nodata: float | None) -> Array:
    close = (absolute_error(got, wanted) <= bound) & np.isfinite(got) & np.isfinite(wanted)
    if nodata is not None:
        close &= (got == nodata) == (wanted == nodata)
    return np.asarray(close | (got == wanted) | (np.isnan(got) & np.isnan(wanted)))


def absolute_error(got: Array, wanted: Array) -> Array:
    if got.dtype.kind in "iu":
        # Subtract first: float64 cannot tell large 64-bit integers apart.
        difference = np.maximum(got, wanted) - np.minimum(got, wanted)
        return np.asarray(difference.view(f"u{got.itemsize}"), np.float64)
    return np.asarray(np.abs(at_least_float64(got) - at_least_float64(wanted)))


def distance(first: Array, second: Array) -> Array:
    """Infinite where they differ and one is not finite."""
    with np.errstate(all="ignore"):
        is_same = (first == second) | ((first != first) & (second != second))
        return np.where(
            is_same, 0, np.nan_to_num(absolute_error(first, second), nan=np.inf, posinf=np.inf)
        )


def total_bound(expectation: Expectation) -> Array:
    """For each element, how far from the wanted value a right one may lie, by any of its rules."""
    wanted = expectation.wanted.reshape(-1)
    with np.errstate(all="ignore"):
        bound = _bound(expectation, wanted, slice(None))
        if expectation.wanted_if_flushed is not None:
            bound += distance(expectation.wanted_if_flushed.reshape(-1), wanted)
        if others := expectation.alternatives:
            apart = distance(*np.broadcast_arrays(others.values, wanted[others.indices]))
            bound[others.indices] += apart.max(axis=0) + others.slack
        dtype = np.float32 if wanted.dtype == np.float32 else float
        return bound.astype(dtype, copy=False).reshape(expectation.wanted.shape)


def _bound(expectation: Expectation, wanted: Array, where: Array | slice) -> Array:
    bound = _atol(expectation, where) + expectation.rtol * np.abs(at_least_float64(wanted))
    if wanted.dtype.kind in "fc":
        bound = bound + expectation.ulps * at_least_float64(np.spacing(np.abs(wanted)))
    return np.asarray(np.where(np.isfinite(wanted), bound, 0.0))


def _atol(expectation: Expectation, where: Array | slice) -> float | Array:
    atol = expectation.atol
    return atol.reshape(-1)[where] if isinstance(atol, np.ndarray) else atol


def at_least_float64(values: Array) -> Array:
    return values.astype(np.result_type(values.dtype, np.float64))
