"""The reference's rounds of clipping. Once a pixel's values are sorted, a round moves two indices.

As in astropy, each round takes its bounds from the values that are still in play, but the last
bounds are applied to all of them: a value that was clipped may come back.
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
    pixels: Indices
    is_exact: Mask
    """Whether this is the pixel's one true outcome."""
    means: Values
    roundings: Values

    def exact_means(self) -> Values:
        """In the order of the pixels."""
        means = np.empty(np.count_nonzero(self.is_exact))
        means[self.pixels[self.is_exact]] = self.means[self.is_exact]
        return means


def sorted_pixels(frames: NDArray[np.float32]) -> Values:
    """A column for each pixel: its finite values in order, then NaN in place of the others."""
    values = frames.T.copy()
    values[np.isinf(values)] = np.nan
    values.sort()
    return values.T.astype(np.float64, order="C")


def counted(mask: Mask) -> Indices:
    """In each column. Narrow sums are several times quicker."""
    return np.asarray(mask.sum(axis=0, dtype=np.min_scalar_type(len(mask))), np.intp)


def mean_and_spread(values: Values, chosen: Mask) -> tuple[Values, Values]:
    count, deviations = counted(chosen), np.where(chosen, values, 0)
    mean = deviations.sum(axis=0) / count
    deviations -= mean
    deviations *= chosen
    return mean, np.sqrt(np.einsum("ij,ij->j", deviations, deviations) / count)


def rounding(level: Values, spread: Values, count: Indices) -> Values:
    """How far off float32 may put a level, plus a spread that was summed from `count` values."""
    return np.asarray(EPSILON * (2 * np.abs(level) + (8 + count / 2) * spread))


def clipped(values: Values, sigma: float, iterations: int, either_way: bool = False) -> Outcomes:
    """With `either_way`, also what comes of a value within rounding of a bound changing sides."""
    ranks, valid = np.arange(len(values))[:, None], counted(~np.isnan(values))

    def between(first: Indices, stop: Indices) -> Mask:
        return (first <= ranks) & (ranks < stop)

    # A column for each course that the clipping takes: pixel, is_exact, first and stop.
    courses = np.stack(np.broadcast_arrays(np.arange(len(valid)), 1, 0, valid))
    ended: list[Indices] = []
    outcomes = []
    for left in reversed(range(iterations)):
        pixels, is_exact, first, stop = courses
        own = np.take(values, pixels, axis=1) if ended else values
        middle = values[(first + stop - 1) // 2, pixels], values[(first + stop) // 2, pixels]
        mean, spread = mean_and_spread(own, between(first, stop))
        reach = sigma * spread
        start, end = cuts_at(own, middle, reach)
        is_settled = (start == first) & (end == stop)
        now = pixels, is_exact == 1, mean, rounding(mean, spread, stop - first)
        outcomes.append([each[is_settled] for each in now])
        found = np.stack([pixels, is_exact, first, stop, start, end])[:, ~is_settled]
        if either_way:
            slack = rounding((middle[0] + middle[1]) / 2, reach, stop - first)
            wide, narrow = (cuts_at(own, middle, reach + each) for each in (slack, -slack))
            if (near := np.flatnonzero((wide != narrow).any(axis=0))).size:
                others = [
                    np.stack([pixels[near], 0 * near, first[near], stop[near], *cuts])
                    for cuts in product(*zip(wide[:, near], narrow[:, near], strict=True))
                ]
                found = np.hstack([found, np.unique(np.hstack(others), axis=1)])
        pixels, is_exact, first, stop, start, end = found
        is_last = ((start <= first) & (stop <= end)) | (left == 0)
        ended.append(np.stack([pixels, is_exact, start, end])[:, is_last])
        courses = np.stack([pixels, is_exact, np.maximum(first, start), np.minimum(stop, end)])
        courses = courses[:, ~is_last]
        if not courses.size:
            break
    pixels, is_exact, start, end = np.hstack(ended)
    mean, spread = mean_and_spread(np.take(values, pixels, axis=1), between(start, end))
    outcomes.append([pixels, is_exact == 1, mean, rounding(mean, spread, end - start)])
    return Outcomes(*map(np.concatenate, zip(*outcomes, strict=True)))


def cuts_at(values: Values, middle: tuple[Values, Values], reach: Values) -> Indices:
    """Where each column's values within `reach` of the median start and end.

    With a sigma of 1 or more the middle two are always among them, so rounding has no say there.
    """
    median = (middle[0] + middle[1]) / 2
    low, high = np.minimum(median - reach, middle[0]), np.maximum(median + reach, middle[1])
    return np.stack([counted(values < low), counted(values <= high)])
