"""`scipy.special`'s element-wise functions, and its sums of exponentials."""

from functools import partial
from typing import Any

import numpy as np
from scipy import special

from kernelmatch.compiler.kernels.special_math import SPECIAL_MEANINGS
from kernelmatch.compiler.numpy_ops.elementwise import call_ufunc, where
from kernelmatch.compiler.tracing.arrays import as_array
from kernelmatch.compiler.tracing.registry import NoKernelError, handles

for _name in (*SPECIAL_MEANINGS, "cbrt", "exp2", "expm1", "log1p"):
    handles(getattr(special, _name))(partial(call_ufunc, getattr(special, _name)))
if hasattr(special, "softplus"):  # It came with SciPy 1.15.
    handles(special.softplus)(lambda x: np.logaddexp(0, as_array(x)))


def _real(x: Any) -> Any:
    if as_array(x).dtype.kind in "bc":
        raise NoKernelError
    return as_array(x)


def _largest(x: Any, axis: Any) -> Any:
    return np.max(x, axis, keepdims=axis is not None)


@handles(special.softmax)
def _softmax(x: Any, axis: Any = None) -> Any:
    x = _real(x)
    weights = np.exp(x - _largest(x, axis))
    return weights / np.sum(weights, axis, keepdims=axis is not None)


@handles(special.log_softmax)
def _log_softmax(x: Any, axis: Any = None) -> Any:
    x = _real(x)
    largest = _largest(x, axis)
    shifted = x - where(np.isfinite(largest), largest, 0)
    return shifted - np.log(np.sum(np.exp(shifted), axis, keepdims=axis is not None))


@handles(special.logsumexp)
def _logsumexp(a: Any, axis: Any = None, b: Any = None, keepdims: Any = False) -> Any:
    a = np.atleast_1d(_real(a))
    if b is not None:
        raise NoKernelError
    a = a.astype(np.result_type(a.dtype, 1.0))
    largest = np.max(a, axis, keepdims=keepdims)
    # The largest terms are counted apart, so that log1p keeps the digits of the others.
    is_largest = a == _largest(a, axis)
    ties = np.sum(is_largest, axis, a.dtype, keepdims=keepdims)
    rest = np.sum(where(is_largest, 0, np.exp(a - _largest(a, axis))), axis, keepdims=keepdims)
    total = np.log1p(rest / ties) + np.log(ties) + largest
    return where(np.isfinite(largest), total, largest)[()]
