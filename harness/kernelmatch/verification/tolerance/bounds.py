"""Turns the reruns of a reference into an error bound for each element that moves smoothly."""

import math
from collections.abc import Sequence

import numpy as np

from kernelmatch.core.arrays import Array
from kernelmatch.core.parallel import map_slices
from kernelmatch.verification.compare import absolute_error, at_least_float64
from kernelmatch.verification.tolerance.reruns import (
    LONG_SUM_TERMS,
    MAX_PLAUSIBLE_ERROR,
    NUDGE_EPSILONS,
    Reruns,
    UpAndDown,
)
from kernelmatch.verification.tolerance.rounding_noise import (
    MAGNITUDE_BINS,
    magnitude_bins,
    noise_of_each_bin,
    nudge_noise,
    rounding_error,
    step_noise,
)

CHUNK_ELEMENTS = 1 << 16
_SAMPLE_ELEMENTS = 1 << 18
_MIN_MARGIN = 1.5
_MAX_MARGIN = 32
_OWN_ERROR_FACTOR = 8
"""A kernel may err by this many times the reference's own rounding error."""


class SmoothBounds:
    """The bounds for the elements of one flat result."""

    def __init__(self, wanted: Array, reruns: Reruns) -> None:
        self._is_float = wanted.dtype.kind in "fc"
        # A kernel may add its terms in any order, and its error grows as the root of their number.
        self._margin = min(max(math.sqrt(reruns.terms) / 2, _MIN_MARGIN), _MAX_MARGIN)
        self._min_relative_bound = self._margin * reruns.nudge / 4
        self.typical_magnitude = 0.0
        self._bin_bounds = np.zeros(MAGNITUDE_BINS)
        if self._is_float and (sample := _sample_indices(wanted)).size:
            values = wanted[sample]
            self.typical_magnitude = float(np.sum(np.abs(at_least_float64(values)) / sample.size))
            self._bin_bounds = self._bound_of_each_bin(values, reruns.at(sample))
        self.count_drift = 0.0
        """How far large integer counts may differ. It is 0 for any other result."""
        if not self._is_float and reruns.terms >= LONG_SUM_TERMS:
            self.count_drift = _count_drift(wanted, reruns.nudged)

    def by_magnitude(self, values: Array) -> Array:
        """Return the bound that any element of this size gets, however little it moves.

        Even a result that does not move at all, such as a ratio of 1, is rounded on the way.
        """
        magnitudes = np.nan_to_num(np.abs(at_least_float64(values)), posinf=0)
        if not self._is_float:
            return np.where(magnitudes >= 100 * self.count_drift, self.count_drift, 0)
        bin_bounds = self._bin_bounds[magnitude_bins(values)]
        return np.asarray(np.maximum(bin_bounds, self._min_relative_bound * magnitudes))

    def by_element(self, values: Array, reruns: Reruns) -> Array:
        """Return the bounds of some of the result's elements, given the reruns of those."""
        bound = self.by_magnitude(values)
        if not self._is_float:
            return bound
        # Each result is compared several times, and would be widened for each of them.
        values, reruns = at_least_float64(values), reruns.map(at_least_float64)
        movement = self._margin * _smooth_movement(values, reruns.nudged)
        return np.asarray(np.max([bound, movement, self._noise_bound(values, reruns)], axis=0))

    def _noise_bound(self, values: Array, reruns: Reruns) -> Array:
        """Return the bound that the reference's own rounding errors call for."""
        noise_factor = max(self._margin, _OWN_ERROR_FACTOR)
        max_error = MAX_PLAUSIBLE_ERROR * self.typical_magnitude
        bound = np.zeros(values.size)
        for factor, error in (
            (noise_factor, nudge_noise(values, reruns.nudged)),
            (noise_factor, step_noise(values, reruns.stepped)),
            (_OWN_ERROR_FACTOR, rounding_error(values, reruns.precise, reruns.nudged)),
        ):
            bound = np.maximum(bound, np.where(error <= max_error, factor * error, 0))
        return bound

    @np.errstate(all="ignore")
    def _bound_of_each_bin(self, values: Array, reruns: Reruns) -> Array:
        """Pool elements of similar magnitude, since one element may move little by chance."""
        own_error = np.nan_to_num(absolute_error(reruns.precise, values), posinf=0)
        nudged_results = (result for pair in reruns.nudged for result in pair)
        if not own_error.any() and all(np.array_equal(result, values) for result in nudged_results):
            # Nothing could be nudged, as with no input. A typical result's rounding has to serve.
            # A cast to float32 also undoes a nudge, and hides any cancellation in float64 after it.
            is_double = values.real.dtype == np.float64
            margin = _MAX_MARGIN if is_double else self._margin
            return np.full(MAGNITUDE_BINS, margin * reruns.nudge / 4 * np.median(np.abs(values)))
        all_bins = magnitude_bins(values)
        order = np.argsort(all_bins, kind="stable")
        bins, starts = np.unique(all_bins[order], return_index=True)
        members = np.split(order, starts[1:])
        movement = self._margin * _smooth_movement(values, reruns.nudged)
        error = max(self._margin, _OWN_ERROR_FACTOR) * own_error
        medians = [max(np.median(movement[at]), np.median(error[at])) for at in members]
        usual_error = _OWN_ERROR_FACTOR * reruns.nudge / NUDGE_EPSILONS
        noise = noise_of_each_bin(self._noise_bound(values, reruns), members, bins, usual_error)
        bounds = np.maximum(medians, noise)
        if bins[0] == 0 and len(bins) > 1:  # Exact zeros say nothing about small values.
            return np.array([bounds[0], *np.interp(range(1, MAGNITUDE_BINS), bins[1:], bounds[1:])])
        return np.asarray(np.interp(range(MAGNITUDE_BINS), bins, bounds))


