"""Each routine in NumPy. This defines what it means, and is what runs on the host."""

from importlib import import_module
from typing import Any

import numpy as np

from kernelmatch.core.arrays import Array


def matmul(a: Array, b: Array, transposed: str = "", out: Array | None = None) -> Any:
    """Multiply two stacks of matrices. `transposed` names those that are stored by columns."""
    return np.matmul(a.mT if "a" in transposed else a, b.mT if "b" in transposed else b, out=out)


def fft(a: Array, function: str, s: tuple[int, ...], axes: tuple[int, ...]) -> Any:
    """Transform without scaling. `function` is such as "numpy.fft.irfftn" or "scipy.fft.fftn"."""
    module, _, name = function.rpartition(".")
    norm = "forward" if name.startswith("i") else "backward"
    return getattr(import_module(module), name)(a, s, axes, norm)


def sort(a: Array) -> Any:
    return np.sort(a)


def argsort(a: Array, kind: Any) -> Any:
    return np.argsort(a, kind=kind)


def slogdet(a: Array) -> Any:
    """Return the signs and the logarithms as one array, since a routine has one result."""
    return np.stack(np.linalg.slogdet(a))


def eigvalsh(a: Array, triangle: Any) -> Any:
    return np.linalg.eigvalsh(a, triangle)


solve, inv, cholesky = np.linalg.solve, np.linalg.inv, np.linalg.cholesky
det, svdvals = np.linalg.det, np.linalg.svdvals
