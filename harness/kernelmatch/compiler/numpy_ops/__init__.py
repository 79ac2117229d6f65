"""NumPy's calls, each written in terms of the IR's few operations. Importing registers them."""

from kernelmatch.compiler.numpy_ops import (
    composites,
    creation,
    differences,
    elementwise,
    indexing,
    movement,
    positions,
    products,
    reductions,
    views,
)

__all__ = [
    "composites",
    "creation",
    "differences",
    "elementwise",
    "indexing",
    "movement",
    "positions",
    "products",
    "reductions",
    "views",
]
