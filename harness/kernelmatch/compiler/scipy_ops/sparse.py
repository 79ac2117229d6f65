"""The product of a constant sparse matrix and an array, as a loop over compressed rows."""

from typing import Any

import numpy as np
from scipy import sparse

from kernelmatch.compiler.ir.index import Index, Shape
from kernelmatch.compiler.numpy_ops.creation import spread
from kernelmatch.compiler.numpy_ops.element_loops import for_each, read_index
from kernelmatch.compiler.tracing.arrays import TracedArray, as_array
from kernelmatch.compiler.tracing.host_objects import HostObject
from kernelmatch.compiler.tracing.loops import run_loop
from kernelmatch.compiler.tracing.recording import RECORDING
from kernelmatch.compiler.tracing.registry import handles
from kernelmatch.compiler.tracing.sparse_matrices import SPARSE_PRODUCT


@handles(sparse.issparse)
def _issparse(x: Any) -> bool:
    return isinstance(x, HostObject) and bool(sparse.issparse(x.as_variable().example))


@handles(SPARSE_PRODUCT)
def _product(matrix: Any, dense: TracedArray) -> Any:
    rows, dtype = matrix.tocsr(copy=True), np.result_type(matrix.dtype, dense.dtype)
    rows.check_format()  # The kernel does not check the columns that it reads.
    RECORDING.get().equate(dense.lengths[0], Index.of(rows.shape[1]))
    result = spread((Index.of(rows.shape[0]), *dense.lengths[1:]), 0, dtype)
    if not rows.nnz:
        return result
    ends, columns, weights = map(as_array, (rows.indptr, rows.indices, rows.data.astype(dtype)))
    dense = dense.astype(dtype)

    def sum_row(index: Shape) -> None:
        start, stop = (read_index(ends.element((index[0] + n,)).read(), "end") for n in (0, 1))

        def add_term(position: Index) -> None:
            column = read_index(columns.element((start + position,)).read(), "column")
            weight, cell = weights.element((start + position,)), result.element(index)
            term = np.multiply(weight, dense.element((column, *index[1:])))
            cell.write((cell + term).read())

        run_loop(stop - start, add_term)

    for_each(result.lengths, sum_row)
    return result
