"""NumPy's calls, each written in terms of the IR's few operations. Importing registers them."""

from kernelmatch.compiler.numpy_ops import (
    composites,
    creation,
    differences,
    elementwise,
    fourier,
    indexing,
    linear_algebra,
    movement,
    positions,
    products,
    reductions,
    sorting,
    views,
)

__all__ = [
    "composites",
    "creation",
    "differences",
    "elementwise",
    "fourier",
    "indexing",
    "linear_algebra",
    "movement",
    "positions",
    "products",
    "reductions",
    "sorting",
    "views",
]
