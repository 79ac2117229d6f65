"""Records a call of one of the routines that ports borrow from a library."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from kernelmatch.backends.routines import in_numpy
from kernelmatch.compiler.ir.index import Shape, flat_index, size_of
from kernelmatch.compiler.ir.statements import HostResult, LibraryCall
from kernelmatch.compiler.ir.values import Op, Value, names_in, placeholders
from kernelmatch.compiler.refusal import located
from kernelmatch.compiler.tracing import build
from kernelmatch.compiler.tracing.host_steps import MAX_FOLDED_ELEMENTS
from kernelmatch.compiler.tracing.numbers import HostNumber, source_of
from kernelmatch.compiler.tracing.recording import RECORDING
from kernelmatch.compiler.tracing.registry import NoKernelError
from kernelmatch.core.arrays import Array


def record_library_call(
    routine: str,
    called: str,
    operands: Sequence[Value],
    shape: Shape,
    dtype: Any,
    *,
    seen_as: Sequence[Shape] = (),
    inlined: Value | None = None,
    **options: Any,
) -> Value:
    """Return the result of a routine in `in_numpy`. `called` names the user's call.

    `seen_as` has other shapes in which the routine is to see its result and its operands.
    """
    recording = RECORDING.get()
    shapes = [*seen_as] or [shape, *(operand.shape for operand in operands)]
    sources = {name: source_of(option) for name, option in options.items()}
    values = [*map(without_reshape, operands)]
    key = routine, shape, *values, *shapes, *sources.values()
    if key in recording.scope.known_items:
        known: Value = recording.scope.known_items[key]
        return known
    for length in (*shape, *(length for operand in operands for length in operand.shape)):
        recording.require(length if recording.is_runtime(length.names) else length - 1)
    arrays = {f"operand_{position}_": value for position, value in enumerate(values)}
    arguments = [
        *(f"{name}.reshape({_text(own)})" for name, own in zip(arrays, shapes[1:], strict=True)),
        *(f"{name}={source}" for name, source in sources.items()),
    ]
    answer = f"{in_numpy.__name__}.IN_NUMPY[{routine!r}]({', '.join(arguments)})"
    call = LibraryCall(
        located(called),
        arrays,
        f"result = np.reshape({answer}, {_text(shape)})",
        in_numpy.__name__,
        [],
        variables=frozenset(names_in(f"{answer} {_text(shape)}") & recording.examples.keys()),
        routine=routine,
        shapes=shapes,
        options=sources,
        inlined=inlined,
    )
    # Few traces need the example, and it may take as long as the function does.
    result = build.stored(Op.RESULT, shape, dtype, "", cache(lambda: _example(call)))
    call.results.append(HostResult("result", result))
    recording.emit(call)
    recording.scope.known_items[key] = result
    return result


def without_reshape(value: Value) -> Value:
    """Return the operand of a move that keeps every element in its place, or else the value."""
    if value.op is Op.MOVE and size_of(value.shape) == size_of(value.operands[0].shape):
        own = flat_index(placeholders(value.shape), value.shape)
        if flat_index(value.detail, value.operands[0].shape) == own:
            return value.operands[0]
    return value


def leave_constants_to_numpy(*operands: Value) -> None:
    """Raise NoKernelError if the call is one that is done once, as the function is traced."""
    sizes = [RECORDING.get().example(size_of(operand.shape)) for operand in operands]
    if max(sizes) <= MAX_FOLDED_ELEMENTS and all(map(build.is_constant, operands)):
        raise NoKernelError


def _text(shape: Shape) -> str:
    return source_of(tuple(map(HostNumber.of_index, shape)))


def _example(call: LibraryCall) -> Array:
    recording = RECORDING.get()
    scope = {"np": np, "math": math, **recording.examples}
    scope |= {name: build.example_array(value) for name, value in call.arrays.items()}
    try:
        exec(f"import {call.module}\n{call.call}", scope)
    except ValueError:  # The examples in a loop have the right types, but may be singular.
        return np.ones([max(0, recording.example(n)) for n in call.result.shape], call.result.dtype)
    example: Array = scope["result"]
    return example
