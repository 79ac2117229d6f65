"""Arrays whose lengths differ between iterations or between the sides of a branch.

Their buffers cannot be made beforehand. Each is handed on as its lengths and a list that ends with
a copy of it, which are both numbers of the host's as far as control flow goes.
"""

from collections.abc import Hashable
from typing import Any, NoReturn

import numpy as np

from kernelmatch.compiler.ir.index import ZERO, Shape, symbol
from kernelmatch.compiler.ir.statements import Append, Assign, Fetch
from kernelmatch.compiler.ir.values import Dtype, Op, Value
from kernelmatch.compiler.tracing import build
from kernelmatch.compiler.tracing.arrays import TracedArray
from kernelmatch.compiler.tracing.contents import Unusable
from kernelmatch.compiler.tracing.numbers import HostNumber
from kernelmatch.compiler.tracing.recording import RECORDING, Retrace

VARIES = symbol("@varies")
"""This stands in a type's shape for a length that is handed on with the array."""


class ResizedIfUsed(Unusable):
    """A variable whose lengths vary, which is only worth handing on if something uses it."""

    def __init__(self, name: Hashable, instead: Unusable | None) -> None:
        self._name, self._instead = name, instead

    def refuse(self) -> NoReturn:
        known = RECORDING.get().known
        if self._instead is not None:  # Peeling or unrolling the loop gives a faster port.
            known.doubtful_variables.add(self._name)
            self._instead.refuse()
        known.varying_variables.add(self._name)
        raise Retrace


def shape_of(array: TracedArray) -> Shape:
    """Return an array's shape without packing a selection, whose length varies."""
    if not array.selection:
        return array.lengths
    shape, (mask, trailing) = array.window.shape, array.selection
    end = len(shape) - trailing
    return (*shape[: end - len(mask.shape)], VARIES, *shape[end:])


def handed_on(value: Value | None, shape: Shape, dtype: Dtype, previous: str) -> dict[Any, Any]:
    """Return the list under the key None, and each length that varies under its axis.

    A port has one buffer for each place in a list. A loop takes two in turn, since the iteration
    may still read the array in its `previous` list.
    """
    recording = RECORDING.get()
    own = value.shape if value else (ZERO,) * len(shape)
    lengths = tuple(a if b == VARIES else b for a, b in zip(own, shape, strict=True))
    value = build.broadcast_to(value or build.constant(np.zeros((), dtype)), lengths)
    name = recording.new_variable("resized", 1)
    recording.emit(Assign(name, f"[None] * (len({previous}) % 2)" if previous else "[]", False))
    recording.emit(Append(name, value))
    varying = {n: HostNumber.of_index(own[n]) for n, length in enumerate(shape) if length == VARIES}
    return {None: HostNumber.of_variable(name), **varying}


def received(parts: dict[Any, HostNumber], shape: Shape, dtype: Dtype, name: str) -> Value:
    """Return the array, given stand-ins for the parts that it was handed on as."""
    recording = RECORDING.get()
    lengths = tuple(parts[n].as_index() if n in parts else own for n, own in enumerate(shape))
    recording.computed_names.update(*(parts[n].names for n in parts))
    value = build.stored(Op.RESULT, lengths, dtype, name, None)
    recording.emit(Fetch(f"{parts[None].source}[-1]", value))
    return value
