"""The calls of `np.linalg` whose results are unique. Those with free signs are host steps."""

from typing import Any

import numpy as np

from kernelmatch.compiler.ir.index import Index, Shape
from kernelmatch.compiler.ir.values import Value
from kernelmatch.compiler.numpy_ops.contraction import contract_in_pairs
from kernelmatch.compiler.numpy_ops.creation import diagonal_offsets
from kernelmatch.compiler.numpy_ops.small_systems import is_small, small_determinant, small_solution
from kernelmatch.compiler.tracing import build
from kernelmatch.compiler.tracing.arrays import TracedArray, as_array, value_of
from kernelmatch.compiler.tracing.library_calls import (
    leave_constants_to_numpy,
    record_library_call,
)
from kernelmatch.compiler.tracing.recording import RECORDING
from kernelmatch.compiler.tracing.registry import NoKernelError, handles

_SlogdetResult = type(np.linalg.slogdet(np.ones((0, 0))))


def _dtype(*arrays: TracedArray) -> Any:
    return np.result_type(*(a.dtype if a.dtype.kind in "fc" else np.float64 for a in arrays))


def _matrices(a: Any, *others: TracedArray, is_square: bool = True) -> Value:
    """Return a stack of matrices, in the dtype of the results."""
    a = as_array(a)
    if a.ndim < 2:
        raise NoKernelError
    leave_constants_to_numpy(*(array.read() for array in (a, *others)))
    if is_square:
        RECORDING.get().equate(*a.lengths[-2:])
    return value_of(a, _dtype(a, *others))


def _borrowed(
    routine: str, *operands: Value, shape: Shape, is_real: bool = False, **options: Any
) -> TracedArray:
    dtype = np.finfo(operands[0].dtype).dtype if is_real else operands[0].dtype
    value = record_library_call(routine, f"np.linalg.{routine}", operands, shape, dtype, **options)
    return TracedArray(value, is_number=not shape)


@handles(np.linalg.solve)
def _solve(a: Any, b: Any) -> Any:
    b = as_array(b)
    if not b.ndim:
        raise NoKernelError
    left = _matrices(a, b)
    right = value_of(b[:, None] if b.ndim == 1 else b, left.dtype)
    RECORDING.get().equate(left.shape[-1], right.shape[-2])
    stack = build.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    left, right = (build.broadcast_to(own, stack + own.shape[-2:]) for own in (left, right))
    if is_small(TracedArray(left)) and is_small(TracedArray(right)):
        solution = small_solution(TracedArray(left), TracedArray(right)).astype(left.dtype)
    else:
        solution = _borrowed("solve", left, right, shape=right.shape)
    return solution[..., 0].copy() if b.ndim == 1 else solution


@handles(np.linalg.inv)
def _inv(a: Any) -> Any:
    matrices = _matrices(a)
    if is_small(TracedArray(matrices)):
        identity = diagonal_offsets(*matrices.shape[-2:]) == 0
        return _solve(TracedArray(matrices), identity)
    return _borrowed("inv", matrices, shape=matrices.shape)


@handles(np.linalg.cholesky)
def _cholesky(a: Any, /, *, upper: Any = False) -> Any:
    matrices = _matrices(a)
    if upper:
        return np.swapaxes(_cholesky(np.swapaxes(as_array(a), -1, -2)), -1, -2).copy()
    return _borrowed("cholesky", matrices, shape=matrices.shape)


@handles(np.linalg.det)
def _det(a: Any) -> Any:
    matrices = _matrices(a)
    if is_small(TracedArray(matrices)):
        return small_determinant(TracedArray(matrices)).astype(matrices.dtype)[()]
    return _borrowed("det", matrices, shape=matrices.shape[:-2])


@handles(np.linalg.slogdet)
def _slogdet(a: Any) -> Any:
    matrices = _matrices(a)
    both = _borrowed("slogdet", matrices, shape=(Index.of(2), *matrices.shape[:-2]))
    return _SlogdetResult(both[0].copy(), both[1].real.copy())


@handles(np.linalg.eigvalsh)
def _eigvalsh(a: Any, UPLO: Any = "L") -> Any:
    if UPLO not in ("L", "U"):
        raise NoKernelError
    matrices = _matrices(a)
    return _borrowed("eigvalsh", matrices, shape=matrices.shape[:-1], is_real=True, triangle=UPLO)


@handles(np.linalg.svdvals)
def _svdvals(x: Any) -> Any:
    recording, matrices = RECORDING.get(), _matrices(x, is_square=False)
    *stack, rows, columns = matrices.shape
    least = min(map(recording.example, (rows, columns)))
    count = rows if rows == columns else recording.derive(f"min({rows}, {columns})", least)
    return _borrowed("svdvals", matrices, shape=(*stack, count), is_real=True)


@handles(np.linalg.svd)
def _svd(a: Any, full_matrices: Any = True, compute_uv: Any = True) -> Any:
    if compute_uv:
        raise NoKernelError
    return _svdvals(a)


@handles(np.linalg.multi_dot)
def _multi_dot(arrays: Any) -> Any:
    if not isinstance(arrays, tuple | list) or len(arrays) < 2:
        raise NoKernelError
    factors, last = [*map(as_array, arrays)], len(arrays)
    labels = [[position, position + 1] for position in range(last)]
    labels[0] = labels[0][-factors[0].ndim :]
    labels[-1] = labels[-1][: factors[-1].ndim]
    if any(factor.ndim != len(own) for factor, own in zip(factors, labels, strict=True)):
        raise NoKernelError
    for position in range(1, last):
        RECORDING.get().equate(factors[position - 1].lengths[-1], factors[position].lengths[0])
    kept = [*labels[0][:-1], *labels[-1][1:]]
    return contract_in_pairs("np.linalg.multi_dot", factors, labels, kept)


@handles(np.linalg.matrix_power)
def _matrix_power(a: Any, n: Any) -> Any:
    a = as_array(a)
    if type(n) is not int or abs(n) < 1 or n == 1 or a.ndim < 2:
        raise NoKernelError
    RECORDING.get().equate(*a.lengths[-2:])
    square, n = (np.linalg.inv(a), -n) if n < 0 else (a, n)
    power = None
    while n:
        if n % 2:
            power = square if power is None else power @ square
        n //= 2
        square = square @ square if n else square
    return power
