"""NumPy arrays as plain memory."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
NUMERIC_KINDS = "biufc"


def native(array: Any) -> Array:
    """C-contiguous and in native byte order, copied only if it has to be."""
    array = np.asarray(array)
    return np.asarray(array, dtype=array.dtype.newbyteorder("="), order="C")


def bytes_of(array: Array) -> Array:
    """A contiguous array's memory."""
    return array.reshape(-1).view(np.uint8)
