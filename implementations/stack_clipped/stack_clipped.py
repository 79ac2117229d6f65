"""Defines stack_clipped: the mean of each pixel over a stack of frames, without its outliers."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

import kernelmatch as km

from ..common.frame_stacks import (
    LONG_STACK_SHAPE,
    Frames,
    Image,
    Shape,
    checked_frame_count,
    three_values_a_pixel,
)
from .stack_clipped_reference import Values, clip, sorted_pixels

# With smaller chunks or more threads, the threads mostly wait for one another's turn in Python.
CHUNK_VALUES, THREADS = 1 << 20, 8
SPECIAL = np.array([np.inf, -np.inf, np.nan, -np.nan, 0.0, -0.0, 1, -2.5], np.float32)


def long_tailed(shape: Shape, rng: np.random.Generator, *, count: int = 32) -> Frames:
    """Return frames with outliers of every size, so that each round of clipping has an effect."""
    frames = rng.standard_normal((checked_frame_count(count), *shape), np.float32)
    for frame in frames:
        frame /= rng.random(shape, np.float32) / 20 + 1e-4
        frame += 1000
    return frames


def nan_and_ties(count: int, shape: Shape, rng: np.random.Generator) -> Frames:
    """Return frames in which each pixel has its own level, and its own share of ties and NaN."""
    size = (count, *shape)
    values = rng.normal(0, 5, shape) + rng.uniform(0, 3, shape) * rng.standard_t(2, size)
    values = np.where(rng.random(shape) < 0.5, values.round(), values)
    values[rng.random(size) < rng.uniform(-0.5, 1.2, shape)] = np.nan
    return values.astype(np.float32)


def special_values(count: int, shape: Shape, rng: np.random.Generator) -> Frames:
    return three_values_a_pixel(SPECIAL, count, shape, rng)


def extreme_values(shape: Shape, rng: np.random.Generator) -> Frames:
    """Return fluxes in physical units, mixed with nodata values that nobody declared."""
    frames = long_tailed(shape, rng) * (10 ** rng.uniform(-28, 30, shape)).astype(np.float32)
    frames[rng.random(frames.shape) < 0.02] = np.finfo(np.float32).min
    return frames


def tight_bounds(sigma: float, shape: Shape, rng: np.random.Generator) -> km.Inputs:
    """Return inputs whose median moves so far that the last bounds take back clipped values."""
    return km.Inputs((nan_and_ties(29, shape, rng),), {"sigma": sigma, "iterations": 7})


def by_chunks(frames: Frames, function: Callable[[Values], Values], threads: int) -> Image:
    """Return the image that `function` computes from each chunk's sorted pixels."""
    pixels = frames.reshape(len(frames), -1)
    step = max(1, CHUNK_VALUES // len(frames))

    def chunk(start: int) -> Image:
        with np.errstate(invalid="ignore"):
            return function(sorted_pixels(pixels[:, start : start + step])).astype(np.float32)

    with ThreadPoolExecutor(threads) as pool:
        parts = list(pool.map(chunk, range(0, pixels.shape[1], step)))
    return np.concatenate(parts).reshape(frames.shape[1:])


def tolerance(frames: Frames, sigma: float, iterations: int) -> Image:
    """Return each pixel's tolerance.

    It covers float32 rounding, and any other mean that results if rounding moves a bound past a
    value.
    """

    def bound(values: Values) -> Values:
        outcomes = clip(values, sigma, iterations, with_alternatives=True)
        errors = np.abs(outcomes.means - outcomes.exact_means()[outcomes.pixels])
        furthest = np.zeros(values.shape[1])
        np.maximum.at(furthest, outcomes.pixels, errors + outcomes.rounding_errors)
        return furthest

    return by_chunks(frames, bound, THREADS)


def too_few_frames(frames: Frames, sigma: float) -> Iterator[tuple[str, str]]:
    """Warn if no lone outlier can be clipped.

    Among n values, it widens their spread so much that it is at most n / sqrt(n - 1) sigmas away.
    """
    count = len(frames)
    if count < 3 or count**2 <= sigma**2 * (count - 1):
        remark = f"in a stack of {count}, sigma={sigma:g} keeps even a very large outlier"
        yield "frames", f"{remark}; give more frames or a lower sigma, or use stack_median"


@km.operation(
    inputs=long_tailed,
    atol=tolerance,
    ulps=1,
    # Tuned kernels compile once for every eight frames, so these counts are grouped.
    edge_cases={
        "one frame": partial(nan_and_ties, 1),
        "two frames": partial(nan_and_ties, 2),
        "NaN and ties in 7 frames": partial(nan_and_ties, 7),
        "NaN and ties in 25 frames": partial(nan_and_ties, 25),
        "infinities in 6 frames": partial(special_values, 6),
        "squares beyond float32": extreme_values,
        "sigma 1": partial(tight_bounds, 1.0),
        "sigma 1.3": partial(tight_bounds, 1.3),
        "infinities in 130 frames": lambda _, rng: special_values(130, LONG_STACK_SHAPE, rng),
        "1,031 frames": lambda _, rng: nan_and_ties(1031, (2, 9), rng),
    },
    datasets=["stars"],
    reference_size=(2048, 2048),
    by_rows=True,
    doubts=too_few_frames,
)
def stack_clipped(frames: Frames, sigma: float = 3.0, iterations: int = 5) -> Image:
    """Mean of each pixel over the frames, without outliers, as astropy's sigma_clip finds them."""
    if not 1 <= sigma <= 1e6:
        raise km.KernelmatchError(
            f"sigma={sigma} is out of range; give 1 to 1e6 (below 1, every value may be clipped)"
        )
    if not 1 <= iterations <= 1e6:
        raise km.KernelmatchError(
            f"iterations={iterations} is out of range; give 1 to 1000000 (clipping stops early "
            "once nothing changes), or use stack_mean for none"
        )
    # One thread is enough, because by_rows makes the harness call this on all cores.
    return by_chunks(
        frames, lambda values: clip(values, sigma, iterations).exact_means(), threads=1
    )
