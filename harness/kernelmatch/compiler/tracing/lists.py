"""Lists that a loop appends to, such as a history of frames, whose arrays stay on the device."""

import copy
from collections.abc import Hashable, Iterable
from types import MappingProxyType
from typing import Any, NoReturn, Self

import numpy as np

from kernelmatch.compiler.ir.index import ONE, ZERO
from kernelmatch.compiler.ir.statements import Append, Assign, Fetch, all_statements
from kernelmatch.compiler.ir.values import INT64, Op, Value
from kernelmatch.compiler.refusal import users_frame
from kernelmatch.compiler.tracing import build
from kernelmatch.compiler.tracing.arrays import TracedArray, as_array
from kernelmatch.compiler.tracing.contents import Contents
from kernelmatch.compiler.tracing.conversions import index_of
from kernelmatch.compiler.tracing.list_arrays import appended_array
from kernelmatch.compiler.tracing.loops import run_for, trip_count
from kernelmatch.compiler.tracing.numbers import NUMBERS, HostNumber, example_of, is_runtime
from kernelmatch.compiler.tracing.recording import MAX_UNROLLED, RECORDING, Retrace
from kernelmatch.compiler.tracing.registry import dispatch
from kernelmatch.compiler.tracing.sequences import TracedSequence, as_sequence
from kernelmatch.compiler.tracing.snapshot import items_of, reached_from, rebuilt

_FLOAT64 = np.dtype(np.float64)


def new_list(items: list[Any], column: int = 0) -> Any:
    """Return what a list display at this column of the user's current line gives."""
    site = _site(column)
    fields = RECORDING.get().known.growing_lists.get(site)
    if fields is None:
        return WatchedList(items, site)
    return GrowingList(items, site) if fields else items


def _site(column: int) -> Hashable:
    frame = users_frame()
    return frame and (frame.f_code.co_filename, frame.f_lineno, column)


def repeated(items: list[Any], count: Any) -> Any:
    """Trace `items * count`. Many copies of one number are an array."""
    site, known = _site(-1), RECORDING.get().known
    is_number = len(items) == 1 and type(example_of(items[0])) in (bool, int, float, complex)
    is_count = isinstance(count, HostNumber | int) and isinstance(example_of(count), int)
    is_long = is_count and (is_runtime(count) or example_of(count) > MAX_UNROLLED)
    if not (is_number and is_long and known.growing_lists.setdefault(site, {None: None})):
        return items * count
    return _NumberList(items[0], count, site)


def _fields_of(item: Any) -> dict[Any, Any]:
    """Return the parts of a record such as `(time, energy)`, or else the item as the only one."""
    is_record = isinstance(item, tuple | dict) or type(item) is list
    return {**(items_of(item) or {})} if is_record else {None: item}


def _extend(target: "WatchedList | GrowingList", items: Iterable[Any]) -> None:
    sequence = None if items is target else as_sequence(items)
    if sequence is None or not sequence.is_long:
        for item in [*items]:
            target.append(item)
    else:
        run_for(sequence, target.append, lambda: None, "position", (_extend, _site(0)))


