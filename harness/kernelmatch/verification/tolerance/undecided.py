"""Finds the elements that rounding alone decides, as in a chaotic loop or a singular system."""

import numpy as np

from kernelmatch.core.arrays import Array
from kernelmatch.verification.compare import at_least_float64, distance
from kernelmatch.verification.tolerance.reruns import MAX_PLAUSIBLE_ERROR, Reruns

_PAIRS_SEARCHED = 3
_MIN_GAIN = 64
"""A nudge of half-precision inputs is itself above a plausible error."""


@np.errstate(all="ignore")
def find_undecided(wanted: Array, reruns: Reruns, typical_magnitude: float) -> Array:
    """Return the indices of the floats for which the reruns give at least three unlike values.

    An element on a threshold, or one that tests for an exact value, has only two.
    """
    sizes = np.nan_to_num(np.abs(at_least_float64(wanted)), posinf=0)
    far = max(MAX_PLAUSIBLE_ERROR, _MIN_GAIN * reruns.nudge) * (sizes + typical_magnitude)
    has_moved = np.zeros(wanted.size, bool)
    for pair in reruns.nudged[-_PAIRS_SEARCHED:]:
        for result in pair:
            has_moved |= ~(np.abs(result - wanted) <= far)
    moved = np.flatnonzero(has_moved)
    if not moved.size:
        return moved
    seen = np.stack([wanted[moved], *(result[moved] for pair in reruns.nudged for result in pair)])
    # Where rounding decides whether it is finite, as in the root of a cancelled difference, its
    # finite values may all be tiny.
    is_finite = np.isfinite(seen)
    largest = np.where(is_finite, np.abs(seen), 0).max(axis=0)
    far = np.where(is_finite.all(axis=0), far[moved], np.minimum(far[moved], largest / 16))
    from_wanted = distance(*np.broadcast_arrays(seen, seen[0]))
    furthest = seen[from_wanted.argmax(axis=0), np.arange(moved.size)]
    from_both = np.minimum(from_wanted, distance(*np.broadcast_arrays(seen, furthest)))
    return np.asarray(moved[from_both.max(axis=0) > far])
