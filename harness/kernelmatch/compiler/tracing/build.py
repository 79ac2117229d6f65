"""Makes the IR's values. Equal values are one object, and moves of moves are joined."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from kernelmatch.compiler.ir.index import ONE, Index, Shape, flat_index, size_of, unravelled
from kernelmatch.compiler.ir.interpreter import Interpreter
from kernelmatch.compiler.ir.values import (
    INT64,
    Dtype,
    KernelFault,
    Op,
    Value,
    placed,
    placeholders,
    upstream,
)
from kernelmatch.compiler.ir.window import Window, broadcast_index
from kernelmatch.compiler.refusal import Refusal, UnportableDtypeError, located
from kernelmatch.compiler.tracing.recording import RECORDING
from kernelmatch.core.arrays import Array

_FLOATS = ("float32", "float64", "complex64", "complex128")
_MAX_COMPARED_ELEMENTS = 1000


def portable(dtype: Any) -> Dtype:
    """Return the dtype in native byte order, or refuse one that no kernel has."""
    found: Dtype = np.dtype(dtype)
    if found.kind not in "biu" and found.name not in _FLOATS:
        raise Refusal(f"the dtype {found}", error=UnportableDtypeError)
    return np.dtype(found.name)


def _shared(
    op: Op, shape: Shape, dtype: Dtype, *operands: Value, detail: Any, key: Hashable = None
) -> Value:
    recording, dtype = RECORDING.get(), portable(dtype)
    key = op, shape, dtype, operands, detail if key is None else key
    if key not in recording.scope.known_items:
        recording.scope.known_items[key] = recording.add(Value(op, shape, dtype, operands, detail))
    value: Value = recording.scope.known_items[key]
    return value


def stored(op: Op, shape: Shape, dtype: Dtype, name: str, example: Any) -> Value:
    """Return a new input, argument or result. `example` is, or gives, what is typical of it."""
    recording = RECORDING.get()
    value = recording.add(Value(op, shape, portable(dtype), name=name))
    recording.example_arrays[value] = example
    return value


def constant(array: Array) -> Value:
    array = np.asarray(array, portable(array.dtype))
    shape = tuple(map(Index.of, array.shape))
    if array.size > _MAX_COMPARED_ELEMENTS:
        return _shared(Op.CONSTANT, shape, array.dtype, detail=array, key=id(array))
    return _shared(Op.CONSTANT, shape, array.dtype, detail=array.copy(), key=array.tobytes())


def number(source: str, dtype: Dtype) -> Value:
    return _shared(Op.NUMBER, (), dtype, detail=source)


def positions(shape: Shape, template: Index) -> Value:
    """Return the array of int64 whose elements are this function of their `placeholders`."""
    return _shared(Op.INDEX, shape, INT64, detail=template)


def apply(name: str, dtype: Dtype, *operands: Value) -> Value:
    """Apply an element-wise function, with broadcasting."""
    shape = broadcast_shapes(*(operand.shape for operand in operands))
    return _shared(Op.MAP, shape, dtype, *(_stretchable(a, shape) for a in operands), detail=name)


def cast(value: Value, dtype: Any) -> Value:
    return value if value.dtype == dtype else apply("cast", dtype, value)


def move(value: Value, shape: Shape, index: Shape) -> Value:
    """Return the array of this shape that has the value's element at each index."""
    index = broadcast_index(index, value.shape)
    if shape == value.shape and index == placeholders(shape):
        return value
    if value.op is Op.MOVE:
        return move(value.operands[0], shape, tuple(placed(old, index) for old in value.detail))
    return _shared(Op.MOVE, shape, value.dtype, value, detail=index)


def gather(value: Value, shape: Shape, index: Shape, positions: Sequence[Value]) -> Value:
    """Return a move whose index has `gathered(n)` too. No position may be out of range."""
    arrays = (_stretchable(array, shape) for array in positions)
    index = broadcast_index(index, value.shape)
    return _shared(Op.GATHER, shape, value.dtype, value, *arrays, detail=index)


def checked(value: Value, condition: Value, message: str, is_unsupported: bool = False) -> Value:
    """Return the value, and have the call fail if it uses an element whose condition is false."""
    shape, fault = (
        broadcast_shapes(value.shape, condition.shape),
        KernelFault(located(message), is_unsupported),
    )
    operands = (_stretchable(operand, shape) for operand in (value, condition))
    return _shared(Op.CHECKED, shape, value.dtype, *operands, detail=fault)


