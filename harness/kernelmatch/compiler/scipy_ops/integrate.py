"""`scipy.integrate`'s trapezoid rule, on samples."""

from typing import Any

import numpy as np
from scipy import integrate

from kernelmatch.compiler.numpy_ops.views import moveaxis
from kernelmatch.compiler.tracing.arrays import as_array
from kernelmatch.compiler.tracing.recording import RECORDING
from kernelmatch.compiler.tracing.registry import HANDLERS, NoKernelError, handles

handles(integrate.trapezoid)(HANDLERS[np.trapezoid][0])


@handles(integrate.cumulative_trapezoid)
def _cumulative(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1, initial: Any = None) -> Any:
    y = moveaxis(as_array(y), axis, -1)
    if as_array(dx).ndim or (x is not None and as_array(x).ndim not in (1, y.ndim)):
        raise NoKernelError
    if initial is not None and initial != 0:
        raise NoKernelError
    RECORDING.get().require(y.lengths[-1] - 1)
    if x is not None:
        dx = np.diff(as_array(x) if as_array(x).ndim == 1 else moveaxis(as_array(x), axis, -1))
    sums = np.cumsum(dx * (y[..., 1:] + y[..., :-1]) / 2.0, -1)
    if initial is not None:
        sums = np.concatenate([np.zeros_like(y[..., :1], sums.dtype), sums], -1)
    return moveaxis(sums, -1, axis)
