"""Defines stack_mean: the mean of each pixel over a stack of frames, skipping NaN."""

from functools import partial

import numpy as np

import kernelmatch as km

from ..common.frame_stacks import Frames, Image, Shape, uniform_frames


def with_gaps(count: int, shape: Shape, rng: np.random.Generator) -> Frames:
    """Return values of both signs. Some pixels have no NaN, some several and some nothing else."""
    frames = rng.normal(0, 1000, (count, *shape)).astype(np.float32)
    frames[rng.random(frames.shape) < rng.uniform(-0.2, 1.2, shape)] = np.nan
    return frames


def infinities(shape: Shape, rng: np.random.Generator) -> Frames:
    return rng.choice(np.array([np.inf, -np.inf, np.nan, 0, 1, -7.5], np.float32), (4, *shape))


def bright_frames(shape: Shape, rng: np.random.Generator) -> Frames:
    """Return frames whose mean is up to 0.1 count off if it comes from a running float32 sum."""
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
    """Return a bound that follows the size of the values, since their mean may cancel to near 0.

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
