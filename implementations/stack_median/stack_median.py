"""Defines stack_median: the median of each pixel over a stack of frames, skipping NaN."""

from functools import partial

import numpy as np

import kernelmatch as km

from ..common.frame_stacks import (
    LONG_STACK_SHAPE,
    Frames,
    Image,
    Shape,
    three_values_a_pixel,
    uniform_frames,
)

CHUNK_VALUES = 1 << 17
SPECIAL = np.array([np.inf, np.inf, -np.inf, np.nan, -np.nan, 0.0, -0.0, 1, -2.5], np.float32)


def nan_and_ties(count: int, shape: Shape, rng: np.random.Generator) -> Frames:
    """Return frames in which each pixel has its own level, and its own share of ties and NaN."""
    size = (count, *shape)
    values = rng.normal(rng.normal(0, 5, shape), 3, size)
    values = np.where(rng.random(shape) < 0.5, values.round(), values)
    values[rng.random(size) < rng.uniform(-0.2, 1.2, shape)] = np.nan
    return values.astype(np.float32)


def special_values(count: int, shape: Shape, rng: np.random.Generator) -> Frames:
    return three_values_a_pixel(SPECIAL, count, shape, rng)


@km.operation(
    inputs=uniform_frames,
    ulps=1,
    # Tuned kernels compile once for every eight frames, so these counts are grouped.
    edge_cases={
        "one frame": partial(nan_and_ties, 1),
        "two frames": partial(nan_and_ties, 2),
        "NaN and ties in 7 frames": partial(nan_and_ties, 7),
        "NaN and ties in 25 frames": partial(nan_and_ties, 25),
        "NaN and ties in 32 frames": partial(nan_and_ties, 32),
        "infinities in 6 frames": partial(special_values, 6),
        "infinities in 130 frames": lambda _, rng: special_values(130, LONG_STACK_SHAPE, rng),
        "1,031 frames": lambda _, rng: nan_and_ties(1031, LONG_STACK_SHAPE, rng),
    },
    datasets=["stars"],
    reference_size=(2048, 2048),
    by_rows=True,
)
def stack_median(frames: Frames) -> Image:
    """Median of each pixel over the frames, skipping NaN; an even count averages the middle two."""
    pixels = frames.reshape(len(frames), -1).T
    result = np.empty(len(pixels), np.float32)
    step = max(1, CHUNK_VALUES // len(frames))
    for start in range(0, len(pixels), step):
        ordered = pixels[start : start + step].copy()
        ordered.sort()  # NaN goes last, so a pixel with no valid value gets NaN.
        valid = np.count_nonzero(~np.isnan(ordered), axis=1)
        rows = np.arange(len(ordered))
        lower, upper = ordered[rows, (valid - 1) // 2], ordered[rows, valid // 2]
        result[start : start + step] = np.add(lower, upper, dtype=np.float64) / 2
    return result.reshape(frames.shape[1:])
