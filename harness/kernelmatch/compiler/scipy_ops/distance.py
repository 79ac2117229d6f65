"""`scipy.spatial.distance.cdist`, as a broadcast difference and a reduction."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.spatial import distance

from kernelmatch.compiler.tracing.arrays import as_array
from kernelmatch.compiler.tracing.recording import RECORDING
from kernelmatch.compiler.tracing.registry import NoKernelError, handles

_METRICS: dict[str, Callable[[Any], Any]] = {
    "sqeuclidean": lambda gaps: np.sum(gaps * gaps, 0),
    "euclidean": lambda gaps: np.sqrt(np.sum(gaps * gaps, 0)),
    "cityblock": lambda gaps: np.sum(abs(gaps), 0),
}


@handles(distance.cdist)
def _cdist(XA: Any, XB: Any, metric: Any = "euclidean") -> Any:
    a: Any = as_array(XA)
    b: Any = as_array(XB)
    if metric not in _METRICS or (a.ndim, b.ndim) != (2, 2) or "c" in a.dtype.kind + b.dtype.kind:
        raise NoKernelError
    RECORDING.get().equate(a.lengths[1], b.lengths[1])
    RECORDING.get().fix_if_short(a.lengths[1])
    # The coordinates lead, so that one thread sums them for each pair of points.
    return _METRICS[metric](a.T[:, :, None].astype(float) - b.T[:, None, :].astype(float))
