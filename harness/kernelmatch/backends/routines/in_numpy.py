"""Each routine in NumPy. This defines what it means, and is what runs on the host."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

from kernelmatch.core.arrays import Array


def _matmul(a: Array, b: Array, transposed: str = "", out: Array | None = None) -> Any:
    """Multiply two stacks of matrices. `transposed` names those that are stored by columns."""
    return np.matmul(a.mT if "a" in transposed else a, b.mT if "b" in transposed else b, out=out)


def _fft(a: Array, function: str, s: tuple[int, ...], axes: tuple[int, ...]) -> Any:
    """Transform without scaling. `function` is such as "numpy.fft.irfftn" or "scipy.fft.fftn"."""
    module, _, name = function.rpartition(".")
    norm = "forward" if name.startswith("i") else "backward"
    return getattr(import_module(module), name)(a, s, axes, norm)


def _slogdet(a: Array) -> Any:
    """Return the signs and the logarithms as one array, since a routine has one result."""
    return np.stack(np.linalg.slogdet(a))


IN_NUMPY: dict[str, Callable[..., Any]] = {
    "matmul": _matmul,
    "fft": _fft,
    "sort": np.sort,
    "argsort": np.argsort,
    "slogdet": _slogdet,
    "eigvalsh": lambda a, triangle: np.linalg.eigvalsh(a, triangle),
    "solve": np.linalg.solve,
    "inv": np.linalg.inv,
    "cholesky": np.linalg.cholesky,
    "det": np.linalg.det,
    "svdvals": np.linalg.svdvals,
}
