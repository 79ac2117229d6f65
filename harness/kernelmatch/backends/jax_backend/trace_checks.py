"""Checks made while JAX traces a function: a limit on its length, and on its indices."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kernelmatch.backends.abilities.numpy_compiler import UNROLLING_ADVICE, RefusedError

MAX_OPERATIONS = 10_000
"""XLA takes up to a minute to compile this many, and its time grows faster than their number."""


@dataclass
class TraceState:
    """What the checks have found so far in one trace."""

    checks_indices: bool
    has_inputs: bool
    operations: int = 0
    out_of_bounds: list[Any] = field(default_factory=list)
    """This has a traced boolean for each index whose values are known only when it runs."""


_current_trace: ContextVar[TraceState | None] = ContextVar("trace", default=None)


@contextmanager
def checked_trace(checks_indices: bool, has_inputs: bool) -> Iterator[TraceState]:
    """Collect the findings of the checks that are made inside the `with` block."""
    trace = TraceState(checks_indices, has_inputs)
    token = _current_trace.set(trace)
    try:
        yield trace
    finally:
        _current_trace.reset(token)


def count_operation() -> None:
    """Raise RefusedError once the trace is too long to compile."""
    if trace := _current_trace.get():
        trace.operations += 1
        if trace.operations > MAX_OPERATIONS:
            raise RefusedError(
                f"JAX unrolls Python loops, and this makes over {MAX_OPERATIONS:,} array "
                f"operations; {UNROLLING_ADVICE}"
            )


def without_folding(result: Any, operands: Any = ()) -> Any:
    """Hide an array that is made from constants from XLA, if the function has no input.

    XLA would compute all that follows from it on the host while compiling, and time only a copy.
    """
    trace = _current_trace.get()
    if trace is None or trace.has_inputs:
        return result
    import jax

    def hidden(leaf: Any) -> Any:
        return jax.lax.optimization_barrier(leaf) if isinstance(leaf, jax.Array) else leaf

    has_operands = any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(operands))
    return result if has_operands else jax.tree.map(hidden, result)


def check_subscript(shape: tuple[int, ...], subscript: Any) -> None:
    """Check each index. Where NumPy raises, JAX would read the nearest element or drop a write."""
    parts = subscript if isinstance(subscript, tuple) else (subscript,)
    axis_counts = [_axes_indexed(part) for part in parts]
    axis = 0
    for part, axis_count in zip(parts, axis_counts, strict=True):
        if axis_count and not isinstance(part, slice) and axis < len(shape):
            _check_index(part, shape[axis])
        if part is ...:
            axis += len(shape) - sum(axis_counts)
        else:
            axis += axis_count


def check_take(
    a: Any, indices: Any, axis: int | None = None, out: None = None, mode: str | None = None
) -> None:
    """Check the indices in a call of np.take, given the same arguments."""
    if mode in (None, "raise"):
        _check_index(indices, a.size if axis is None else a.shape[axis])


def check_take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> None:
    """Check the indices in a call of np.take_along_axis, given the same arguments."""
    check_take(arr, indices, axis)


def _axes_indexed(part: Any) -> int:
    """Return the number of axes that one part of a subscript uses up."""
    if part is None or part is ... or isinstance(part, bool):
        return 0
    return int(part.ndim) if getattr(part, "dtype", None) == np.bool_ else 1


def _check_index(index: Any, length: int) -> None:
    import jax.numpy as jnp

    if isinstance(index, int | np.integer):
        if not -length <= index < length:
            raise IndexError(f"index {index} is out of bounds for an axis of size {length}")
    elif (trace := _current_trace.get()) and trace.checks_indices:
        index = jnp.asarray(index)
        if index.dtype.kind in "iu":
            wide = index.astype(np.int64)
            trace.out_of_bounds.append(jnp.any((wide < -length) | (wide >= length)))
