"""Prepares the source and the scalar arguments of the plain gemm kernels."""

from pathlib import Path
from typing import Any

import numpy as np

THREADS = 256


def typed_source(file: str, dtype: np.dtype[Any]) -> str:
    """Return the text of a kernel file, with REAL defined as the C type for `dtype`."""
    real = "float" if dtype == np.float32 else "double"
    return f"#define REAL {real}\n{Path(__file__).with_name(file).read_text()}"


def scalars(c: Any, b: Any, alpha: float, beta: float) -> tuple[Any, ...]:
    """Return alpha, beta, m, n and k in the types that the kernels take."""
    return c.dtype.type(alpha), c.dtype.type(beta), *map(np.int32, (*c.shape, b.shape[0]))
