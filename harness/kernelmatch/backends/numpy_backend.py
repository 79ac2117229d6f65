"""NumPy."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kernelmatch.backends.host_base import HostBackend, finished
from kernelmatch.backends.numpy_adapter import Dtypes, finishing, with_parameters_by_name
from kernelmatch.core.arrays import Array
from kernelmatch.core.definitions import Kernel


class NumpyBackend(HostBackend):
    name, usual_rank, as_is_name = "numpy", 2, "plain"

    def __init__(self, device: str | None) -> None:
        self.describe(1, {})

    def run_test_kernel(self, out: Array, x: Array) -> None:
        np.add(x, x, out=out)

    def take(self, function: Callable[..., Any], dtypes: Dtypes) -> Kernel:
        return finishing(with_parameters_by_name(function, function), dtypes, _in_own_dtype)


def _in_own_dtype(item: Any, dtype: np.dtype[Any], inputs: Sequence[Array]) -> Any:
    """The function's result is right as it is, even where other values give it another dtype."""
    is_numpy = isinstance(item, np.ndarray | np.generic)
    return finished(item, item.dtype.newbyteorder("=") if is_numpy else dtype, inputs)
