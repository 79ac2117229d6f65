"""Estimates the tolerance of a call that is too slow to repeat, from smaller and shorter ones.

The error is measured at two sizes, or two step counts, and its growth between them is carried on
to the real call.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from kernelmatch.core.arrays import Array
from kernelmatch.core.definitions import DEFAULT_ULPS, Operation
from kernelmatch.verification.cheap_calls import STEP_FACTOR, CheapCall
from kernelmatch.verification.compare import Expectation, Outliers, distance, identical
from kernelmatch.verification.step_counts import most_steps
from kernelmatch.verification.tolerance.amplified import (
    MARGIN,
    NOISE_EPSILONS,
    NoisyReruns,
    scales_of,
    unchecked_share,
)
from kernelmatch.verification.tolerance.reruns import MAX_PLAUSIBLE_ERROR, Results

_MIN_SIZE_EXPONENT = 0.5
"""A sum's error grows as the root of the number of its terms."""
_MIN_STEP_EXPONENT, _MAX_STABLE_STEP_EXPONENT = 1.0, 2.0
"""Errors of one sign add up step by step, and an error in a speed does so twice."""
_UNMEASURED_EXPONENT = 2 / 3
"""With nothing to measure, a result must keep this share of its digits."""
_MAX_UNSTABLE_SHARE = 0.05
_UNSTABLE_BOUND = 64.0
"""As a multiple of an element's scale, this lets only a runaway or a misplaced NaN fail."""
_COARSE_NOISE = 2.5e-4
"""This much noise makes a small case show jumps that rounding would cause only in a large one."""
_JUMP_FACTOR = 16
_MIN_OUTLIERS = 8


class _Sensitivity(NamedTuple):
    """How one result responds to rounding."""

    error: float
    """The furthest that an element moves smoothly, as a share of its scale."""
    jump_share: float
    """The share of the elements that can be expected to jump."""


def estimated_expectations(
    operation: Operation,
    arrays: Sequence[Array],
    parameters: Mapping[str, Any],
    wanted: Results,
    calls: Sequence[CheapCall],
) -> list[Expectation]:
    """Return an expectation for each of `wanted`, given the `cheap_calls` of these inputs."""
    calls = [call for call in calls if _dtypes(call.results) == _dtypes(wanted)]
    if not calls:
        error = _epsilon([*arrays, *wanted]) ** _UNMEASURED_EXPONENT
        return [_expectation(result, error * _is_float(result), 0) for result in wanted]
    largest = calls[-1]
    measured = _sensitivities(largest)
    size_growths = _size_growths(calls, measured, [*arrays, *wanted])
    step_growths = _step_growths(largest, measured, most_steps(operation, parameters))
    expectations = []
    for result, (error, jump_share), size_growth, step_growth, last_step in zip(
        wanted, measured, size_growths, step_growths, _last_steps(largest), strict=True
    ):
        growth = size_growth * step_growth
        bound = max(MARGIN * error * growth if error else 0.0, 2 * last_step)
        expected_jumps = jump_share * growth if jump_share else 0.0
        if jump_share > _MAX_UNSTABLE_SHARE or (jump_share and math.isinf(growth)):
            bound = math.inf
        outliers = _MIN_OUTLIERS + min(expected_jumps, 2 * _MAX_UNSTABLE_SHARE) * result.size
        expectations.append(_expectation(result, bound, int(outliers) if jump_share else 0))
    return expectations


def _sensitivities(call: CheapCall) -> list[_Sensitivity]:
    reruns = NoisyReruns(call.operation, call.arrays, call.parameters, call.results)
    noise = NOISE_EPSILONS * _epsilon([*call.arrays, *call.results])
    fine, coarse = reruns.movements(), reruns.movements(_coarse_gain(noise), random_pairs=1)
    return [_sensitivity(*values, noise) for values in zip(call.results, fine, coarse, strict=True)]


@np.errstate(all="ignore")
def _sensitivity(wanted: Array, fine: Array, coarse: Array, noise: float) -> _Sensitivity:
    """`fine` and `coarse` are the movements under the usual `noise`, and under far more."""
    scales, gain = scales_of(wanted), _coarse_gain(noise)
    fine, coarse = (np.where(moved > 0, moved / scales, 0) for moved in (fine, coarse))
    if _is_float(wanted):
        jumps = fine > max(MAX_PLAUSIBLE_ERROR, _JUMP_FACTOR * noise)
        error = max(float(fine[~jumps].max(initial=0)), noise / MARGIN)
    elif wanted.size == 1 or np.mean((coarse > 0) & (coarse < 0.01)) > 0.1:
        # These are counts, of a loop's steps or of many borderline items, and so they drift.
        # A move of one says nothing of the rate, and the bound will be rounded up anyway.
        return _Sensitivity(float(np.fmax(fine - 1 / scales, coarse / gain).max()), 0.0)
    else:
        jumps, error = fine > 0, 0.0
    rare_jumps = coarse > _JUMP_FACTOR * gain * error
    return _Sensitivity(error, float(jumps.mean() + rare_jumps.mean() / gain))


