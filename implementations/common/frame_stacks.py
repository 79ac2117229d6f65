"""Test inputs that stack_mean, stack_median and stack_clipped have in common."""

import numpy as np
from numpy.typing import NDArray

import kernelmatch as km

Frames = NDArray[np.float32]
Image = NDArray[np.float32]
Shape = tuple[int, int]

# Edge cases with many frames use this small shape, to keep verification quick.
LONG_STACK_SHAPE = (3, 15)


def checked_frame_count(count: float) -> int:
    if count < 1 or count != int(count):
        raise km.KernelmatchError(f"count={count} is no number of frames; give 1, 2, 3 or more")
    return int(count)


def uniform_frames(shape: Shape, rng: np.random.Generator, *, count: int = 32) -> Frames:
    frames = rng.random((checked_frame_count(count), *shape), np.float32)
    frames *= 65535
    return frames


def three_values_a_pixel(
    choices: NDArray[np.float32], count: int, shape: Shape, rng: np.random.Generator
) -> Frames:
    """Return frames in which each pixel draws on only three of `choices`.

    Any of the choices can then be a pixel's median, and some pixels have no finite value.
    """
    palette = rng.choice(choices, (3, *shape))
    return np.take_along_axis(palette, rng.integers(0, 3, (count, *shape)), axis=0)