def _is_numeric(item: Any) -> bool:
    return isinstance(item, (TracedArray, HostNumber, np.ndarray, *NUMBERS))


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
        _extend(self, items)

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
        self._block, self.depth = recording.scope.block, recording.scope.depth
        self._last_append: Append | None = None
        self._is_read_in_block = False
        self.holder: GrowingList | None = None
        """The list that has a copy of this one's items, which must then stay as they are."""
        self._holds_lists = self._is_slice = False
        self._aliases = Contents(build.constant(np.zeros(())))
        """A list holds arrays and not copies, so a later write to any of them spoils this."""
        for name in self._names.values():
            recording.emit(Assign(name, "[]", may_raise=False))
        self.extend(items)

    def refuse(self) -> NoReturn:
        """Trace again with an ordinary list, for which a short loop is unrolled."""
        RECORDING.get().known.growing_lists[self._site] = {}
        raise Retrace

    def append(self, item: Any) -> None:
        recording, fields = RECORDING.get(), _fields_of(item)
        if self._is_read_in_block and recording.scope.depth > self.depth:
            recording.known.lists_read_in_loops.add(self._site)
            raise Retrace
        self._require_unheld()
        if [*fields] != [*self._names]:
            self.refuse()
        if not isinstance(item, tuple) and None not in fields and _is_held_elsewhere(item):
            self.refuse()
        self._record = item
        for field, part in fields.items():
            self._last_append = Append(self._names[field], self._alike(field, part))
            recording.emit(self._last_append)

    def _require_unheld(self) -> None:
        if self.holder is not None:
            self.holder.refuse()

    def _alike(self, field: Any, part: Any) -> Value:
        """Return one field of a new item, which must have the shape and dtype of the others'."""
        if isinstance(part, list | GrowingList):
            part = self._copy_of(part)
        if not _is_numeric(part):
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

    def _copy_of(self, inner: Any) -> TracedArray:
        """Return an item that is a list as an array, which is all that it can be used as."""
        if isinstance(inner, GrowingList):
            if inner.depth != RECORDING.get().scope.depth:
                self.refuse()
            inner.holder = self
        elif _is_held_elsewhere(inner) or not all(map(_is_numeric, inner)):
            self.refuse()
        self._holds_lists = True
        return as_array(inner)

    def extend(self, items: Iterable[Any]) -> None:
        _extend(self, items)

    def __iadd__(self, items: Iterable[Any]) -> Self:  # type: ignore[misc]
        self.extend(items)
        return self

    def _array(self, field: Any) -> Value | None:
        """Return one field of all items, if the loops that append them can fill an array."""
        recording, block = RECORDING.get(), self._block
        key = "appended", self._names[field], self._last_append
        if self._site in recording.known.lists_read_in_loops or self._is_slice:
            return None
        if key not in recording.scope.known_items:
            if not any(own is self._last_append for own in all_statements(block)):
                return None  # Its loop is still being traced.
            array = appended_array(self._names[field], self._typical[field], block, self.depth)
            recording.scope.known_items[key] = array
        found: Value | None = recording.scope.known_items[key]
        self._is_read_in_block |= found is not None and recording.scope.depth > self.depth
        return found

    def length(self) -> Any:
        if array := self._array(next(iter(self._names))):
            return HostNumber.of_index(array.shape[0])
        recording, (items, *_) = RECORDING.get(), self._names.values()
        name = recording.new_variable(f"{items}_length", 2)
        recording.emit(Assign(name, f"len({items})"))
        return HostNumber.of_variable(name)

    def __getitem__(self, position: Any) -> Any:
        if not self._typical or self._holds_lists:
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
        part._is_slice = True
        for field, name in part._names.items():
            recording.emit(Assign(name, f"{self._names[field]}[{key.removesuffix(':')}]"))
        return part

    def _fetched(self, field: Any, position: Any) -> TracedArray:
        shape, dtype = self._typical[field].shape, self._typical[field].dtype
        if array := self._array(field):
            value = TracedArray(array)[position].read()
        else:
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
        self._aliases.read()
        columns = [TracedArray(array) for array in map(self._array, self._names) if array]
        if columns:
            joined: TracedArray = (
                columns[0] if None in self._names else dispatch(np.stack, columns, 1)
            )
            return joined
        length = index_of(self.length())
        fields = () if None in self._names else (ONE * len(self._names),)
        dtype = np.result_type(*(value.dtype for value in self._typical.values()))
        zero = build.constant(np.zeros((), dtype))
        stack = TracedArray(build.broadcast_to(zero, (length, *fields, *shapes.pop())))
        stack.label = "stacked"

        def fill_row(row: HostNumber) -> None:
            parts = [self._fetched(field, row) for field in self._names]
            stack[row] = parts if fields else parts[0]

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


class _NumberList(GrowingList):
    """A list such as `[0.0] * n`, whose items are read and assigned to but never added to."""

    def __init__(self, item: Any, count: Any, site: Hashable) -> None:
        recording = RECORDING.get()
        self._site, self._dtypes = site, recording.known.growing_lists[site]
        self.depth, self.holder = recording.scope.depth, None
        value = as_array(item).astype(self._dtypes[None] or type(example_of(item))).read()
        length = trip_count(index_of(count), is_nested=True)
        self._items = TracedArray(build.broadcast_to(value, (length,)))

    def append(self, item: Any) -> NoReturn:
        self.refuse()

    def length(self) -> Any:
        return self._items.shape[0]

    def stacked(self) -> TracedArray:
        return self._items.copy()

    def __getitem__(self, position: Any) -> Any:
        return self.refuse() if isinstance(position, slice) else self._items[position].item()

    def __setitem__(self, position: Any, item: Any) -> None:  # type: ignore[override]
        self._require_unheld()
        if isinstance(position, slice) or not (_is_numeric(item) and as_array(item).is_number):
            self.refuse()
        dtype = as_array(item).dtype
        if np.dtype(type(dtype.type().item())) != dtype:  # An item would come back in another type.
            self.refuse()
        if not np.can_cast(dtype, self._items.dtype):
            self._dtypes[None] = dtype
            raise Retrace
        self._items[position] = item
