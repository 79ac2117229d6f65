"""Defines log10, the simplest elementwise operation and a common stretch for CCD frames."""

import numpy as np
from numpy.typing import NDArray

import kernelmatch as km

Image = NDArray[np.float32]


def ccd_counts(shape: tuple[int, int], rng: np.random.Generator) -> Image:
    return 1 + 65534 * rng.random(shape, np.float32)


def special_values(shape: tuple[int, int], rng: np.random.Generator) -> Image:
    values = np.array([0.0, -0.0, -1.0, np.nan, np.inf, -np.inf, 1.0, 1e-40, 3e38], np.float32)
    return rng.choice(values, shape)


def near_one(shape: tuple[int, int], rng: np.random.Generator) -> Image:
    """Return values with logarithms near zero, where fast math loses most of its digits."""
    return rng.uniform(0.99, 1.01, shape).astype(np.float32)


def every_magnitude(shape: tuple[int, int], rng: np.random.Generator) -> Image:
    return (10 ** rng.uniform(-37, 38, shape)).astype(np.float32)


@km.operation(
    inputs=ccd_counts,
    ulps=6,  # OpenCL allows 3, and NumPy's own float32 result can be 3.5 off.
    edge_cases={
        "zeros, negatives, NaN and infinity": special_values,
        "values near one": near_one,
        "every magnitude": every_magnitude,
    },
    datasets=["stars"],
    by_rows=True,
)
def log10(image: Image) -> Image:
    """Base-10 logarithm of each pixel; 0 gives -inf and a negative gives NaN."""
    return np.log10(image, dtype=np.float64).astype(np.float32)
