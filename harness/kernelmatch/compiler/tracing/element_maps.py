"""Functions of single elements that `np.vectorize`, Numba or `np.poly1d` applies to arrays."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from kernelmatch.compiler.tracing.registry import dispatch

VECTORIZED, NUMBA_UFUNC = "np.vectorize", "numba.vectorize"
"""The handlers under these keys take the wrapper, the traced function and then the arguments."""


def mapped_callee(function: Any, callee: Callable[[Any], Any]) -> Any:
    """Return what traced code calls in place of such a wrapper, or None if it is something else."""
    if isinstance(function, np.vectorize) and callable(function.pyfunc):
        return partial(dispatch, VECTORIZED, function, callee(function.pyfunc))
    if isinstance(function, np.poly1d):
        return partial(callee(np.polyval), function.coeffs)
    numba_ufuncs = sys.modules.get("numba.np.ufunc.dufunc")
    if numba_ufuncs and isinstance(function, numba_ufuncs.DUFunc):
        return partial(dispatch, NUMBA_UFUNC, function, callee(function.__wrapped__))
    return None
