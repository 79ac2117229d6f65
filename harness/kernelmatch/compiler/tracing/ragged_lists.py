"""Lists of arrays whose first lengths differ, such as the results for batches."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from kernelmatch.compiler.ir.index import ONE, ZERO, Index, symbol
from kernelmatch.compiler.ir.statements import Assign
from kernelmatch.compiler.ir.values import Value
from kernelmatch.compiler.ir.window import Window
from kernelmatch.compiler.tracing import build
from kernelmatch.compiler.tracing.arrays import TracedArray
from kernelmatch.compiler.tracing.conversions import index_of
from kernelmatch.compiler.tracing.loops import run_for
from kernelmatch.compiler.tracing.recording import RECORDING
from kernelmatch.compiler.tracing.sequences import TracedSequence


class ItemLengths:
    """A list of the host's with the first length of each item."""

    def __init__(self) -> None:
        self._name = RECORDING.get().new_variable("lengths", [])
        RECORDING.get().emit(Assign(self._name, "[]", may_raise=False))

    def append(self, length: Index) -> None:
        source = f"{self._name} + [max({length}, 0)]"
        RECORDING.get().emit(Assign(self._name, source, may_raise=False))

    def at(self, position: Index) -> Index:
        return self._read(f"{self._name}[{position}]")

    def _read(self, source: str) -> Index:
        recording = RECORDING.get()
        name = recording.new_variable("extent", 2)
        recording.computed_names.add(name)
        recording.emit(Assign(name, source, may_raise=False))
        return symbol(name)

    def joined(self, count: Index, item_at: Callable[[Any], Any], typical: Value) -> TracedArray:
        """Concatenate the items along their first axes."""
        shape = self._read(f"sum({self._name})"), *typical.shape[1:]
        RECORDING.get().require(count - 1)
        whole = TracedArray(build.broadcast_to(build.constant(np.zeros((), typical.dtype)), shape))
        state = SimpleNamespace(start=0)

        def place(item: TracedArray) -> None:
            origin = index_of(state.start), *whole.window.origin[1:]
            window = Window(item.lengths, origin, whole.window.strides)
            TracedArray(whole.contents, window).write(item.read())
            state.start += item.shape[0]

        run_for(TracedSequence(ZERO, count, ONE, item_at), place, lambda: None, "position")
        return whole
