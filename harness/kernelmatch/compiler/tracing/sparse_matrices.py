"""SciPy's sparse matrices that are the same in every call, such as arguments and globals.

Traced code holds the real matrix, and a port gets its arrays as they are at each use.
"""

import sys
from typing import Any

from kernelmatch.compiler.refusal import Refusal
from kernelmatch.compiler.tracing.arrays import TracedArray
from kernelmatch.compiler.tracing.recording import RECORDING
from kernelmatch.compiler.tracing.registry import dispatch

SPARSE_PRODUCT = "sparse product"
"""The handler under this key takes a sparse matrix and a vector or a dense matrix."""
_CHANGING_METHODS = [
    "__setitem__",
    "__iadd__",
    "__isub__",
    "__imul__",
    "__itruediv__",
    "setdiag",
    "resize",
]


def is_sparse(value: Any) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and bool(sparse.issparse(value))


def sparse_method(matrix: Any, method: str, *args: Any) -> Any:
    """Trace a product with an array. Return NotImplemented for any other call."""
    if method in _CHANGING_METHODS and RECORDING.get().scope.depth:
        # A snapshot cannot put the matrix back, and the trace runs a block any number of times.
        raise Refusal("changing a sparse matrix in a loop or a branch", "build it beforehand")
    if len(args) != 1 or not isinstance(args[0], TracedArray):
        return NotImplemented
    (dense,), is_matrix = args, isinstance(matrix, sys.modules["scipy.sparse"].spmatrix)
    if matrix.ndim != 2 or dense.ndim not in (1, 2):
        return NotImplemented
    if method in ("dot", "__matmul__") or (is_matrix and method == "__mul__"):
        return dispatch(SPARSE_PRODUCT, matrix, dense)
    if method == "__rmatmul__" or (is_matrix and method == "__rmul__"):
        return dispatch(SPARSE_PRODUCT, matrix.T, dense.T).T
    return NotImplemented
