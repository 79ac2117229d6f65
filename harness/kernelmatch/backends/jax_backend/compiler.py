"""Runs a NumPy function under jax.jit, by giving it `jax.numpy` wherever it names `numpy`."""

import operator
from collections.abc import Callable
from functools import cache, reduce
from typing import Any

import numpy as np

from kernelmatch.backends.abilities.numpy_compiler import (
    Adapter,
    Dtypes,
    RefusedError,
    outputs_among,
    with_parameters_by_name,
)
from kernelmatch.backends.abilities.settings import KernelSettings
from kernelmatch.backends.jax_backend.mutable_array import (
    GlobalArray,
    MutableArray,
    unwrap,
    wrap_function,
)
from kernelmatch.backends.jax_backend.trace_checks import checked_trace
from kernelmatch.backends.numpy_swapper import NumpySwapper
from kernelmatch.core.definitions import Kernel

_TRACED_TYPE_CHOICES: tuple[tuple[type, ...], ...] = (
    (float, complex, np.inexact, int, np.integer, np.bool_),
    (float, complex, np.inexact),
    (),
)
"""The types of parameter that are traced and not static, in the order that they are tried. JAX must
know the value of one that sets a shape, a branch or a loop, and then compiles for each value."""


class JaxCompiler:
    """The NumpyCompiler of the JAX backend."""

    def __init__(self, settings: KernelSettings, device: Any) -> None:
        self._settings, self._device = settings, device

    def compile(
        self,
        function: Callable[..., Any],
        dtypes: Dtypes,
        adapt: Adapter | None = None,
        serial: bool = False,
    ) -> Kernel:
        if adapt:
            function = adapt(function)
        checks_indices = not self._settings.is_measuring
        with self._settings.applied():
            return _JittedKernel(function, dtypes, self._device, checks_indices)


class _JittedKernel:
    """A kernel that returns the function's outputs, and then the inputs that it wrote to."""

    def __init__(
        self, function: Callable[..., Any], dtypes: Dtypes, device: Any, checks_indices: bool
    ) -> None:
        import jax

        def to_device(array: Any) -> MutableArray:
            return GlobalArray(jax.device_put(array.copy(), device))

        swapped = NumpySwapper(function, jax.numpy, to_device, wrap_function, "jax.scipy").function
        self._function = with_parameters_by_name(function, swapped)
        self._jax, self._dtypes, self._checks_indices = jax, dtypes, checks_indices
        self._jit = cache(lambda static: jax.jit(self._trace, static_argnames=static))
        self._traced_type_choices = list(_TRACED_TYPE_CHOICES)
        self._written_inputs: set[int] = set()
        """These are kept from trace to trace, since at a small size a loop may write nothing."""

    def __call__(self, /, *arrays: Any, **parameters: Any) -> Any:
        results, is_out_of_bounds = self._call_jitted(arrays, parameters)
        if is_out_of_bounds:
            raise IndexError("an index is out of bounds")
        # JAX may hand an input through without a copy, if the function returns it as it came.
        results = [r.copy() if any(r is array for array in arrays) else r for r in results]
        return results[0] if len(results) == 1 else tuple(results)

    def _call_jitted(self, arrays: tuple[Any, ...], parameters: dict[str, Any]) -> Any:
        """Call the function, making more of its parameters static for as long as that may help."""
        while True:
            traced_types = self._traced_type_choices[0]
            static = tuple(k for k, v in parameters.items() if not isinstance(v, traced_types))
            try:
                return self._jit(static)(*arrays, **parameters)
            except Exception as error:
                may_need_values = isinstance(error, TypeError | IndexError | ValueError)
                if not may_need_values or len(static) == len(parameters):
                    _drop_traceback_note(error)
                    raise
                del self._traced_type_choices[0]

    def _trace(self, /, *arrays: Any, **parameters: Any) -> tuple[list[Any], Any]:
        """Return the results, and whether an index was out of bounds (None if none is checked)."""
        jax = self._jax
        if jax.config.jax_disable_jit:
            raise RefusedError("jax.jit is turned off, so the work would be done step by step")
        inputs = [MutableArray(array, is_input=True) for array in arrays]
        kwargs = {
            name: MutableArray(value) if isinstance(value, jax.Array) else value
            for name, value in parameters.items()
        }
        with checked_trace(self._checks_indices, bool(arrays)) as trace:
            returned = outputs_among(self._function(*inputs, **kwargs), len(self._dtypes), inputs)
        outputs = [jax.numpy.asarray(unwrap(output)) for output in returned]
        if len(outputs) == len(self._dtypes):
            outputs = [o.astype(dtype) for o, dtype in zip(outputs, self._dtypes, strict=True)]
        self._written_inputs |= {index for index, array in enumerate(inputs) if array.was_written}
        results = [*outputs, *(inputs[index].value for index in sorted(self._written_inputs))]
        if not trace.out_of_bounds:
            return results, None
        return results, reduce(operator.or_, trace.out_of_bounds)


def _drop_traceback_note(error: Exception) -> None:
    """JAX adds a note about its traceback, which would end up in a reason that shows none."""
    notes = getattr(error, "__notes__", ())
    error.__notes__ = [note for note in notes if "JAX_TRACEBACK_FILTERING" not in note]
