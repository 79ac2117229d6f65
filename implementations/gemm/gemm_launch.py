"""What the plain kernels share."""

from pathlib import Path
from typing import Any

import numpy as np

THREADS = 256


def source(file: str, dtype: np.dtype[Any]) -> str:
    real = "float" if dtype == np.float32 else "double"
    return f"#define REAL {real}\n{Path(__file__).with_name(file).read_text()}"


def scalars(c: Any, b: Any, alpha: float, beta: float) -> tuple[Any, ...]:
    return c.dtype.type(alpha), c.dtype.type(beta), *map(np.int32, (*c.shape, b.shape[0]))
