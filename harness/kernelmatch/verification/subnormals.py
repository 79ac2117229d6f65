"""Finds subnormal numbers, and flushes them to zero as JAX and fast-math kernels do."""

import numpy as np

from kernelmatch.core.arrays import Array


def has_subnormals(array: Array) -> bool:
    return _can_be_flushed(array) and any(
        _is_subnormal(part).any() for part in _real_and_imaginary(array)
    )


def flush_subnormals(array: Array) -> Array:
    if not has_subnormals(array):
        return array
    copy = np.array(array)
    for part in _real_and_imaginary(copy):
        np.multiply(part, 0, out=part, where=_is_subnormal(part))  # This keeps the sign.
    return copy


def _can_be_flushed(array: Array) -> bool:
    """Half precision is computed in float32, where its subnormal numbers are normal."""
    return array.dtype.kind in "fc" and array.dtype != np.float16


def _real_and_imaginary(array: Array) -> tuple[Array, ...]:
    return (array.real, array.imag) if array.dtype.kind == "c" else (array,)


def _is_subnormal(values: Array) -> Array:
    return np.asarray((np.abs(values) < np.finfo(values.dtype).tiny) & (values != 0))
