"""Lists that a loop appends to, such as a history of frames, whose arrays stay on the device."""

from collections.abc import Hashable
from typing import Any, NoReturn

import numpy as np

from kernelmatch.compiler.ir.index import ONE, ZERO
from kernelmatch.compiler.ir.statements import Append, Assign, Fetch
from kernelmatch.compiler.ir.values import Op, Value
from kernelmatch.compiler.refusal import users_frame
from kernelmatch.compiler.tracing import build
from kernelmatch.compiler.tracing.arrays import TracedArray, as_array
from kernelmatch.compiler.tracing.contents import Contents
from kernelmatch.compiler.tracing.conversions import index_of
from kernelmatch.compiler.tracing.loops import run_for
from kernelmatch.compiler.tracing.numbers import NUMBERS, HostNumber
from kernelmatch.compiler.tracing.recording import RECORDING, Retrace
from kernelmatch.compiler.tracing.sequences import TracedSequence


def new_list(items: list[Any], position: str) -> Any:
    """Return what a list display at this position of the user's source gives."""
    frame = users_frame()
    site = frame and frame.f_code.co_filename, position
    is_kept = RECORDING.get().known.growing_lists.get(site)
    if is_kept is None:
        return WatchedList(items, site)
    return GrowingList(items, site) if is_kept else items


class WatchedList(list[Any]):
    """An ordinary list, until a loop or a branch that the port keeps appends to it."""

    def __init__(self, items: Any = (), site: Hashable = None) -> None:
        super().__init__(items)
        self._site, self._depth = site, RECORDING.get().scope.depth

    def append(self, item: Any) -> None:
        recording = RECORDING.get()
        if self._site and recording.scope.depth > self._depth:
            recording.known.growing_lists[self._site] = True
            raise Retrace
        super().append(item)


class GrowingList:
    """A list of arrays of one shape and dtype, whose length is only known at run time."""

    def __init__(self, items: list[Any], site: Hashable) -> None:
        recording = RECORDING.get()
        self._site, self._name = site, recording.new_variable("items", [])
        self._typical: Value | None = None
        self._aliases = Contents(build.constant(np.zeros(())))
        """A list holds arrays and not copies, so a later write to any of them spoils this."""
        recording.emit(Assign(self._name, "[]"))
        for item in items:
            self.append(item)

    def refuse(self) -> NoReturn:
        """Trace again with an ordinary list, for which a short loop is unrolled."""
        RECORDING.get().known.growing_lists[self._site] = False
        raise Retrace

    def append(self, item: Any) -> None:
        if not isinstance(item, (TracedArray, HostNumber, np.ndarray, *NUMBERS)):
            self.refuse()
        array, recording = as_array(item), RECORDING.get()
        value = array.read()
        typical = self._typical = self._typical or value
        is_alike = (value.shape, value.dtype) == (typical.shape, typical.dtype)
        if not is_alike or any(recording.is_runtime(length.names) for length in value.shape):
            self.refuse()
        if not array.is_number:
            self._aliases.may_overlap(array.root)
        recording.emit(Append(self._name, value))

    def length(self) -> HostNumber:
        recording = RECORDING.get()
        name = recording.new_variable(f"{self._name}_length", 2)
        recording.emit(Assign(name, f"len({self._name})"))
        return HostNumber.of_variable(name)

    def __getitem__(self, position: Any) -> Any:
        if isinstance(position, slice) or self._typical is None:
            self.refuse()
        self._aliases.read()
        shape, dtype = self._typical.shape, self._typical.dtype
        value = build.stored(Op.RESULT, shape, dtype, "item", None)
        RECORDING.get().emit(Fetch(f"{self._name}[{index_of(position)}]", value))
        return TracedArray(Contents(value, "an item of a list that grows"), is_number=not shape)

    def as_sequence(self) -> TracedSequence:
        return TracedSequence(ZERO, index_of(self.length()), ONE, self.__getitem__)

    def stacked(self) -> TracedArray:
        """Return the items as one array, as `np.array` does."""
        if self._typical is None:
            self.refuse()
        length = index_of(self.length())
        zero = build.constant(np.zeros((), self._typical.dtype))
        stack = TracedArray(build.broadcast_to(zero, (length, *self._typical.shape)))
        stack.label = "stacked"

        def fill_row(row: HostNumber) -> None:
            stack[row] = self[row]

        run_for(TracedSequence(ZERO, length, ONE), fill_row, lambda: None, "position")
        return stack

    def __getattr__(self, name: str) -> Any:
        if hasattr(list, name):
            self.refuse()
        raise AttributeError(name)

    def __iter__(self) -> NoReturn:
        self.refuse()

    __len__ = __iter__
