"""Estimates the rounding error that a reference makes in its own intermediate values.

Nudging the inputs does not show it. In `1 - cos(x)` for a small `x`, the cosine does not move at
all, and yet its last bit decides most digits of the result.
"""

from collections.abc import Sequence

import numpy as np

from kernelmatch.core.arrays import Array
from kernelmatch.verification.compare import absolute_error, at_least_float64

Pair = Sequence[Array]
"""The results for inputs that were moved up, and down by the same amounts."""

STEP = 2.0**-30
"""Moves float64 intermediates by many units in the last place, while its square is below one."""
EXPONENTS = 1100
"""More than a float64 has on either side of zero."""

_LEAST_STRAIGHTNESS = 16
_SAME_JUMP = 0.25
_QUANTILE = 0.99
_CANCELLING_EPSILONS = 256
_FEW_ELEMENTS = 8
_NEAR_EXPONENTS = 16


def nudge_noise(wanted: Array, nudged: Sequence[Pair]) -> Array:
    """For each element, the rounding error that is left when opposite nudges are averaged.

    A threshold leaves a remainder too, but its element takes only two values.
    """
    noise, furthest = np.zeros(wanted.size), wanted
    for up, down in nudged:
        noise = np.maximum(noise, _remainder_and_move(wanted, up, down)[0])
    results = [result for pair in nudged for result in pair]
    moves = [absolute_error(result, wanted) for result in results]
    longest, third_value = np.zeros(wanted.size), np.zeros(wanted.size)
    for result, move in zip(results, moves, strict=True):
        furthest, longest = np.where(move > longest, result, furthest), np.fmax(longest, move)
    for result, move in zip(results, moves, strict=True):
        third_value = np.fmax(third_value, np.minimum(move, absolute_error(result, furthest)))
    return np.asarray(np.nan_to_num(np.minimum(noise, third_value), posinf=0))


def step_noise(wanted: Array, stepped: Sequence[Pair]) -> Array:
    """As `nudge_noise`, for steps. A threshold or a kink leaves about as much as it moves."""
    noise = np.zeros(wanted.size)
    for up, down in stepped:
        remainder, move = _remainder_and_move(wanted, up, down)
        noise = np.maximum(noise, np.where(_LEAST_STRAIGHTNESS * remainder < move, remainder, 0))
    return noise


def rounding_error(wanted: Array, precise: Array, nudged: Sequence[Pair]) -> Array:
    """The error against a more precise run, unless a nudge makes the same jump at a threshold."""
    error = np.nan_to_num(absolute_error(precise, wanted), posinf=0)
    for pair in nudged:
        for result in pair:
            error[absolute_error(result, precise) < _SAME_JUMP * error] = 0
    return error


def _remainder_and_move(wanted: Array, up: Array, down: Array) -> tuple[Array, Array]:
    rise, fall = (at_least_float64(result) - at_least_float64(wanted) for result in (up, down))
    return np.abs(rise + fall) / 2, np.minimum(np.abs(rise), np.abs(fall))


@np.errstate(all="ignore")
def exponents_of(values: Array) -> Array:
    """Group numbers by magnitude, from 0 up to twice `EXPONENTS`. Zero has group 0 to itself."""
    exponents = np.frexp(np.abs(at_least_float64(values)))[1].clip(2 - EXPONENTS, EXPONENTS - 1)
    return np.asarray(np.where(values == 0, 0, EXPONENTS + exponents))


def pooled(noise: Array, groups: Sequence[Array], exponents: Array, epsilon: float) -> Array:
    """The noise of each group of elements, since that of one element may be small by chance.

    `groups` holds their indices, and `exponents` their magnitudes in rising order. Where results
    cancel, the smallest are too few or too coarse to show noise, and get that of the next group.
    """
    levels = np.array([np.quantile(noise[group], _QUANTILE) for group in groups])
    sizes = np.ldexp(0.5, exponents - EXPONENTS)
    for place in reversed(range(len(groups) - 1)):
        above = place + 1
        is_unknown = not levels[place] or groups[place].size < _FEW_ELEMENTS
        is_near = not exponents[place] or exponents[above] - exponents[place] <= _NEAR_EXPONENTS
        if is_unknown and is_near and levels[above] > _CANCELLING_EPSILONS * epsilon * sizes[above]:
            levels[place] = max(levels[place], levels[above])
    return levels
