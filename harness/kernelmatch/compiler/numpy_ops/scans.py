"""Running sums, products and extremes along an axis."""

from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from kernelmatch.compiler.ir.index import ZERO, Index, Shape, choice, size_of
from kernelmatch.compiler.ir.values import Value, placeholders
from kernelmatch.compiler.kernels.reducers import identity
from kernelmatch.compiler.numpy_ops.element_loops import for_each, leave_small_constants
from kernelmatch.compiler.numpy_ops.elementwise import deliver, where
from kernelmatch.compiler.numpy_ops.views import along
from kernelmatch.compiler.tracing import build
from kernelmatch.compiler.tracing.arrays import TracedArray, as_array, value_of
from kernelmatch.compiler.tracing.loops import run_loop
from kernelmatch.compiler.tracing.recording import MAX_UNROLLED, RECORDING
from kernelmatch.compiler.tracing.registry import NoKernelError, handles

_BLOCK, _LEVELS = 128, 2
"""After two levels of blocks, one thread is left with a 16,384th of the elements."""


def scan(name: str, value: Value, axis: int) -> Value:
    """Accumulate with one of the IR's reducers. Few long lines are split into blocks."""
    recording, length = RECORDING.get(), value.shape[axis]
    lines = size_of(value.shape[:axis] + value.shape[axis + 1 :])
    are_few = not lines.terms or recording.example(lines) * MAX_UNROLLED <= recording.example(
        length
    )
    is_long = bool(length.terms) or length.constant > _BLOCK
    return _in_blocks(name, value, axis, _LEVELS if are_few and is_long else 0)


def _with(shape: Shape, axis: int, *items: Index) -> Shape:
    return (*shape[:axis], *items, *shape[axis + 1 :])


def _line_by_line(name: str, value: Value, axis: int) -> Value:
    start = build.constant(np.asarray(identity(name, value.dtype)))
    source, result = TracedArray(value), TracedArray(build.broadcast_to(start, value.shape))

    def along_line(index: Shape) -> None:
        running = SimpleNamespace(total=TracedArray(start, is_number=True))

        def step(position: Index) -> None:
            here = _with(index, axis, position)
            total = build.apply(
                name, value.dtype, running.total.read(), source.element(here).read()
            )
            running.total = TracedArray(total, is_number=True)
            result.element(here).write(total)

        run_loop(value.shape[axis], step)

    for_each(_with(value.shape, axis, Index.of(1)), along_line)
    build.set_example(result.read(), partial(getattr(np, name).accumulate, axis=axis), value)
    return result.read()


def _in_blocks(name: str, value: Value, axis: int, levels: int) -> Value:
    """Scan each block, then the blocks' totals, and combine the two."""
    if not levels:
        return _line_by_line(name, value, axis)
    length, block = value.shape[axis], Index.of(_BLOCK)
    outer = _with(value.shape, axis, (length + block - 1) // block)
    shape = _with(outer, axis, outer[axis], block)
    index = placeholders(shape)
    position = index[axis] * block + index[axis + 1]
    padded = (
        *index[:axis],
        choice(length - 1 - position, position, length - 1),
        *index[axis + 2 :],
    )
    within = _line_by_line(name, build.move(value, shape, padded), axis + 1)
    index = placeholders(outer)
    totals = build.move(within, outer, _with(index, axis, index[axis], block - 1))
    index = placeholders(value.shape)
    number, later = index[axis] // block, index[axis] - block
    own = build.move(within, value.shape, _with(index, axis, number, index[axis] % block))
    earlier = _with(index, axis, choice(later, number - 1, ZERO))
    before = build.move(_in_blocks(name, totals, axis, levels - 1), value.shape, earlier)
    is_later = TracedArray(build.positions(value.shape, later)) >= 0
    return build.apply(
        "where", value.dtype, is_later.read(), build.apply(name, value.dtype, before, own), own
    )


def _accumulate(
    ufunc: np.ufunc, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None
) -> Any:
    leave_small_constants(array)
    array, out = as_array(array), out[0] if isinstance(out, tuple) else out
    dtype = getattr(out, "dtype", None) if dtype is None else dtype
    dtype = ufunc.accumulate(np.ones(1, array.dtype), dtype=dtype).dtype
    name = {"logical_or": "maximum", "logical_and": "minimum"}.get(ufunc.__name__, ufunc.__name__)
    if (dtype.kind == "c" and name not in ("add", "multiply")) or (
        name[0] == "f" and dtype.kind != "f"
    ):
        raise NoKernelError
    value = scan(name, value_of(array, dtype), normalize_axis_index(axis, array.ndim))
    return deliver(TracedArray(value), out)


def _cumulative(
    ufunc: np.ufunc, a: Any, axis: Any = None, dtype: Any = None, out: Any = None
) -> Any:
    a = as_array(a)
    return _accumulate(ufunc, np.ravel(a) if axis is None else a, axis or 0, dtype, out)


def _skipping_nan(ufunc: np.ufunc, a: Any, axis: Any = None, dtype: Any = None) -> Any:
    a = as_array(a)
    return _cumulative(ufunc, where(np.isnan(a), a.dtype.type(ufunc.identity), a), axis, dtype)


def _standard(
    ufunc: np.ufunc, x: Any, *, axis: Any = None, dtype: Any = None, include_initial: Any = False
) -> Any:
    result = _cumulative(ufunc, x, axis, dtype)
    if not include_initial:
        return result
    first = np.full_like(result[along(range(result.ndim)[axis or 0], slice(1))], ufunc.identity)
    return np.concatenate([first, result], axis or 0)


for _ufunc in (
    np.add,
    np.multiply,
    np.maximum,
    np.minimum,
    np.fmax,
    np.fmin,
    np.logical_or,
    np.logical_and,
):
    handles(_ufunc.accumulate)(partial(_accumulate, _ufunc))
for _ufunc, _name in (np.add, "sum"), (np.multiply, "prod"):
    handles(getattr(np, f"cum{_name}"), getattr(np.ndarray, f"cum{_name}"))(
        partial(_cumulative, _ufunc)
    )
    handles(getattr(np, f"nancum{_name}"))(partial(_skipping_nan, _ufunc))
    if hasattr(np, f"cumulative_{_name}"):
        handles(getattr(np, f"cumulative_{_name}"))(partial(_standard, _ufunc))