def _coarse_gain(noise: float) -> float:
    return max(1.0, _COARSE_NOISE / noise)


def _size_growths(
    calls: Sequence[CheapCall], measured: Sequence[_Sensitivity], real_arrays: Sequence[Array]
) -> list[float]:
    """Return how many times larger each result's error is at the real size than in `calls[-1]`."""
    large = calls[-1]
    terms_ratio = _most_terms(real_arrays) / _most_terms([*large.arrays, *large.results])
    min_growth = max(1.0, terms_ratio**_MIN_SIZE_EXPONENT)
    if len(calls) < 3:  # Between nearer sizes, chance would pass for growth.
        return [max(min_growth, large.shrinkage)] * len(measured)
    small = calls[-3]
    ratio = small.shrinkage / large.shrinkage
    return [
        max(min_growth, large.shrinkage ** _exponent(before, after, ratio))
        for before, after in zip(_sensitivities(small), measured, strict=True)
    ]


def _most_terms(arrays: Sequence[Array]) -> float:
    """Return the length of the longest sum that the shapes suggest."""
    sizes = [max(1, array.size) for array in arrays]
    return max([max(sizes) / min(sizes), *(length for array in arrays for length in array.shape)])


def _step_growths(call: CheapCall, measured: Sequence[_Sensitivity], steps: int) -> list[float]:
    """Return how many times larger each result's error is after `steps` than in this call."""
    if steps <= call.steps:
        return [1.0] * len(measured)
    exponents = [_MAX_STABLE_STEP_EXPONENT] * len(measured)
    if call.steps >= STEP_FACTOR and (shorter := call.with_steps(call.steps // STEP_FACTOR)):
        pairs = zip(_sensitivities(shorter), measured, strict=True)
        exponents = [_exponent(*pair, call.steps / shorter.steps) for pair in pairs]
    return [
        (steps / call.steps) ** max(exponent, _MIN_STEP_EXPONENT)
        if exponent <= _MAX_STABLE_STEP_EXPONENT
        else math.inf
        for exponent in exponents
    ]


def _exponent(before: _Sensitivity, after: _Sensitivity, ratio: float) -> float:
    """Return the power of `ratio` by which the error has grown, or 0 if that cannot be told."""
    if ratio <= 1 or not (before.error and after.error):
        return 0.0
    return math.log(after.error / before.error, ratio)


@np.errstate(all="ignore")
def _last_steps(call: CheapCall) -> list[float]:
    """If the loop ends before its limit, return how far its last step moves each result.

    At the real size rounding may decide whether it takes that step, though it does not here.
    """

    def has_ended(other: CheapCall | None) -> bool:
        if other is None or [r.shape for r in other.results] != [r.shape for r in call.results]:
            return False
        return all(map(identical, other.results, call.results))

    unmoved = [0.0] * len(call.results)
    if call.steps < 2 or not has_ended(call.with_steps(call.steps - 1)):
        return unmoved
    running, ended = 0, call.steps - 1
    while ended - running > 1:
        middle = (running + ended) // 2
        running, ended = (
            (running, middle) if has_ended(call.with_steps(middle)) else (middle, ended)
        )
    before = call.with_steps(running) if running else None
    if before is None or [r.shape for r in before.results] != [r.shape for r in call.results]:
        return unmoved
    # Only a loop that has settled takes a last step this small. Any other was cut off by the data.
    moves = [
        float(np.nan_to_num(distance(old, new) / scales_of(new)).max())
        if _is_float(new) or new.size == 1
        else 0.0
        for old, new in zip(before.results, call.results, strict=True)
    ]
    float_moves = [move for move, new in zip(moves, call.results, strict=True) if _is_float(new)]
    return moves if max(float_moves or moves) < _MAX_UNSTABLE_SHARE else unmoved


@np.errstate(all="ignore")
def _expectation(wanted: Array, bound: float, outlier_count: int) -> Expectation:
    """`bound` is a share of each element's scale."""
    bounds = min(bound, _UNSTABLE_BOUND) * scales_of(wanted)
    if not _is_float(wanted):
        bounds = np.ceil(bounds)
    return Expectation(
        wanted,
        np.asarray(bounds) if bound else 0.0,
        ulps=DEFAULT_ULPS,
        is_measured=True,
        outliers=Outliers.within_range_of(wanted, outlier_count) if outlier_count else None,
        unchecked_share=unchecked_share(wanted, bounds),
        is_estimated=True,
    )


def _is_float(array: Array) -> bool:
    return array.dtype.kind in "fc"


def _dtypes(arrays: Sequence[Array]) -> list[np.dtype[Any]]:
    return [array.dtype for array in arrays]


def _epsilon(arrays: Sequence[Array]) -> float:
    """Return the machine epsilon of the least precise of these arrays."""
    dtypes = [np.dtype(float), *(array.dtype for array in arrays if _is_float(array))]
    return max(float(np.finfo(dtype).eps) for dtype in dtypes)
