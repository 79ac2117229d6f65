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
    kept: Mask
    """A row for each outcome: the values of that pixel which make its mean."""
    is_exact: Mask
    """Whether this is the pixel's one true outcome."""


def sorted_pixels(frames: NDArray[np.float32]) -> Values:
    """A row for each pixel: its finite values in order, then NaN in place of the others."""
    values = frames.T.copy()
    values[np.isinf(values)] = np.nan
    values.sort()
    return values.astype(np.float64)


def mean_and_spread(values: Values, chosen: Mask) -> tuple[Values, Values]:
    count, deviations = chosen.sum(axis=1), np.where(chosen, values, 0)
    mean = deviations.sum(axis=1) / count
    deviations -= mean[:, None]
    deviations *= chosen
    return mean, np.sqrt(np.vecdot(deviations, deviations) / count)


def rounding(level: Values, spread: Values, count: Indices) -> Values:
    """How far off float32 may put a level, plus a spread that was summed from `count` values."""
    return np.asarray(EPSILON * (2 * np.abs(level) + (8 + count / 2) * spread))


def clipped(values: Values, sigma: float, iterations: int, either_way: bool = False) -> Outcomes:
    """With `either_way`, also what comes of a value within rounding of a bound changing sides."""
    ranks, valid = np.arange(values.shape[1]), np.count_nonzero(~np.isnan(values), axis=1)

    def between(first: Indices, stop: Indices) -> Mask:
        return (first[:, None] <= ranks) & (ranks < stop[:, None])

    # A column for each course that the clipping takes: pixel, is_exact, first and stop.
    courses = np.stack(np.broadcast_arrays(np.arange(len(values)), 1, 0, valid))
    ended = []
    for left in reversed(range(iterations)):
        pixels, is_exact, first, stop = courses
        own = values[pixels]
        middle = values[pixels, (first + stop - 1) // 2], values[pixels, (first + stop) // 2]
        median = (middle[0] + middle[1]) / 2
        reach = sigma * mean_and_spread(own, between(first, stop))[1]
        cuts = cuts_at(own, middle, reach)
        found = np.stack([pixels, is_exact, first, stop, *cuts])
        if either_way:
            slack = rounding(median, reach, stop - first)
            wide, narrow = (cuts_at(own, middle, reach + each) for each in (slack, -slack))
            near = np.flatnonzero((wide != narrow).any(axis=0))
            others = [
                np.stack([pixels[near], 0 * near, first[near], stop[near], start[near], end[near]])
                for start, end in product(*zip(wide, narrow, strict=True))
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
    return Outcomes(pixels, between(start, end), is_exact == 1)


def cuts_at(values: Values, middle: tuple[Values, Values], reach: Values) -> Indices:
    """Where each row's values within `reach` of the median start and end.

    With a sigma of 1 or more the middle two are always among them, so rounding has no say there.
    """
    median = (middle[0] + middle[1]) / 2
    low, high = np.minimum(median - reach, middle[0]), np.maximum(median + reach, middle[1])
    return np.stack([(values < low[:, None]).sum(axis=1), (values <= high[:, None]).sum(axis=1)])
