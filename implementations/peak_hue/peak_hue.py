"""Defines peak_hue, which ends a video chain and does so little that launches dominate it."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

import kernelmatch as km

Histogram = NDArray[np.uint32]
Shape = tuple[int, int]

USUAL_SHAPE = (180, 256)
MAX_COUNT = 2**31 - 1


def sparse_counts(shape: Shape, rng: np.random.Generator) -> Histogram:
    """Return counts whose highest saturation lies anywhere, with larger counts below it."""
    counts: Histogram = rng.integers(1, 100000, shape, np.uint32) * (rng.random(shape) < 0.3)
    top = rng.integers(shape[1])
    counts[:, top] //= 100
    counts[rng.integers(shape[0]), top] += 1
    counts[:, top + 1 :] = 0
    return counts


def with_bins(*bins: tuple[int, int, int]) -> Histogram:
    """Return a histogram that is empty but for these (hue, saturation, count) bins."""
    counts = np.zeros(USUAL_SHAPE, np.uint32)
    for hue, saturation, count in bins:
        counts[hue, saturation] = count
    return counts


def unusual_shape(histogram: Histogram) -> Iterator[tuple[str, str]]:
    if histogram.shape != USUAL_SHAPE:
        remark = "it is taken as a histogram, though histogram2d makes them 180x256"
        yield "histogram", f"{remark}; give a picture to hsv+histogram2d+peak_hue"


@km.operation(
    inputs=sparse_counts,
    edge_cases={
        "an empty histogram": lambda *_: with_bins(),
        "nothing but grey": lambda *_: with_bins((7, 0, 3), (90, 0, 5)),
        "one pixel in the last bin": lambda *_: with_bins((0, 254, 900), (179, 255, 1)),
        "a tie between hues": lambda *_: with_bins(
            (3, 200, 8), (65, 200, 9), (66, 200, 9), (179, 200, 9)
        ),
        "counts beyond int32": lambda *_: with_bins((1, 9, 5), (2, 9, 2**31), (40, 9, 2**32 - 1)),
    },
    bytes_moved=lambda out, histogram: histogram[:, out[1] :].nbytes,
    datasets=["photo"],
    reference_size=USUAL_SHAPE,
    columns=["hue", "saturation", "count"],
    doubts=unusual_shape,
)
def peak_hue(histogram: Histogram) -> NDArray[np.int32]:
    """Hue, saturation and count of the fullest bin at the highest saturation that any pixel has."""
    hues, saturations = np.nonzero(histogram)
    if not hues.size:
        return np.zeros(3, np.int32)
    top = saturations.max()
    count = histogram[:, top].max()
    hue = np.flatnonzero(histogram[:, top] == count).min()
    return np.array([hue, top, min(count, MAX_COUNT)], np.int32)
