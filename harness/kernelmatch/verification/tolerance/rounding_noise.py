"""Estimates the rounding error that a reference makes in its own intermediate values.

How far a nudge moves the result does not show it. In `1 - cos(x)` for a small `x`, the cosine does
not move at all, and yet its last bit decides most digits of the result.
"""

from collections.abc import Sequence

import numpy as np

from kernelmatch.core.arrays import Array
from kernelmatch.verification.compare import absolute_error, at_least_float64
from kernelmatch.verification.tolerance.reruns import UpAndDown

_MAX_EXPONENT = 1100
"""This is beyond the binary exponent of any float64, large or small."""
MAGNITUDE_BINS = 2 * _MAX_EXPONENT

_MIN_MOVE_PER_REMAINDER = 16
_SAME_JUMP_SHARE = 0.25
_BIN_QUANTILE = 0.99
_CANCELLATION_FACTOR = 256
_MIN_BIN_ELEMENTS = 8
_MAX_NEIGHBOUR_BINS = 16


def nudge_noise(wanted: Array, nudged: Sequence[UpAndDown]) -> Array:
    """Return each element's rounding error, as what is left when opposite nudges are averaged.

    A threshold leaves a remainder too, but its element takes only two values. So the noise is
    limited to how far some third value lies from those two.
    """
    noise = np.zeros(wanted.size)
    for up, down in nudged:
        remainder, _ = _remainder_and_move(wanted, up, down)
        noise = np.maximum(noise, remainder)
    results = [result for pair in nudged for result in pair]
    moves = [absolute_error(result, wanted) for result in results]
    furthest_value, longest_move = wanted, np.zeros(wanted.size)
    for result, move in zip(results, moves, strict=True):
        furthest_value = np.where(move > longest_move, result, furthest_value)
        longest_move = np.fmax(longest_move, move)
    third_value_distance = np.zeros(wanted.size)
    for result, move in zip(results, moves, strict=True):
        distance = np.minimum(move, absolute_error(result, furthest_value))
        third_value_distance = np.fmax(third_value_distance, distance)
    return np.asarray(np.nan_to_num(np.minimum(noise, third_value_distance), posinf=0))


def step_noise(wanted: Array, stepped: Sequence[UpAndDown]) -> Array:
    """Return each element's rounding error, as what is left when opposite steps are averaged.

    A threshold or a kink leaves about as much as it moves, and so does not count.
    """
    noise = np.zeros(wanted.size)
    for up, down in stepped:
        remainder, move = _remainder_and_move(wanted, up, down)
        is_straight = _MIN_MOVE_PER_REMAINDER * remainder < move
        noise = np.maximum(noise, np.where(is_straight, remainder, 0))
    return noise


def rounding_error(wanted: Array, precise: Array, nudged: Sequence[UpAndDown]) -> Array:
    """Return the error against a more precise run, except where a nudge makes the same jump."""
    error = np.nan_to_num(absolute_error(precise, wanted), posinf=0)
    for pair in nudged:
        for result in pair:
            error[absolute_error(result, precise) < _SAME_JUMP_SHARE * error] = 0
    return error


def _remainder_and_move(wanted: Array, up: Array, down: Array) -> tuple[Array, Array]:
    """Return how far the mean of the two lies from `wanted`, and how far the nearer one does."""
    rise = at_least_float64(up) - at_least_float64(wanted)
    fall = at_least_float64(down) - at_least_float64(wanted)
    return np.abs(rise + fall) / 2, np.minimum(np.abs(rise), np.abs(fall))


@np.errstate(all="ignore")
def magnitude_bins(values: Array) -> Array:
    """Return each number's bin, of which there is one for each power of two. Bin 0 holds zero."""
    _, exponents = np.frexp(np.abs(at_least_float64(values)))
    bins = _MAX_EXPONENT + exponents.clip(2 - _MAX_EXPONENT, _MAX_EXPONENT - 1)
    return np.asarray(np.where(values == 0, 0, bins))


def noise_of_each_bin(
    noise: Array, members: Sequence[Array], bins: Array, usual_relative_error: float
) -> Array:
    """Return a high quantile of the noise in each bin, since one element's may be low by chance.

    `bins` are in rising order, and `members` holds the indices of the elements in each. Where
    results cancel, the smallest are too few or too coarse to show noise, and get the next bin's.
    """
    levels = np.array([np.quantile(noise[indices], _BIN_QUANTILE) for indices in members])
    magnitudes = np.ldexp(0.5, bins - _MAX_EXPONENT)
    for index in reversed(range(len(members) - 1)):
        above = index + 1
        is_unknown = not levels[index] or members[index].size < _MIN_BIN_ELEMENTS
        is_near = bins[index] == 0 or bins[above] - bins[index] <= _MAX_NEIGHBOUR_BINS
        cancels = levels[above] > _CANCELLATION_FACTOR * usual_relative_error * magnitudes[above]
        if is_unknown and is_near and cancels:
            levels[index] = max(levels[index], levels[above])
    return levels
