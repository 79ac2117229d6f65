"""Defines `noise` and `constant`, two extremes that show whether speed depends on the data."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

import kernelmatch as km

Shape = tuple[int, int]
Array = NDArray[Any]
Fill = Callable[[tuple[int, ...], np.random.Generator, int, int, type], Array]


def uniform(
    shape: tuple[int, ...], rng: np.random.Generator, low: int, high: int, dtype: type
) -> Array:
    if dtype is not np.float32:
        return rng.integers(low, high, shape, dtype)
    values = rng.random(shape, np.float32)
    values *= high - low
    values += low
    return values


def one_value(
    shape: tuple[int, ...], rng: np.random.Generator, low: int, high: int, dtype: type
) -> Array:
    return np.full(shape, (low + high) // 2, dtype)


def declare_datasets(name: str, fill: Fill) -> None:
    """Declare the dataset `name` for each built-in operation, with values from `fill`."""

    @km.dataset("log10", "slope", "hillshade", name=name)
    def image(shape: Shape, rng: np.random.Generator) -> Array:
        return fill(shape, rng, 1, 1000, np.float32)

    @km.dataset("calibrate", name=name)
    def light_and_masters(shape: Shape, rng: np.random.Generator) -> tuple[Array, ...]:
        ranges = (1000, 60000), (900, 1100), (0, 50), (20000, 30000)
        return tuple(fill(shape, rng, low, high, np.float32) for low, high in ranges)

    @km.dataset("stack_mean", "stack_median", "stack_clipped", name=name)
    def frames(shape: Shape, rng: np.random.Generator, *, count: int = 32) -> Array:
        return fill((count, *shape), rng, 0, 60000, np.float32)

    @km.dataset("hsv", name=name)
    def colours(shape: Shape, rng: np.random.Generator) -> Array:
        ranges = (0, 256), (0, 256), (0, 256)
        if fill is one_value:  # Grey would let a kernel skip the work on hue.
            ranges = (200, 200), (120, 120), (40, 40)
        return np.stack([fill(shape, rng, low, high, np.uint8) for low, high in ranges], axis=-1)

    @km.dataset("histogram2d", "most_saturated", name=name)
    def planes(shape: Shape, rng: np.random.Generator) -> tuple[Array, Array]:
        return fill(shape, rng, 0, 180, np.uint8), fill(shape, rng, 0, 256, np.uint8)

    @km.dataset("peak_hue", name=name)
    def counts(shape: Shape, rng: np.random.Generator) -> Array:
        return fill(shape, rng, 0, 1000, np.uint32)


declare_datasets("noise", uniform)
declare_datasets("constant", one_value)
