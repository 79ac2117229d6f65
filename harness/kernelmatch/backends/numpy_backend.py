"""The NumPy backend, which is the baseline for all of the others."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kernelmatch.backends.abilities.numpy_compiler import (
    Adapter,
    Dtypes,
    with_converted_results,
    with_parameters_by_name,
)
from kernelmatch.backends.host import HostBackend, convert_host_result
from kernelmatch.core.arrays import Array
from kernelmatch.core.definitions import Kernel


class NumpyBackend(HostBackend):
    """Runs NumPy code on the CPU."""

    name = "numpy"
    usual_rank = 2
    as_is_name = "plain"
    runs_custom_kernels = False

    def open(self, device: str | None) -> None:
        self.open_cpu(threads=1, versions={})
        self.numpy_compiler = _DirectCall()

    def run_test_kernel(self, out: Array, x: Array) -> None:
        np.add(x, x, out=out)


class _DirectCall:
    """A NumpyCompiler that compiles nothing: its kernel calls the function itself."""

    def compile(
        self,
        function: Callable[..., Any],
        dtypes: Dtypes,
        adapt: Adapter | None = None,
        serial: bool = False,
    ) -> Kernel:
        call = adapt(function) if adapt else with_parameters_by_name(function, function)
        return with_converted_results(call, dtypes, _keep_dtype)


def _keep_dtype(result: Any, dtype: np.dtype[Any], inputs: Sequence[Array]) -> Any:
    """The function's result is right as it is, even if these values gave it another dtype."""
    if isinstance(result, np.ndarray | np.generic):
        dtype = result.dtype.newbyteorder("=")
    return convert_host_result(result, dtype, inputs)
