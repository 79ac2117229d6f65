"""Lists that a loop appends to, such as a history of frames, whose arrays stay on the device."""

import copy
from collections.abc import Hashable, Iterable
from types import MappingProxyType
from typing import Any, NoReturn, Self

import numpy as np

from kernelmatch.compiler.ir.index import ONE, ZERO
from kernelmatch.compiler.ir.statements import Append, Assign, Fetch
from kernelmatch.compiler.ir.values import INT64, Op, Value
from kernelmatch.compiler.refusal import users_frame
from kernelmatch.compiler.tracing import build
from kernelmatch.compiler.tracing.arrays import TracedArray, as_array
from kernelmatch.compiler.tracing.contents import Contents
from kernelmatch.compiler.tracing.conversions import index_of
from kernelmatch.compiler.tracing.loops import run_for
from kernelmatch.compiler.tracing.numbers import NUMBERS, HostNumber
from kernelmatch.compiler.tracing.recording import RECORDING, Retrace
from kernelmatch.compiler.tracing.sequences import TracedSequence
from kernelmatch.compiler.tracing.snapshot import items_of, reached_from, rebuilt

_FLOAT64 = np.dtype(np.float64)


def new_list(items: list[Any], column: int = 0) -> Any:
    """Return what a list display at this column of the user's current line gives."""
    frame = users_frame()
    site = frame and (frame.f_code.co_filename, frame.f_lineno, column)
    fields = RECORDING.get().known.growing_lists.get(site)
    if fields is None:
        return WatchedList(items, site)
    return GrowingList(items, site) if fields else items


def _fields_of(item: Any) -> dict[Any, Any]:
    """Return the parts of a record such as `(time, energy)`, or else the item as the only one."""
    is_record = isinstance(item, tuple | dict) or type(item) is list
    return {**(items_of(item) or {})} if is_record else {None: item}


def _is_held_elsewhere(record: Any) -> bool:
    """Return whether a dict or a list is in a variable, through which it could still change."""
    frame = users_frame()
    reached = reached_from([*frame.f_locals.values()]) if frame else {}
    return id(record) in reached or id(record) in RECORDING.get().outside_containers


class WatchedList(list[Any]):
    """An ordinary list, until a loop or a branch that the port keeps appends to it."""

    def __init__(self, items: Any = (), site: Hashable = None) -> None:
        super().__init__(items)
        self._site, self._depth = site, RECORDING.get().scope.depth

    def append(self, item: Any) -> None:
        recording = RECORDING.get()
        if self._site and recording.scope.depth > self._depth:
            recording.known.growing_lists[self._site] = dict.fromkeys(_fields_of(item))
            raise Retrace
        super().append(item)

    def extend(self, items: Iterable[Any]) -> None:
        for item in [*items]:
            self.append(item)

    def __iadd__(self, items: Iterable[Any]) -> Self:  # type: ignore[misc]
        self.extend(items)
        return self


