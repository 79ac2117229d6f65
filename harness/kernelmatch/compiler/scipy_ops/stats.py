"""The functions of `scipy.stats.norm`, which give float64 whatever they are given."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import special
from scipy.stats import norm

from kernelmatch.compiler.numpy_ops.elementwise import where
from kernelmatch.compiler.tracing.arrays import as_array
from kernelmatch.compiler.tracing.registry import NoKernelError, handles

_ROOT_TAU = np.sqrt(2 * np.pi)
_OF_SCORES: dict[str, Callable[[Any, Any], Any]] = {
    "pdf": lambda z, scale: np.exp(-(z**2) / 2.0) / _ROOT_TAU / scale,
    "logpdf": lambda z, scale: -(z**2) / 2.0 - np.log(_ROOT_TAU) - np.log(scale),
    "cdf": lambda z, scale: special.ndtr(z),
    "sf": lambda z, scale: special.ndtr(-z),
    "logcdf": lambda z, scale: special.log_ndtr(z),
    "logsf": lambda z, scale: special.log_ndtr(-z),
}


def _real_arrays(*operands: Any) -> list[Any]:
    """Python's numbers become arrays too, so they are not weakly typed."""
    arrays = [*map(as_array, operands)]
    if any(array.dtype.kind in "bc" for array in arrays):
        raise NoKernelError
    return arrays


def _where_valid(result: Any, scale: Any) -> Any:
    return where(scale > 0, result.astype(float), np.nan)[()]


def _of_score(name: str, x: Any, loc: Any = 0, scale: Any = 1) -> Any:
    x, loc, scale = _real_arrays(x, loc, scale)
    return _where_valid(_OF_SCORES[name](((x - loc) / scale).astype(float), scale), scale)


def _quantile(sign: int, q: Any, loc: Any = 0, scale: Any = 1) -> Any:
    q, loc, scale = _real_arrays(q, loc, scale)
    return _where_valid(special.ndtri(q) * sign * scale + loc, scale)


for _name in _OF_SCORES:
    handles(getattr(norm, _name))(partial(_of_score, _name))
handles(norm.ppf)(partial(_quantile, 1))
handles(norm.isf)(partial(_quantile, -1))