def moves_both_ways(up: Array, down: Array, wanted: Array) -> Array:
    """Return a mask of the elements where `up` and `down` lie on opposite sides of `wanted`."""
    middle = at_least_float64(wanted)
    rise, fall = at_least_float64(up) - middle, at_least_float64(down) - middle
    return np.asarray((np.sign(rise) * np.conj(np.sign(fall))).real < 0)


def _smooth_movement(wanted: Array, nudged: Sequence[UpAndDown]) -> Array:
    """Return how far each element has moved in both directions. A jump one way does not count."""
    movement = np.zeros(wanted.size)
    for up, down in nudged:
        shorter = np.minimum(absolute_error(up, wanted), absolute_error(down, wanted))
        is_smooth = moves_both_ways(up, down, wanted) & np.isfinite(shorter)
        movement = np.maximum(movement, np.where(is_smooth, shorter, 0))
    return movement


def _count_drift(wanted: Array, nudged: Sequence[UpAndDown]) -> float:
    """Return the largest movement of under 1%, if over a tenth of the elements have one.

    Large counts, as in a histogram, gain and lose so many borderline items that none is sure.
    """
    errors = (absolute_error(result, wanted) for pair in nudged for result in pair)
    movement = np.max([np.zeros(wanted.size), *errors], axis=0)
    is_slight = (movement > 0) & (movement <= np.abs(at_least_float64(wanted)) / 100)
    return float(movement[is_slight].max()) if is_slight.mean() > 0.1 else 0.0


def _sample_indices(wanted: Array) -> Array:
    """Return the indices of some finite elements, among which is every magnitude that occurs."""
    odd_stride = max(1, wanted.size // _SAMPLE_ELEMENTS) | 1
    indices = np.arange(0, wanted.size, odd_stride)
    if indices.size < wanted.size:
        is_bin_empty = np.bincount(magnitude_bins(wanted[indices]), minlength=MAGNITUDE_BINS) == 0

        def in_empty_bins(chunk: slice) -> Array:
            is_missed = is_bin_empty[magnitude_bins(wanted[chunk])]
            return np.asarray(chunk.start + np.flatnonzero(is_missed))

        indices = np.concatenate([indices, *map_slices(in_empty_bins, wanted.size, CHUNK_ELEMENTS)])
    return np.asarray(indices[np.isfinite(wanted[indices])])
