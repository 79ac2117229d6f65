"""Calls that apply a function of the user's to each element or row, as loops of the compiler's."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from kernelmatch.compiler.ir.index import ZERO, Shape, size_of
from kernelmatch.compiler.ir.statements import Block, HostStep, Require, all_statements
from kernelmatch.compiler.ir.window import Window
from kernelmatch.compiler.numpy_ops.creation import spread
from kernelmatch.compiler.numpy_ops.element_loops import for_each
from kernelmatch.compiler.numpy_ops.views import moveaxis
from kernelmatch.compiler.refusal import Refusal
from kernelmatch.compiler.tracing import build, iteration
from kernelmatch.compiler.tracing.arrays import TracedArray, as_array, sample
from kernelmatch.compiler.tracing.conversions import index_of
from kernelmatch.compiler.tracing.element_maps import NUMBA_UFUNC, VECTORIZED
from kernelmatch.compiler.tracing.numba_typing import call_typed
from kernelmatch.compiler.tracing.recording import RECORDING
from kernelmatch.compiler.tracing.registry import NoKernelError, handles
from kernelmatch.compiler.tracing.snapshot import Snapshot


def rehearsed(call: Callable[[], Any]) -> tuple[Any, Block | None]:
    """Trace a call only to see its result's type, and return that and the statements it had.

    There are none to return if it changed something, which has then been undone.
    """
    recording, before = RECORDING.get(), Snapshot.of(call)
    with recording.inside(recording.scope.inner()) as scope:
        result = call()
        parts = result if isinstance(result, tuple) else (result,)
        arrays = tuple(TracedArray(as_array(part).read()) for part in parts)
    after = before.retaken()
    has_written = any(after.memories[c].value is not m.value for c, m in before.memories.items())
    is_pure = not (has_written or any(before.changed_places(after)))
    before.restore()
    return arrays if isinstance(result, tuple) else arrays[0], scope.block if is_pure else None


def part_at(array: TracedArray, index: Shape) -> TracedArray:
    """Return the view at these positions of the leading axes. Nothing checks their range."""
    window, rank = array.window, len(index)
    origin = window.outward((*index, *[ZERO] * (len(window.shape) - rank)))
    return TracedArray(array.contents, Window(window.shape[rank:], origin, window.strides[rank:]))


def _broadcast(operands: Sequence[Any]) -> tuple[Shape, list[TracedArray]]:
    values = [as_array(operand).read() for operand in operands]
    shape = build.broadcast_shapes(*(value.shape for value in values))
    return shape, [TracedArray(build.broadcast_to(value, shape)) for value in values]


@handles(VECTORIZED)
def _vectorized(wrapper: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if wrapper.signature or wrapper.cache:
        raise Refusal("np.vectorize with a signature or a cache", "write a loop")
    given: dict[Any, Any] = dict([*enumerate(args), *kwargs.items()])
    mapped = [key for key in given if key not in wrapper.excluded and not callable(given[key])]
    shape, arrays = _broadcast([given[key] for key in mapped])

    def call(items: Any) -> Any:
        own = given | dict(zip(mapped, items, strict=True))
        return function(*map(own.get, range(len(args))), **{key: own[key] for key in kwargs})

    dtypes = wrapper.otypes or _first_dtypes(
        shape, lambda: call(array.element((ZERO,) * len(shape))[()] for array in arrays)
    )
    results = [spread(shape, 0, dtype) for dtype in dtypes]

    def step(index: Shape) -> None:
        answer = call([array.element(index).item() for array in arrays])
        for result, part in zip(results, answer if results[1:] else [answer], strict=True):
            result.element(index)[()] = part

    for_each(shape, step)
    return tuple(results) if results[1:] else results[0]


def _first_dtypes(shape: Shape, call: Callable[[], Any]) -> list[Any]:
    """NumPy makes one more call on the first elements, and casts all results to that one's type."""
    recording = RECORDING.get()
    recording.require(size_of(shape) - 1)
    insisted, recording.insists_on_types = recording.insists_on_types, True
    try:
        first, block = rehearsed(call)
        if block is None or any(map(_matters, all_statements(block))):
            call()
    finally:
        recording.insists_on_types = insisted
    return [part.dtype for part in (first if isinstance(first, tuple) else [first])]


def _matters(statement: Any) -> bool:
    """Return whether it is a draw, or the check that a branch gives the widest type."""
    is_check = isinstance(statement, Require) and statement.condition.isidentifier()
    return is_check or (isinstance(statement, HostStep) and statement.has_effect)


@handles(NUMBA_UFUNC)
def _numba_ufunc(wrapper: Any, function: Any, /, *args: Any, out: Any = None) -> Any:
    operands, (out, *_) = args[: wrapper.nin], (*args[wrapper.nin :], out)
    samples = [*map(sample, operands)]
    wrapper(*samples)  # With no signatures, this compiles the loop for these types.
    *dtypes, dtype = wrapper.ufunc.resolve_dtypes((*(_loop_type(own) for own in samples), None))
    shape, arrays = _broadcast([*operands, *([] if out is None else [out])])
    result = spread(shape, 0, dtype)

    def step(index: Shape) -> None:
        pairs = zip(arrays, dtypes, strict=False)
        answer = call_typed(function, *(a.element(index)[()].astype(own) for a, own in pairs))
        result.element(index).write(as_array(answer).astype(dtype).read())

    for_each(shape, step)
    if out is None:
        return result if shape else result[()]
    out[...] = result
    return out


def _loop_type(operand: Any) -> Any:
    return type(operand) if type(operand) in (int, float, complex) else np.asarray(operand).dtype


@handles(np.apply_along_axis)
def _apply_along_axis(func1d: Any, axis: Any, arr: Any, *args: Any, **kwargs: Any) -> Any:
    array, recording = as_array(arr), RECORDING.get()
    axis = normalize_axis_index(axis, array.ndim)
    rows = moveaxis(array, axis, -1)
    outer = rows.lengths[:-1]
    recording.require(size_of(outer) - 1)

    def call(index: Shape) -> TracedArray:
        return as_array(func1d(part_at(rows, index), *args, **kwargs))

    known = {*recording.runtime_names}
    first, _ = rehearsed(lambda: call((ZERO,) * len(outer)))
    if recording.is_runtime(size_of(first.lengths).names - known):
        raise Refusal("np.apply_along_axis of a function whose result has a computed length")
    result = spread((*outer, *first.lengths), 0, first.dtype)
    for_each(outer, lambda index: part_at(result, index).__setitem__(..., call(index)))
    own = range(len(outer), result.ndim)
    return moveaxis(result, own, range(axis, axis + len(own)))


@handles(np.fromiter, creates=True)
def _fromiter(iter: Any, dtype: Any, count: Any = -1) -> Any:
    if np.dtype(dtype).kind not in "biufc":
        raise NoKernelError
    array = as_array(iteration.collected(iter)).astype(dtype)
    if count < 0:
        return array
    RECORDING.get().require(array.lengths[0] - index_of(count))
    return array[:count]
