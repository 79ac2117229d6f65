"""A NumPy function under jax.jit."""

import operator
from collections.abc import Callable
from functools import cache, reduce
from typing import Any

import numpy as np

from kernelmatch.backends.function_copier import NumpySwapper
from kernelmatch.backends.jax_tracing import tracing
from kernelmatch.backends.jax_writable import Writable, adapted, unwrapped
from kernelmatch.backends.numpy_adapter import (
    Dtypes,
    RefusedError,
    outputs_among,
    with_parameters_by_name,
)

_TRACED: tuple[tuple[type, ...], ...] = (
    (float, complex, np.inexact, int, np.integer, np.bool_),
    (float, complex, np.inexact),
    (),
)
"""The kinds of parameter that stay arguments, in the order tried. JAX must know the value of one
that sets a shape, a branch or a loop, and then compiles again for each value."""


def _drop_traceback_note(error: Exception) -> None:
    """JAX adds a note about its traceback, which would end up in a reason that shows none."""
    notes = getattr(error, "__notes__", ())
    error.__notes__ = [note for note in notes if "JAX_TRACEBACK_FILTERING" not in note]


class JittedFunction:
    """A kernel that returns the function's outputs, and then the inputs that it wrote to."""

    def __init__(
        self, function: Callable[..., Any], dtypes: Dtypes, place: Any, checks_indices: bool
    ) -> None:
        import jax

        def constant(array: Any) -> Writable:
            return Writable(jax.device_put(array.copy(), place))

        swapped = NumpySwapper(function, jax.numpy, constant, adapted).function
        self._jax, self._function, self._dtypes = (
            jax,
            with_parameters_by_name(function, swapped),
            dtypes,
        )
        self._jitted = cache(lambda fixed: jax.jit(self._trace, static_argnames=fixed))
        self._kinds, self._checks_indices = list(_TRACED), checks_indices
        self._written: set[int] = set()
        """Kept from trace to trace, since at a small size a loop may write nothing."""

    def __call__(self, /, *arrays: Any, **parameters: Any) -> Any:
        while True:
            fixed = tuple(k for k, v in parameters.items() if not isinstance(v, self._kinds[0]))
            try:
                results, out_of_bounds = self._jitted(fixed)(*arrays, **parameters)
                break
            except Exception as error:
                may_need_values = isinstance(error, TypeError | IndexError | ValueError)
                if not may_need_values or len(fixed) == len(parameters):
                    _drop_traceback_note(error)
                    raise
                del self._kinds[0]
        if out_of_bounds:
            raise IndexError("an index is out of bounds")
        # An input that is returned as it came may be handed through without a copy.
        own = [each.copy() if any(each is a for a in arrays) else each for each in results]
        return own[0] if len(own) == 1 else tuple(own)

    def _trace(self, /, *arrays: Any, **parameters: Any) -> tuple[list[Any], Any]:
        """Returns the results, and whether an index was out of bounds if any is checked."""
        jax = self._jax
        if jax.config.jax_disable_jit:
            raise RefusedError("jax.jit is turned off, so the work would be done step by step")
        inputs = [Writable(each, is_input=True) for each in arrays]
        named = {k: Writable(v) if isinstance(v, jax.Array) else v for k, v in parameters.items()}
        with tracing(self._checks_indices) as trace:
            items = outputs_among(self._function(*inputs, **named), len(self._dtypes), inputs)
        outputs = [jax.numpy.asarray(unwrapped(each)) for each in items]
        if len(outputs) == len(self._dtypes):
            outputs = [each.astype(to) for each, to in zip(outputs, self._dtypes, strict=True)]
        self._written |= {place for place, each in enumerate(inputs) if each.was_written}
        results = [*outputs, *(inputs[place].value for place in sorted(self._written))]
        return results, reduce(operator.or_, trace.out_of_bounds) if trace.out_of_bounds else None
