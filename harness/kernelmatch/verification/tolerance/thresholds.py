"""Finds the elements that jump when the inputs are rounded, as on a threshold or a tie."""

import numpy as np

from kernelmatch.core.arrays import Array
from kernelmatch.verification.compare import agrees, at_least_float64
from kernelmatch.verification.tolerance.bounds import moves_both_ways
from kernelmatch.verification.tolerance.reruns import Reruns


def find_jumps(wanted: Array, reruns: Reruns, bound: Array) -> tuple[Array, Array]:
    """Return the indices of the elements that a rerun moved past the bound, and their values.

    Each of those elements has a column of values, which starts with the wanted one.

    An element that jumps the same way for a nudge up and a nudge down is not on a threshold. It
    tests for an exact value, such as a code for missing data, and so gets no allowance.
    """
    # Most elements stay well within their bound in every rerun, and need no closer look.
    is_float = wanted.dtype.kind in "fc"
    middle, stays = at_least_float64(wanted), np.ones(wanted.size, bool)
    for result in (reruns.precise, *(result for pair in reruns.nudged for result in pair)):
        stays &= np.abs(result - middle) < bound if is_float else result == wanted
    suspects = np.flatnonzero(~stays)
    wanted, reruns, bound = wanted[suspects], reruns.at(suspects), bound[suspects]
    seen = [wanted, reruns.precise]
    for up, down in reruns.nudged:
        both_jump = ~agrees(up, wanted, bound) & ~agrees(down, wanted, bound)
        is_exact_test = both_jump & ~moves_both_ways(up, down, wanted)
        seen += [np.where(is_exact_test, wanted, up), np.where(is_exact_test, wanted, down)]
    jumps = ~np.all([agrees(values, wanted, bound) for values in seen], axis=0)
    return suspects[jumps], np.stack([values[jumps] for values in seen])


@np.errstate(all="ignore")
def slack_between(seen: Array) -> Array:
    """Return how far a right value may lie from the nearest one in each column.

    That is next to nothing if the values form two clusters, and covers their range if they spread.
    """
    numbers = at_least_float64(seen)
    if seen.dtype.kind == "c":
        numbers = np.abs(numbers)
    ordered = np.sort(np.where(np.isfinite(numbers), numbers, np.nan), axis=0)
    gaps = np.nan_to_num(np.diff(ordered, axis=0))
    spread = gaps.sum(axis=0)
    if seen.dtype.kind in "fc":
        return np.asarray(2 * (spread - gaps.max(axis=0)))
    # A count may lie between two that were seen. The index of a maximum may not.
    is_count = (spread <= np.abs(numbers[0]) / 100) & ((gaps > 0).sum(axis=0) > 1)
    return np.asarray(np.where(is_count, gaps.max(axis=0), 0))