def broadcast_to(value: Value, shape: Shape) -> Value:
    """Broadcast the value, which may also have leading axes of one element that the shape lacks."""
    recording = RECORDING.get()
    padded = (ONE,) * (len(value.shape) - len(shape)) + shape
    for got, wanted in zip(broadcast_shapes(padded, value.shape), padded, strict=True):
        recording.equate(got, wanted)
    return move(_stretchable(value, padded), shape, placeholders(shape))


def reshape(value: Value, shape: Shape) -> Value:
    """Reshape the value. The axes at either end that keep their lengths need no division."""
    recording, old = RECORDING.get(), [length for length in value.shape if length != ONE]
    recording.equate(size_of(shape), size_of(value.shape))
    new = [pair for pair in zip(placeholders(shape), shape, strict=True) if pair[1] != ONE]
    leading: list[Index] = []
    trailing: list[Index] = []
    while old and new and old[0] == new[0][1]:
        leading.append(new.pop(0)[0])
        del old[0]
    while old and new and old[-1] == new[-1][1]:
        trailing.insert(0, new.pop()[0])
        del old[-1]
    offset = flat_index(tuple(pair[0] for pair in new), tuple(pair[1] for pair in new))
    index = iter((*leading, *unravelled(offset, tuple(old)), *trailing))
    return move(value, shape, tuple(ONE if n == ONE else next(index) for n in value.shape))


def view(value: Value, window: Window) -> Value:
    return move(value, window.shape, window.outward(placeholders(window.shape)))


def update(old: Value, window: Window, new: Value) -> Value:
    new = broadcast_to(new, window.shape)
    if window == Window.whole(old.shape):
        return new
    return _shared(Op.UPDATE, old.shape, old.dtype, old, new, detail=window)


def reduce(name: str, value: Value, axes: tuple[int, ...]) -> Value:
    shape = tuple(length for axis, length in enumerate(value.shape) if axis not in axes)
    dtype = INT64 if name in ("argmin", "argmax") else value.dtype
    return _shared(Op.REDUCE, shape, dtype, value, detail=(name, axes))


def broadcast_shapes(*shapes: Shape) -> Shape:
    """Return the common shape, and have each call check what that assumes of the lengths."""
    recording, common = RECORDING.get(), []
    for axis in range(-max(map(len, shapes), default=0), 0):
        lengths = [shape[axis] for shape in shapes if len(shape) >= -axis and shape[axis] != ONE]
        longest = max(
            lengths,
            key=lambda n: (recording.example(n) != 1, not recording.is_runtime(n.names)),
            default=ONE,
        )
        for length in lengths:
            recording.equate(length, ONE if _is_stretched(length, longest) else longest)
        common.append(longest)
    return tuple(common)


def _is_stretched(length: Index, target: Index) -> bool:
    recording = RECORDING.get()
    is_made_up = not length.names.isdisjoint(recording.computed_names)
    return recording.example(length) == 1 != recording.example(target) and not is_made_up


def _stretchable(value: Value, shape: Shape) -> Value:
    """Make the symbolic lengths that broadcasting stretches a literal 1, as the IR needs."""
    pairs = zip(value.shape[::-1], shape[::-1], strict=False)
    own = tuple(ONE if _is_stretched(*pair) else pair[0] for pair in pairs)[::-1]
    return move(value, own, placeholders(own))


def is_constant(value: Value) -> bool:
    """Return whether the value is the same in every call."""
    sources = upstream([value])
    return not any(s.is_stored or s.variables or s.op is Op.CHECKED for s in sources)


def example_array(value: Value) -> Array:
    """Compute the value from the examples, taking each loop to run once."""
    recording = RECORDING.get()
    interpreter = Interpreter({}, recording.examples)
    interpreter.makes_checks = False

    def compute(root: Value) -> Array:
        for source in upstream([root], interpreter.arrays.__contains__):
            if source.is_stored and source not in interpreter.arrays:
                interpreter.arrays[source] = stored_example(source)
        return interpreter.array(root)

    def stored_example(source: Value) -> Any:
        example = recording.example_arrays[source]
        # The numbers that are only known at run time were made up, and may be out of range.
        with suppress(IndexError):
            while callable(example):
                example = example()
            if example is not None:
                return compute(example) if isinstance(example, Value) else example
        return np.ones([*map(recording.example, source.shape)], source.dtype)

    return compute(value)


def set_example(value: Value, function: Callable[..., Any], *operands: Value) -> None:
    """Say how NumPy computes a loop's result, whose example would be that after one iteration."""
    examples = RECORDING.get().example_arrays
    examples[value] = lambda: np.asarray(function(*map(example_array, operands)), value.dtype)


def renamed(value: Value, name: str) -> Value:
    """Return a copy of a constant, so that another with equal values can have another name."""
    return replace(value, name=name, depth=0)
