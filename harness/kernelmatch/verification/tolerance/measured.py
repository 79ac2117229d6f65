"""Derives a tolerance from how far rounding moves the reference's own result.

The reference runs again in more precision, and on inputs nudged up and down by the same amounts
(reruns.py). An element that moves smoothly gets a bound from its movement (bounds.py). One that
jumps, as on a threshold or a tie, may take any of the values that were seen (thresholds.py).
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kernelmatch.core.arrays import Array
from kernelmatch.core.definitions import DEFAULT_ULPS
from kernelmatch.core.parallel import map_slices
from kernelmatch.verification.compare import Alternatives, Expectation, at_least_float64
from kernelmatch.verification.tolerance.bounds import CHUNK_ELEMENTS, SmoothBounds
from kernelmatch.verification.tolerance.reruns import Reference, Reruns, Results, rerun_reference
from kernelmatch.verification.tolerance.thresholds import find_jumps, slack_between
from kernelmatch.verification.tolerance.undecided import find_undecided


def measure_expectations(
    reference: Reference,
    long_reference: Reference,
    arrays: Sequence[Array],
    parameters: Mapping[str, Any],
    wanted: Results,
    draws: bool = False,
    is_dear: bool = False,
) -> list[Expectation]:
    """Return an expectation for each of `wanted`, which `reference` gave for these inputs.

    `long_reference` computes the same, but does not round long doubles to float64 on the way.
    If it `draws` random numbers, it has floats to widen even where no input has.
    """
    all_reruns = rerun_reference(
        reference, long_reference, arrays, parameters, wanted, draws, is_dear
    )
    return [_expectation(*pair) for pair in zip(wanted, all_reruns, strict=True)]


def _expectation(wanted: Array, reruns: Reruns) -> Expectation:
    if not wanted.size:
        return Expectation(wanted)
    flat, is_float = wanted.reshape(-1), wanted.dtype.kind in "fc"
    bounds = SmoothBounds(flat, reruns)
    atol = np.zeros(flat.size, flat.real.dtype if is_float and flat.itemsize > 2 else np.float32)

    def examine(chunk: slice) -> tuple[Array, Array, Array]:
        """Fill in the chunk's atol. Return its jumps, the values seen there, and the undecided."""
        values, chunk_reruns = flat[chunk], reruns.at(chunk)
        with np.errstate(all="ignore"):
            atol[chunk] = allowed = bounds.by_element(values, chunk_reruns)
            if is_float:
                allowed = atol[chunk] + DEFAULT_ULPS * at_least_float64(np.spacing(np.abs(values)))
            indices, seen = find_jumps(values, chunk_reruns, allowed)
        undecided = indices[:0]
        if is_float:
            undecided = find_undecided(values, chunk_reruns, bounds.typical_magnitude)
        return chunk.start + indices, seen, chunk.start + undecided

    indices, columns, undecided = zip(*map_slices(examine, flat.size, CHUNK_ELEMENTS), strict=True)
    seen, alternatives = np.concatenate(columns, axis=1), None
    if seen.size:
        slack = slack_between(seen)
        if is_float:
            # The values were seen on nudged inputs, so each has moved as any of its size would.
            moved = np.nan_to_num(np.abs(seen), posinf=0) * reruns.nudge + bounds.by_magnitude(seen)
            slack = slack + moved.max(axis=0)
        alternatives = Alternatives(np.concatenate(indices), seen, slack)
    return Expectation(
        wanted,
        atol.reshape(wanted.shape) if is_float or bounds.count_drift else 0.0,
        ulps=DEFAULT_ULPS,
        alternatives=alternatives,
        is_measured=True,
        undecided=np.concatenate(undecided),
    )
