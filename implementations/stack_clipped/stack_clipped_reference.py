"""Computes sigma clipping in float64, for the reference and the tolerance of stack_clipped.

Once a pixel's values are sorted, a round of clipping only moves the two ends of a range of them.
As in astropy, each round takes its bounds from the values that are not clipped yet, but the last
bounds are applied to all of the values, so one that was clipped may come back.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float64]
Mask = NDArray[np.bool_]
Indices = NDArray[np.intp]

EPSILON = float(np.finfo(np.float32).eps)


class Outcomes(NamedTuple):
    """The means that clipping can give. A pixel has one exact outcome, and may have others."""

    pixels: Indices
    is_exact: Mask
    means: Values
    rounding_errors: Values

    def exact_means(self) -> Values:
        """Return the exact mean of each pixel, in the order of the pixels."""
        means = np.empty(np.count_nonzero(self.is_exact))
        means[self.pixels[self.is_exact]] = self.means[self.is_exact]
        return means


def sorted_pixels(frames: NDArray[np.float32]) -> Values:
    """Return a column for each pixel: its finite values in order, then NaN for the others."""
    values = frames.T.copy()
    values[np.isinf(values)] = np.nan
    values.sort()
    return values.T.astype(np.float64, order="C")


def column_counts(mask: Mask) -> Indices:
    """Return the number of true values in each column. A narrow sum is several times quicker."""
    return np.asarray(mask.sum(axis=0, dtype=np.min_scalar_type(len(mask))), np.intp)


def mean_and_spread(values: Values, chosen: Mask) -> tuple[Values, Values]:
    count, deviations = column_counts(chosen), np.where(chosen, values, 0)
    mean = deviations.sum(axis=0) / count
    deviations -= mean
    deviations *= chosen
    return mean, np.sqrt(np.einsum("ij,ij->j", deviations, deviations) / count)


def rounding_error(level: Values, spread: Values, count: Indices) -> Values:
    """Return how far off float32 may put a level plus a spread summed from `count` values."""
    return np.asarray(EPSILON * (2 * np.abs(level) + (8 + count / 2) * spread))


def clip(
    values: Values, sigma: float, iterations: int, with_alternatives: bool = False
) -> Outcomes:
    """Clip each column of `values`, which come from `sorted_pixels`.

    A value within float32 rounding of a bound may fall on either side of it. `with_alternatives`
    makes the clipping branch there, and adds the outcomes of all the branches to the exact ones.
    """
    ranks, valid = np.arange(len(values))[:, None], column_counts(~np.isnan(values))

    def between(first: Indices, stop: Indices) -> Mask:
        return (first <= ranks) & (ranks < stop)

    # Each unfinished branch is a column of (pixel, is_exact, first, stop), and keeps the ranks from
    # first up to stop. A round finds new bounds, which hold the ranks from start up to end.
    branches = np.stack(np.broadcast_arrays(np.arange(len(valid)), 1, 0, valid))
    ended: list[Indices] = []
    outcomes = []
    for rounds_left in reversed(range(iterations)):
        pixels, is_exact, first, stop = branches
        columns = np.take(values, pixels, axis=1) if ended else values
        middle = values[(first + stop - 1) // 2, pixels], values[(first + stop) // 2, pixels]
        mean, spread = mean_and_spread(columns, between(first, stop))
        reach = sigma * spread
        start, end = ranks_within(columns, middle, reach)
        is_settled = (start == first) & (end == stop)
        outcome = pixels, is_exact == 1, mean, rounding_error(mean, spread, stop - first)
        outcomes.append([field[is_settled] for field in outcome])
        found = np.stack([pixels, is_exact, first, stop, start, end])[:, ~is_settled]
        if with_alternatives:
            slack = rounding_error((middle[0] + middle[1]) / 2, reach, stop - first)
            wide = ranks_within(columns, middle, reach + slack)
            narrow = ranks_within(columns, middle, reach - slack)
            if (near := np.flatnonzero((wide != narrow).any(axis=0))).size:
                alternatives = [
                    np.stack([pixels[near], np.zeros_like(near), first[near], stop[near], *cuts])
                    for cuts in product(*zip(wide[:, near], narrow[:, near], strict=True))
                ]
                found = np.hstack([found, np.unique(np.hstack(alternatives), axis=1)])
        pixels, is_exact, first, stop, start, end = found
        is_last = ((start <= first) & (stop <= end)) | (rounds_left == 0)
        ended.append(np.stack([pixels, is_exact, start, end])[:, is_last])
        branches = np.stack([pixels, is_exact, np.maximum(first, start), np.minimum(stop, end)])
        branches = branches[:, ~is_last]
        if not branches.size:
            break
    pixels, is_exact, start, end = np.hstack(ended)
    mean, spread = mean_and_spread(np.take(values, pixels, axis=1), between(start, end))
    outcomes.append([pixels, is_exact == 1, mean, rounding_error(mean, spread, end - start)])
    return Outcomes(*map(np.concatenate, zip(*outcomes, strict=True)))


def ranks_within(values: Values, middle: tuple[Values, Values], reach: Values) -> Indices:
    """Return the ranks at which each column's values within `reach` of the median start and end.

    With a sigma of 1 or more the middle two are always among them, whatever the rounding.
    """
    median = (middle[0] + middle[1]) / 2
    low, high = np.minimum(median - reach, middle[0]), np.maximum(median + reach, middle[1])
    return np.stack([column_counts(values < low), column_counts(values <= high)])
