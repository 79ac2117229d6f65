"""`noise` and `constant`: the two extremes, which show whether a speed depends on the content."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

import kernelmatch as km

Shape = tuple[int, int]
Array = NDArray[Any]
Values = Callable[[tuple[int, ...], np.random.Generator, int, int, type], Array]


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


def declare(name: str, values: Values) -> None:
    @km.dataset("log10", "slope", "hillshade", name=name)
    def image(shape: Shape, rng: np.random.Generator) -> Array:
        return values(shape, rng, 1, 1000, np.float32)

    @km.dataset("calibrate", name=name)
    def light_and_masters(shape: Shape, rng: np.random.Generator) -> tuple[Array, ...]:
        ranges = (1000, 60000), (900, 1100), (0, 50), (20000, 30000)
        return tuple(values(shape, rng, low, high, np.float32) for low, high in ranges)

    @km.dataset("stack_mean", "stack_median", "stack_clipped", name=name)
    def frames(shape: Shape, rng: np.random.Generator, *, count: int = 32) -> Array:
        return values((count, *shape), rng, 0, 60000, np.float32)

    @km.dataset("hsv", name=name)
    def colours(shape: Shape, rng: np.random.Generator) -> Array:
        ranges = (0, 256), (0, 256), (0, 256)
        if values is one_value:  # A colour, since grey would skip the work on hue.
            ranges = (200, 200), (120, 120), (40, 40)
        return np.stack([values(shape, rng, low, high, np.uint8) for low, high in ranges], axis=-1)

    @km.dataset("histogram2d", "most_saturated", name=name)
    def planes(shape: Shape, rng: np.random.Generator) -> tuple[Array, Array]:
        return values(shape, rng, 0, 180, np.uint8), values(shape, rng, 0, 256, np.uint8)

    @km.dataset("peak_hue", name=name)
    def counts(shape: Shape, rng: np.random.Generator) -> Array:
        return values(shape, rng, 0, 1000, np.uint32)


declare("noise", uniform)
declare("constant", one_value)
