"""Defines histogram2d, a scattered count whose speed depends on the picture and on its size."""

import numpy as np
from numpy.typing import NDArray

import kernelmatch as km

HUES, SATURATIONS = 180, 256

Plane = NDArray[np.uint8]


def any_colour(shape: tuple[int, int], rng: np.random.Generator) -> tuple[Plane, Plane]:
    return rng.integers(0, HUES, shape, np.uint8), rng.integers(0, SATURATIONS, shape, np.uint8)


def any_byte(shape: tuple[int, int], rng: np.random.Generator) -> tuple[Plane, Plane]:
    hue, saturation = rng.integers(0, 256, (2, *shape), np.uint8)
    return hue, saturation


def ends_of_the_ranges(shape: tuple[int, int], rng: np.random.Generator) -> tuple[Plane, Plane]:
    hues = np.array([0, 1, 178, 179, 180, 181, 255], np.uint8)
    return rng.choice(hues, shape), rng.choice(np.array([0, 1, 254, 255], np.uint8), shape)


def one_colour(shape: tuple[int, int], rng: np.random.Generator) -> tuple[Plane, Plane]:
    """Return more pixels of one colour than a 16-bit counter holds."""
    return np.full((263, 257), 179, np.uint8), np.full((263, 257), 254, np.uint8)


def runs(shape: tuple[int, int], rng: np.random.Generator) -> tuple[Plane, Plane]:
    """Return runs of one value, which some kernels count in one step, unaligned between planes."""
    hue, saturation = (
        np.resize(np.repeat(values, rng.integers(1, 100, values.size)), (181, 223))
        for values in rng.integers(0, 256, (2, 1000), np.uint8)
    )
    return hue, saturation


@km.operation(
    inputs=any_colour,
    edge_cases={
        "hues of 180 and more": any_byte,
        "the first and last bins": ends_of_the_ranges,
        "one colour": one_colour,
        "runs of one colour": runs,
    },
    datasets=["photo", "noise", "constant"],
    reference_size=(2095, 3143),
    via="hsv",
)
def histogram2d(hue: Plane, saturation: Plane) -> NDArray[np.uint32]:
    """Exact count of pixels at each of 180 hues and 256 saturations; higher hues are dropped."""
    counts = np.zeros((256, SATURATIONS), np.int64)
    np.add.at(counts.reshape(-1), hue.ravel().astype(np.uint16) << 8 | saturation.ravel(), 1)
    return counts[:HUES].astype(np.uint32)
