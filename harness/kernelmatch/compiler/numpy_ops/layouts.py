"""Calls that depend on how an array lies in memory. A port's arrays are all in C order."""

import math
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from kernelmatch.compiler.ir.index import ZERO, Index, Shape, flat_index, size_of, unravelled
from kernelmatch.compiler.ir.values import placeholders
from kernelmatch.compiler.numpy_ops.creation import as_shape
from kernelmatch.compiler.refusal import Refusal
from kernelmatch.compiler.tracing import build
from kernelmatch.compiler.tracing.arrays import ComplexPart, TracedArray, as_array
from kernelmatch.compiler.tracing.contents import Contents
from kernelmatch.compiler.tracing.conversions import index_of
from kernelmatch.compiler.tracing.numbers import HostNumber
from kernelmatch.compiler.tracing.recording import RECORDING
from kernelmatch.compiler.tracing.registry import handles


def _steps(array: TracedArray) -> Shape:
    """Return the strides in elements."""
    array.compact()
    if isinstance(array.contents, ComplexPart):
        raise Refusal("the strides of a real or an imaginary part", "take a copy first")
    shape = array.contents.shape
    return tuple(
        size_of(shape[stride.axis + 1 :]) * stride.step if stride else ZERO
        for stride in array.window.strides
    )


@handles("strides")
def _strides(array: TracedArray) -> tuple[Any, ...]:
    return tuple(HostNumber.of_index(step * array.itemsize) for step in _steps(array))


@handles(as_strided)
def _as_strided(
    x: Any, shape: Any = None, strides: Any = None, subok: Any = False, writeable: Any = True
) -> Any:
    array, recording = as_array(x), RECORDING.get()
    steps, lengths = _steps(array), array.lengths if shape is None else as_shape(shape)
    if strides is not None:
        steps = tuple(_in_elements(index_of(stride), array.itemsize) for stride in strides)
    whole = array.contents.read()
    offset = least = most = flat_index(array.window.origin, whole.shape)
    for position, length, step in zip(placeholders(lengths), lengths, steps, strict=True):
        is_rising = recording.example(step) >= 0
        recording.require(step if is_rising else -step)
        offset += position * step
        least += ZERO if is_rising else (length - 1) * step
        most += (length - 1) * step if is_rising else ZERO
    for bound in least, size_of(whole.shape) - 1 - most:
        recording.require(bound)
        if not bound.terms and bound.constant < 0:
            raise Refusal("as_strided beyond the array's memory")
    value = build.move(whole, lengths, unravelled(offset, whole.shape))
    result = TracedArray(Contents(value, "a view from as_strided"))
    result.root.may_overlap(array.root)
    return result


def _in_elements(stride: Index, itemsize: int) -> Index:
    whole, rest = stride.long_division(Index.of(itemsize))
    if rest == ZERO:
        return whole
    recording = RECORDING.get()
    recording.require_that(f"{stride.grouped} % {itemsize} == 0")
    return recording.derive(
        f"{stride.grouped} // {itemsize}", recording.example(stride) // itemsize
    )


@handles(np.resize)
def _resize(a: Any, new_shape: Any) -> Any:
    value, shape = as_array(a).read(), as_shape(new_shape)
    RECORDING.get().require(size_of(value.shape) - 1)
    offset = flat_index(placeholders(shape), shape) % size_of(value.shape)
    return TracedArray(build.move(value, shape, unravelled(offset, value.shape)))


handles(np.iterable)(lambda y: not isinstance(y, HostNumber) and bool(getattr(y, "ndim", True)))


@handles(np.broadcast_shapes)
def _broadcast_shapes(*shapes: Any) -> tuple[Any, ...]:
    return tuple(map(HostNumber.of_index, build.broadcast_shapes(*map(as_shape, shapes))))


@handles(np.broadcast)
def _broadcast(*arrays: Any) -> Any:
    shape = _broadcast_shapes(*(as_array(array).shape for array in arrays))
    return SimpleNamespace(shape=shape, ndim=len(shape), size=math.prod(shape))
