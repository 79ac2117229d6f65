"""NumPy's calls, each written in terms of the IR's few operations. Importing registers them."""

from kernelmatch.compiler.numpy_ops import (
    creation,
    differences,
    elementwise,
    indexing,
    movement,
    products,
    reductions,
    views,
)

__all__ = [
    "creation",
    "differences",
    "elementwise",
    "indexing",
    "movement",
    "products",
    "reductions",
    "views",
]
