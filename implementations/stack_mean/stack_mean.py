"""stack_mean: the mean of each pixel over a stack of frames, skipping NaN."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

import kernelmatch as km

Frames = NDArray[np.float32]
Image = NDArray[np.float32]


def uniform_frames(shape: tuple[int, int], rng: np.random.Generator, *, count: int = 32) -> Frames:
    if count < 1 or count != int(count):
        raise km.KernelmatchError(f"count={count} is no number of frames; give 1, 2, 3 or more")
    frames = rng.random((int(count), *shape), np.float32)
    frames *= 65535
    return frames


def with_gaps(count: int, shape: tuple[int, int], rng: np.random.Generator) -> Frames:
    """Values of both signs. Some pixels have no NaN, some have several and some nothing else."""
    frames = rng.normal(0, 1000, (count, *shape)).astype(np.float32)
    frames[rng.random(frames.shape) < rng.uniform(-0.2, 1.2, shape)] = np.nan
    return frames


def infinities(shape: tuple[int, int], rng: np.random.Generator) -> Frames:
    return rng.choice(np.array([np.inf, -np.inf, np.nan, 0, 1, -7.5], np.float32), (4, *shape))


def bright_frames(shape: tuple[int, int], rng: np.random.Generator) -> Frames:
    """A running float32 sum of these is up to 0.1 count off in the mean."""
    return rng.normal(60000, 250, (1003, 6, 22)).astype(np.float32)


def mean_of_valid(frames: Frames, *, magnitudes: bool = False) -> Image:
    total, valid = np.zeros(frames.shape[1:]), np.zeros(frames.shape[1:], np.int32)
    with np.errstate(invalid="ignore"):
        for frame in frames:
            present = ~np.isnan(frame)
            np.add(total, np.abs(frame) if magnitudes else frame, out=total, where=present)
            valid += present
        return (total / valid).astype(np.float32)


def cancellation_error(frames: Frames) -> Image:
    """Frames of mixed sign can have a mean near 0, so the bound follows the size of the values.

    It does not grow with their number: float64, compensated and pairwise sums pass at any count,
    and a running float32 sum fails once it has lost digits.
    """
    bound: Image = 2 * np.finfo(np.float32).eps * mean_of_valid(frames, magnitudes=True)
    return bound


@km.operation(
    inputs=uniform_frames,
    atol=cancellation_error,
    ulps=3,  # OpenCL allows a division 2.5.
    edge_cases={
        "one frame": partial(with_gaps, 1),
        "NaN in 5 frames": partial(with_gaps, 5),
        "NaN in 33 frames": partial(with_gaps, 33),
        "infinities": infinities,
        "1,003 bright frames": bright_frames,
    },
    datasets=["stars"],
    reference_size=(2048, 2048),
    by_rows=True,
)
def stack_mean(frames: Frames) -> Image:
    """Mean of each pixel over the frames, skipping NaN; NaN where there is nothing else."""
    return mean_of_valid(frames)
