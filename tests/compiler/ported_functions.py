"""Functions that have ports, each with its generator of inputs."""

import math

import numpy as np
from porting_kit import BENCHMARKS, images

CASES = {}


def case(inputs, **options):
    def register(function):
        CASES[function.__name__] = function, inputs, options
        return function

    return register


for _name, _count in {"ndvi": 2, "stretch": 1, "haversine": 4, "rms": 2}.items():
    case(images(_count))(getattr(BENCHMARKS, _name))
for _name in "laplacian", "mean3x3", "threshold":
    case(images())(getattr(BENCHMARKS, _name))


def _with_holes(shape, rng):
    x = rng.normal(size=shape).astype(np.float32)
    return np.where(rng.random(shape) < 0.002, np.float32(np.nan), x), rng.integers(
        -9, 9, shape, "i2"
    )


def _colours(shape, rng):
    return rng.integers(0, 256, (*shape, 3), np.uint8), rng.random(3, np.float32)


def _crossed(shape, rng):
    return (
        rng.random(shape, np.float32),
        rng.random(shape[0]),
        rng.random((1, shape[1]), np.float32),
    )


@case(images(2), updates=("u",))
def diffuse(u, source, rate=0.2):
    """It reads what it writes."""
    u[1:-1, 1:-1] += rate * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
    u[0] = source[0]
    u[:, -1] = 0
    np.multiply(u, source, out=u, where=source > 0.5)


@case(_colours)
def balance(picture, gains, offset=3):
    grey = np.zeros(picture.shape[:2], np.float32)
    for band in range(picture.shape[2]):
        grey += picture[..., band] * gains[band]
    result = np.clip(picture * gains + offset, 0, 255).astype(np.uint8)
    result[..., 1] = picture[..., 0] + offset
    result[picture[..., 2] > 200] = 7
    return result, grey


def _gain(sigma):
    return 1 / math.sqrt(2 * math.pi * sigma)


@case(_crossed)
def weigh(x, rows, columns, sigma=1.5):
    weighed = x * rows[:, None] + columns * np.float32(_gain(sigma))
    return weighed - x[0, 0] + x[::-1] / len(x), x.T[::2] * 2


@case(_with_holes)
def extremes(x, counts):
    return x.min(), np.max(counts), counts[x > 0].sum()


@case(images())
def standardise(x):
    return (x - x.mean()) / (float(np.sqrt(np.mean(x * x))) + 1)


@case(images(), reference_size=(8, 64, 64))
def frames(stack):
    mean = stack.mean(axis=0)
    return mean, stack - mean + (stack > 0.5).sum(axis=0).astype(np.float32) * stack.max(0)


@case(images(2, np.float64), reference_size=100_000, updates=("y",))
def smooth(y, x, passes=2):
    for _ in range(passes):
        x = x.copy()
        x[1:-1] = (x[:-2] + x[2:]) / 2
    y[x > 0.5] -= x[x > 0.5] ** 2
    return np.sum(np.diff(x) ** 2) if x.size > 1 else x.sum()
