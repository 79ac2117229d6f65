"""Turns arrays of one element and the host's numbers into indices and other types of number."""

import operator
from typing import Any

import numpy as np

from kernelmatch.compiler.ir.index import Index, Shape
from kernelmatch.compiler.ir.statements import Read
from kernelmatch.compiler.ir.values import INT64, Op, Value, placed, upstream
from kernelmatch.compiler.ir.window import broadcast_index
from kernelmatch.compiler.tracing import build
from kernelmatch.compiler.tracing.numbers import HostNumber
from kernelmatch.compiler.tracing.recording import RECORDING

_COMPARISONS = {
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
}
_HOST_FUNCTIONS = [
    "cast",
    "add",
    "subtract",
    "multiply",
    "divide",
    "floor_divide",
    "remainder",
    "floor",
    "ceil",
    "rint",
]
_MAX_HOST_STEPS = 24


def index_of(value: Any) -> Index:
    """Return an integer of the user's as a symbolic one."""
    value = value.as_number() if hasattr(type(value), "as_number") else value
    return value.as_index() if isinstance(value, HostNumber) else Index.of(operator.index(value))


def read_number(value: Value) -> Any:
    """Return an array with no axes as a NumPy scalar, which each call downloads if it has to."""
    recording = RECORDING.get()
    if build.is_constant(value):
        return build.example_array(value)[()]
    if value.op is Op.NUMBER:
        source = f"np.{value.dtype.name}({value.detail})"
        return HostNumber(source, build.example_array(value)[()])
    # A length that has been through `np.array(x.shape)` must still be known before any kernel.
    if (
        value.dtype == INT64
        and _is_from_host(value)
        and (found := _host_element(value, ())) is not None
    ):
        return found
    if value.op is Op.MAP and value.detail in _COMPARISONS:  # This saves a kernel.
        return _COMPARISONS[value.detail](*map(read_number, value.operands))
    if ("read", value) not in recording.scope.known_items:
        name = recording.new_variable(value.name or "number", value.dtype.type(1))
        recording.scope.known_items["read", value] = name
        recording.emit(Read(name, value))
    number = HostNumber.of_variable(recording.scope.known_items["read", value])
    number.on_device = value
    return number


def _is_from_host(value: Value) -> bool:
    """Return whether it is a few steps of arithmetic on numbers that are known before a call."""
    sources, recording = upstream([value]), RECORDING.get()
    return len(sources) <= _MAX_HOST_STEPS and not any(
        own.is_stored or recording.is_runtime(own.variables) for own in sources
    )


def _host_element(value: Value, index: Shape) -> Any:
    """Return an element as the host would compute it, or None if only a kernel can."""
    index = broadcast_index(index, value.shape)
    if any(position.terms for position in index):
        return None
    if value.op is Op.NUMBER:
        return read_number(value)
    if value.op is Op.CONSTANT:
        return value.detail[tuple(position.constant for position in index)]
    if value.op is Op.MOVE:
        return _host_element(value.operands[0], tuple(placed(own, index) for own in value.detail))
    if value.op is Op.UPDATE:
        inner, bounds = value.detail.inward(index, value.shape)
        part = (value.operands[0], index) if bounds else (value.operands[1], inner)
        return None if any(bound.terms for bound in bounds) else _host_element(*part)
    if value.op is not Op.MAP or value.detail not in _HOST_FUNCTIONS:
        return None
    operands = [_host_element(operand, index) for operand in value.operands]
    if any(operand is None for operand in operands):
        return None
    if value.detail == "cast":
        return converted(value.dtype.type, *operands)
    return getattr(np, value.detail)(*operands)


def converted(kind: type, number: Any) -> Any:
    """Return `kind(number)`, for one of Python's or NumPy's types of number."""
    if not isinstance(number, HostNumber):
        return kind(number)
    if type(number.example) is kind:
        return number
    name = kind.__name__ if kind.__module__ == "builtins" else f"np.{np.dtype(kind).name}"
    if np.dtype(kind).kind in "iu":
        return HostNumber.of_call(name, kind, number)
    result = HostNumber(f"{name}({number.source})", kind(number.example))
    result.on_device = number.on_device and build.cast(number.on_device, np.dtype(kind))
    return result
