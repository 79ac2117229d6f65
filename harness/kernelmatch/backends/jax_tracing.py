"""What is noted while JAX traces a function: how long it grows, and indices out of bounds."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kernelmatch.backends.numpy_adapter import UNROLLING_ADVICE, RefusedError

MOST_OPERATIONS = 10_000
"""XLA takes up to a minute to compile this many, and its time grows faster than their number."""


@dataclass
class Trace:
    checks_indices: bool
    operations: int = 0
    out_of_bounds: list[Any] = field(default_factory=list)
    """A traced boolean for each index whose values only the call will know."""


_current: ContextVar[Trace | None] = ContextVar("trace", default=None)


@contextmanager
def tracing(checks_indices: bool) -> Iterator[Trace]:
    token = _current.set(trace := Trace(checks_indices))
    try:
        yield trace
    finally:
        _current.reset(token)


def count_operation() -> None:
    if trace := _current.get():
        trace.operations += 1
        if trace.operations > MOST_OPERATIONS:
            raise RefusedError(
                f"JAX unrolls Python loops, and this makes over {MOST_OPERATIONS:,} array "
                f"operations; {UNROLLING_ADVICE}"
            )


def check_subscript(shape: tuple[int, ...], subscript: Any) -> None:
    """Where NumPy raises, JAX would read the nearest element or drop the write."""
    parts = subscript if isinstance(subscript, tuple) else (subscript,)
    widths = [*map(_axes_indexed, parts)]
    axis = 0
    for part, width in zip(parts, widths, strict=True):
        if width and not isinstance(part, slice) and axis < len(shape):
            _check_index(part, shape[axis])
        axis += len(shape) - sum(widths) if part is ... else width


def check_take(
    a: Any, indices: Any, axis: int | None = None, out: None = None, mode: str | None = None
) -> None:
    """Takes the arguments of np.take."""
    if mode in (None, "raise"):
        _check_index(indices, a.size if axis is None else a.shape[axis])


def check_take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> None:
    """Takes the arguments of np.take_along_axis."""
    check_take(arr, indices, axis)


def _axes_indexed(part: Any) -> int:
    if part is None or part is ... or isinstance(part, bool):
        return 0
    return int(part.ndim) if getattr(part, "dtype", None) == np.bool_ else 1


def _check_index(index: Any, length: int) -> None:
    import jax.numpy as jnp

    if isinstance(index, int | np.integer):
        if not -length <= index < length:
            raise IndexError(f"index {index} is out of bounds for an axis of size {length}")
    elif (trace := _current.get()) and trace.checks_indices:
        index = jnp.asarray(index)
        if index.dtype.kind in "iu":
            wide = index.astype(np.int64)
            trace.out_of_bounds.append(jnp.any((wide < -length) | (wide >= length)))
