"""Turns arrays of one element and the host's numbers into indices and other types of number."""

import operator
from typing import Any

import numpy as np

from kernelmatch.compiler.ir.index import Index
from kernelmatch.compiler.ir.statements import Read
from kernelmatch.compiler.ir.values import Op, Value
from kernelmatch.compiler.tracing import build
from kernelmatch.compiler.tracing.numbers import HostNumber
from kernelmatch.compiler.tracing.recording import RECORDING

_COMPARISONS = {
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
}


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
    if value.op is Op.MAP and value.detail in _COMPARISONS:  # This saves a kernel.
        return _COMPARISONS[value.detail](*map(read_number, value.operands))
    if ("read", value) not in recording.scope.known_items:
        name = recording.new_variable(value.name or "number", value.dtype.type(1))
        recording.scope.known_items["read", value] = name
        recording.emit(Read(name, value))
    number = HostNumber.of_variable(recording.scope.known_items["read", value])
    number.on_device = value
    return number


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
