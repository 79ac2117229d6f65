"""Defines gemm, the in-place matrix product of BLAS, which is the work that a GPU does best."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import kernelmatch as km

Matrix = NDArray[np.floating[Any]]


def matrices(
    shape: tuple[int, int, int], rng: np.random.Generator, *, dtype: str = "float32"
) -> tuple[Matrix, ...]:
    """Return c, a and b, centred on zero so that rounding shows and does not average out."""
    if dtype not in ("float32", "float64"):
        raise km.KernelmatchError(f"gemm takes dtype=float32 or float64, not {dtype}")
    m, n, k = shape
    return tuple(rng.standard_normal(dims, np.dtype(dtype)) for dims in ((m, n), (m, k), (k, n)))


@km.operation(
    inputs=matrices,
    reference_size=(3072, 3072, 3072),
    axes=("m", "n", "k"),
    updates=("c",),
    tolerance="measured",
    flops=lambda c, a, b: 2 * c.size * len(b),
)
def gemm(c: Matrix, a: Matrix, b: Matrix, alpha: float = 1.5, beta: float = 1.0) -> None:
    """c = alpha * a @ b + beta * c, for an m x k matrix a and a k x n matrix b."""
    c[...] = alpha * (a @ b) + beta * c
