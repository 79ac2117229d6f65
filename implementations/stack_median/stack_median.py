"""stack_median: the median of each pixel over a stack of frames, skipping NaN."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

import kernelmatch as km

Frames = NDArray[np.float32]
Image = NDArray[np.float32]

CHUNK_VALUES = 1 << 17
SPECIAL = np.array([np.inf, np.inf, -np.inf, np.nan, -np.nan, 0.0, -0.0, 1, -2.5], np.float32)
LONG_STACK_SHAPE = (3, 15)


def uniform_frames(shape: tuple[int, int], rng: np.random.Generator, *, count: int = 32) -> Frames:
    if count < 1 or count != int(count):
        raise km.KernelmatchError(f"count={count} is no number of frames; give 1, 2, 3 or more")
    frames = rng.random((int(count), *shape), np.float32)
    frames *= 65535
    return frames


def awkward(count: int, shape: tuple[int, int], rng: np.random.Generator) -> Frames:
    """Each pixel has its own level, share of ties and share of NaN, from none to all."""
    size = (count, *shape)
    values = rng.normal(rng.normal(0, 5, shape), 3, size)
    values = np.where(rng.random(shape) < 0.5, values.round(), values)
    values[rng.random(size) < rng.uniform(-0.2, 1.2, shape)] = np.nan
    return values.astype(np.float32)


def special_values(count: int, shape: tuple[int, int], rng: np.random.Generator) -> Frames:
    """Each pixel draws on only three of the values, so that any of them can be the median."""
    palette = rng.choice(SPECIAL, (3, *shape))
    return np.take_along_axis(palette, rng.integers(0, 3, (count, *shape)), axis=0)


@km.operation(
    inputs=uniform_frames,
    ulps=1,
    # Tuned kernels compile once for every eight frames, so these counts are grouped.
    edge_cases={
        "one frame": partial(awkward, 1),
        "two frames": partial(awkward, 2),
        "NaN and ties in 7 frames": partial(awkward, 7),
        "NaN and ties in 25 frames": partial(awkward, 25),
        "NaN and ties in 32 frames": partial(awkward, 32),
        "infinities in 6 frames": partial(special_values, 6),
        "infinities in 130 frames": lambda _, rng: special_values(130, LONG_STACK_SHAPE, rng),
        "1,031 frames": lambda _, rng: awkward(1031, LONG_STACK_SHAPE, rng),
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
        ordered.sort()  # NaN goes last, and is all that the ranks can find where valid is 0.
        valid = np.count_nonzero(~np.isnan(ordered), axis=1)
        rows = np.arange(len(ordered))
        lower, upper = ordered[rows, (valid - 1) // 2], ordered[rows, valid // 2]
        result[start : start + step] = np.add(lower, upper, dtype=np.float64) / 2
    return result.reshape(frames.shape[1:])
