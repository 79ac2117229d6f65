"""`scipy.signal`'s direct convolution and correlation of images."""

from functools import partial
from typing import Any

import numpy as np
from scipy import signal

from kernelmatch.compiler.ir.index import ZERO
from kernelmatch.compiler.numpy_ops.sliding import correlated
from kernelmatch.compiler.tracing.arrays import as_array
from kernelmatch.compiler.tracing.recording import RECORDING
from kernelmatch.compiler.tracing.registry import NoKernelError, handles

_BOUNDARIES = {"fill": "constant", "wrap": "wrap", "symm": "symmetric"}


def _filter_2d(
    is_convolution: bool,
    in1: Any,
    in2: Any,
    mode: Any = "full",
    boundary: Any = "fill",
    fillvalue: Any = 0,
) -> Any:
    image: Any = as_array(in1)
    weights: Any = as_array(in2)
    if (image.ndim, weights.ndim) != (2, 2) or boundary not in _BOUNDARIES:
        raise NoKernelError
    margins = []
    for length, size in zip(image.lengths, weights.lengths, strict=True):
        before = size // 2 if is_convolution else (size - 1) // 2
        known = {"full": (size - 1,) * 2, "same": (before, size - 1 - before), "valid": (ZERO,) * 2}
        # SciPy swaps the two arrays if the weights are the larger.
        if mode not in known or (mode == "valid" and RECORDING.get().example(length - size) < 0):
            raise NoKernelError
        margins.append(known[mode])
    if np.result_type(image.dtype, weights.dtype).kind == "b":
        raise NoKernelError
    weights = weights[::-1, ::-1] if is_convolution else weights
    weights = np.conj(weights) if weights.dtype.kind == "c" and not is_convolution else weights
    return correlated(image, weights, margins, _BOUNDARIES[boundary], fillvalue)


handles(signal.convolve2d)(partial(_filter_2d, True))
handles(signal.correlate2d)(partial(_filter_2d, False))