class GrowingList:
    """A list of like arrays or like records of them, whose length is only known at run time.

    The port has one list for each field of the records.
    """

    def __init__(self, items: list[Any], site: Hashable) -> None:
        recording = RECORDING.get()
        self._site, self._dtypes = site, recording.known.growing_lists[site]
        self._names = {field: recording.new_variable("items", []) for field in self._dtypes}
        self._typical: dict[Any, Value] = {}
        self._record: Any = None
        self._aliases = Contents(build.constant(np.zeros(())))
        """A list holds arrays and not copies, so a later write to any of them spoils this."""
        for name in self._names.values():
            recording.emit(Assign(name, "[]"))
        self.extend(items)

    def refuse(self) -> NoReturn:
        """Trace again with an ordinary list, for which a short loop is unrolled."""
        RECORDING.get().known.growing_lists[self._site] = {}
        raise Retrace

    def append(self, item: Any) -> None:
        fields = _fields_of(item)
        if [*fields] != [*self._names]:
            self.refuse()
        if not isinstance(item, tuple) and None not in fields and _is_held_elsewhere(item):
            self.refuse()
        self._record = item
        for field, part in fields.items():
            RECORDING.get().emit(Append(self._names[field], self._alike(field, part)))

    def _alike(self, field: Any, part: Any) -> Value:
        """Return one field of a new item, which must have the shape and dtype of the others'."""
        if not isinstance(part, (TracedArray, HostNumber, np.ndarray, *NUMBERS)):
            self.refuse()
        array, recording = as_array(part), RECORDING.get()
        value = array.read()
        if self._dtypes[field] is not None and value.dtype == INT64:
            value = build.cast(value, self._dtypes[field])
        typical = self._typical.setdefault(field, value)
        if array.is_number and {value.dtype, typical.dtype} == {INT64, _FLOAT64}:
            self._dtypes[field] = _FLOAT64  # This is `times = [0]`, with floats to follow.
            raise Retrace
        is_alike = (value.shape, value.dtype) == (typical.shape, typical.dtype)
        if not is_alike or any(recording.is_runtime(length.names) for length in value.shape):
            self.refuse()
        if not array.is_number:
            self._aliases.may_overlap(array.root)
        return value

    def extend(self, items: Iterable[Any]) -> None:
        for item in [*items]:
            self.append(item)

    def __iadd__(self, items: Iterable[Any]) -> Self:  # type: ignore[misc]
        self.extend(items)
        return self

    def length(self) -> HostNumber:
        recording, (items, *_) = RECORDING.get(), self._names.values()
        name = recording.new_variable(f"{items}_length", 2)
        recording.emit(Assign(name, f"len({items})"))
        return HostNumber.of_variable(name)

    def __getitem__(self, position: Any) -> Any:
        if not self._typical:
            self.refuse()
        self._aliases.read()
        if isinstance(position, slice):
            return self._sliced(position)
        fields = {field: self._fetched(field, position) for field in self._names}
        if None in fields:
            return fields[None]
        if isinstance(self._record, tuple):
            return rebuilt(self._record, fields)
        # A change to this copy would not reach the list.
        return MappingProxyType(fields) if isinstance(self._record, dict) else (*fields.values(),)

    def _sliced(self, bounds: slice) -> "GrowingList":
        """Return a new list with some of the items, which Python's own list picks in the port."""
        part, recording = copy.copy(self), RECORDING.get()
        limits = (bounds.start, bounds.stop, bounds.step)
        key = ":".join("" if limit is None else str(index_of(limit)) for limit in limits)
        part._names = {field: recording.new_variable("items", []) for field in self._names}
        for field, name in part._names.items():
            recording.emit(Assign(name, f"{self._names[field]}[{key.removesuffix(':')}]"))
        return part

    def _fetched(self, field: Any, position: Any) -> TracedArray:
        shape, dtype = self._typical[field].shape, self._typical[field].dtype
        value = build.stored(Op.RESULT, shape, dtype, "item", None)
        RECORDING.get().emit(Fetch(f"{self._names[field]}[{index_of(position)}]", value))
        return TracedArray(Contents(value, "an item of a list that grows"), is_number=not shape)

    def as_sequence(self) -> TracedSequence:
        return TracedSequence(ZERO, index_of(self.length()), ONE, self.__getitem__)

    def stacked(self) -> TracedArray:
        """Return the items as one array, as `np.array` does."""
        shapes = {value.shape for value in self._typical.values()}
        if len(shapes) != 1 or isinstance(self._record, dict):
            self.refuse()
        length = index_of(self.length())
        fields = () if None in self._names else (ONE * len(self._names),)
        dtype = np.result_type(*(value.dtype for value in self._typical.values()))
        zero = build.constant(np.zeros((), dtype))
        stack = TracedArray(build.broadcast_to(zero, (length, *fields, *shapes.pop())))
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

    def __setitem__(self, position: Any, item: Any) -> NoReturn:
        self.refuse()

    def __add__(self, other: Any) -> NoReturn:
        self.refuse()

    __len__, __radd__, __delitem__ = __iter__, __add__, __add__
