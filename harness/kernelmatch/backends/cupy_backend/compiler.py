"""Runs a NumPy function on CuPy, by giving it `cupy` wherever it names `numpy`."""

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from kernelmatch.backends.abilities import DeviceArray
from kernelmatch.backends.abilities.numpy_compiler import (
    Adapter,
    Dtypes,
    RefusedError,
    convert_number,
    with_converted_results,
    with_parameters_by_name,
)
from kernelmatch.backends.numpy_swapper import NumpySwapper
from kernelmatch.core.arrays import Array, has_overlapping_elements
from kernelmatch.core.definitions import Kernel


class CuPyCompiler:
    """The NumpyCompiler of the CuPy backend."""

    def __init__(self, cupy: ModuleType, to_device: Callable[[Array], DeviceArray]) -> None:
        self._cupy, self._to_device = cupy, to_device

    def compile(
        self,
        function: Callable[..., Any],
        dtypes: Dtypes,
        adapt: Adapter | None = None,
        serial: bool = False,
    ) -> Kernel:
        if adapt:
            function = adapt(function)
        swapper = NumpySwapper(
            function, self._cupy, self._to_device, self._wrap_member, "cupyx.scipy"
        )
        call = with_parameters_by_name(function, swapper.function)
        return with_converted_results(call, dtypes, self._convert_result)

    def _wrap_member(self, member: Any) -> Any:
        """An item of an array is a number in NumPy, but here an array, which a shift cannot be."""
        if member is not self._cupy.roll:
            return member

        def roll(a: Any, shift: Any, axis: Any = None) -> Any:
            shifts = tuple(map(int, shift)) if isinstance(shift, tuple | list) else shift
            return member(a, shifts, axis)

        return roll

    def _convert_result(
        self, result: Any, dtype: np.dtype[Any], inputs: Sequence[DeviceArray]
    ) -> Any:
        """Return the result as an array of its own on the card, copied only if it has to be."""
        if isinstance(result, np.ndarray):
            raise RefusedError("its result is a NumPy array, so it was computed on the host")
        if isinstance(result, list):
            result = self._cupy.asarray(result)
        if not isinstance(result, self._cupy.ndarray):
            return convert_number(result, dtype)
        aliases_input = any(0 <= result.data.ptr - x.data.ptr < x.nbytes for x in inputs)
        is_broadcast = not result.flags.c_contiguous and has_overlapping_elements(result)
        if result.dtype != dtype or aliases_input or is_broadcast:
            return result.astype(dtype, order="C")
        return result
