"""The types of what control flow changes, and how an item is brought to one."""

from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from kernelmatch.compiler.ir.index import Shape
from kernelmatch.compiler.ir.values import INT64, Dtype, Value
from kernelmatch.compiler.tracing import build
from kernelmatch.compiler.tracing.arrays import TracedArray, value_of
from kernelmatch.compiler.tracing.contents import Unusable
from kernelmatch.compiler.tracing.mixed_integers import is_narrow
from kernelmatch.compiler.tracing.numbers import NUMBERS, HostNumber, example_of
from kernelmatch.compiler.tracing.recording import RECORDING, Retrace
from kernelmatch.compiler.tracing.resizing import (
    VARIES,
)
from kernelmatch.compiler.tracing.snapshot import (
    is_same,
)


@dataclass(frozen=True)
class NumberType:
    """A number of the host's, with the type of this example."""

    example: Any


@dataclass(frozen=True)
class ArrayType:
    """An array on the device."""

    shape: Shape
    dtype: Dtype
    is_number: bool
    narrow: Dtype | None = None
    """A number that may be a Python int is handed on as an int64, and otherwise has this dtype."""


@dataclass(frozen=True, eq=False)
class UnchangedType:
    """One object in every state that has any."""

    item: Any


@dataclass(frozen=True, eq=False)
class CollectionType:
    """A container with the class and the keys of this one, whose items have types of their own."""

    prototype: Any


class EqualIfUsed(Unusable):
    """A variable whose shapes are equal on the examples, which is chance unless it is ever used."""

    def __init__(self, shapes: tuple[Shape, Shape]) -> None:
        self._shapes = shapes

    def refuse(self) -> NoReturn:
        RECORDING.get().known.equal_shapes.add(self._shapes)
        raise Retrace


NONE_TYPE = object()
"""This is the type of None, where a variable is None in one state and not in another."""


def numbas_type(*kinds: Any) -> ArrayType | None:
    """Return the type that Numba gives a variable that holds numbers, one of them on the device."""
    on_device = [kind.dtype for kind in kinds if isinstance(kind, ArrayType) and kind.is_number]
    on_host = [type(kind.example) for kind in kinds if isinstance(kind, NumberType)]
    is_mixed = on_device and len(on_device) + len(on_host) == len(kinds)
    return ArrayType((), np.result_type(*on_device, *on_host), True) if is_mixed else None


def mixed_type(*kinds: Any) -> ArrayType | None:
    """Return the type of a variable that holds Python ints and narrow NumPy ones."""
    arrays = [kind for kind in kinds if isinstance(kind, ArrayType) and kind.is_number]
    ints = [kind for kind in kinds if isinstance(kind, NumberType) and type(kind.example) is int]
    dtypes = {kind.dtype if kind.narrow is None else kind.narrow for kind in arrays}
    is_mixed = ints or any(kind.narrow is not None for kind in arrays)
    is_alike = len(dtypes) == 1 and len(arrays) + len(ints) == len(kinds) and is_narrow(*dtypes)
    return ArrayType((), INT64, True, *dtypes) if is_mixed and is_alike else None


def widened_type(*kinds: Any) -> ArrayType | None:
    """Return float64 for a variable that holds floats and int64, if nothing else gives a trace.

    That changes no more than rounding. Narrower integers are left out, since they would not wrap.
    """
    on_device = [kind.dtype for kind in kinds if isinstance(kind, ArrayType) and kind.is_number]
    on_host = [np.dtype(type(kind.example)) for kind in kinds if isinstance(kind, NumberType)]
    dtypes, known = on_device + on_host, RECORDING.get().known
    if len(dtypes) < len(kinds) or any(own.kind != "f" and own != INT64 for own in dtypes):
        return None
    if any(isinstance(kind, ArrayType) and kind.narrow is not None for kind in kinds):
        return None
    known.doubtful_variables.add(widened_type)
    is_allowed = widened_type in known.varying_variables
    return ArrayType((), np.dtype(np.float64), True) if is_allowed else None


def is_narrower(item: Any, kind: Any) -> bool:
    if not (isinstance(item, (HostNumber, *NUMBERS)) and isinstance(kind, NumberType | ArrayType)):
        return False
    wide = kind.dtype if isinstance(kind, ArrayType) else np.asarray(kind.example).dtype
    return bool(np.asarray(example_of(item)).dtype != wide)


def is_same_view(one: Any, other: Any) -> bool:
    if isinstance(one, TracedArray) and isinstance(other, TracedArray):
        return one.contents is other.contents and one.window == other.window
    return is_same(one, other)


def coerced(item: Any, kind: ArrayType) -> Value:
    if isinstance(item, TracedArray):
        # An array that may not be set can be handed on, and is only checked when it is used.
        root, memory = item.root, item.root.memory
        root.memory = memory._replace(is_set=True)
        whole = TracedArray(item.contents, item.window, item.selection)
        value = build.cast(item.exact or whole.read(), kind.dtype)
        root.memory = memory
    else:
        value = item if isinstance(item, Value) else value_of(item, kind.dtype)
    return value if VARIES in kind.shape else build.broadcast_to(value, kind.shape)
