"""Lists that a loop appends to, such as a history of frames, whose arrays stay on the device."""

import copy
import operator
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
from kernelmatch.compiler.tracing.branches import raise_unless
from kernelmatch.compiler.tracing.contents import Contents
from kernelmatch.compiler.tracing.conversions import index_of
from kernelmatch.compiler.tracing.list_arrays import appended_array
from kernelmatch.compiler.tracing.loops import run_for
from kernelmatch.compiler.tracing.numbers import NUMBERS, HostNumber
from kernelmatch.compiler.tracing.ragged_lists import ItemLengths
from kernelmatch.compiler.tracing.recording import RECORDING, Retrace
from kernelmatch.compiler.tracing.registry import dispatch
from kernelmatch.compiler.tracing.sequences import TracedSequence, as_sequence
from kernelmatch.compiler.tracing.snapshot import items_of, reached_from, rebuilt

_FLOAT64 = np.dtype(np.float64)
FIXED_LIST = "fixed list"
"""The handler under this key makes a list of an array's items."""


def new_list(items: list[Any], column: int = 0) -> Any:
    """Return what a list display at this column of the user's current line gives."""
    site = site_at(column)
    fields = RECORDING.get().known.growing_lists.get(site)
    if fields is None:
        return WatchedList(items, site)
    return GrowingList(items, site) if fields else items


def site_at(column: int) -> Hashable:
    frame = users_frame()
    return frame and (frame.f_code.co_filename, frame.f_lineno, column)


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
        run_for(sequence, target.append, lambda: None, "position", (_extend, site_at(0)))


def is_numeric(item: Any) -> bool:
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
        self._site, self.depth = site, RECORDING.get().scope.depth

    def append(self, item: Any) -> None:
        recording = RECORDING.get()
        if self._site and recording.scope.depth > self.depth:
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
        self._typical: dict[Any, Value] = {}
        self._record: Any = None
        self._block, self.depth = recording.scope.block, recording.scope.depth
        self._outer_names, self._is_read_in_block = {*recording.runtime_names}, False
        self.holder: GrowingList | None = None
        """The list that has a copy of this one's items, which must then stay as they are."""
        self.nesting, self._is_slice = 1, False
        self._copied: list[tuple[list[Any], list[Any]]] = []
        """Each ordinary list that was appended, and what it held then."""
        self._aliases = Contents(build.constant(np.zeros(())))
        """A list holds arrays and not copies, so a later write to any of them spoils this."""
        self._start(items)

    def _start(self, items: Iterable[Any]) -> None:
        recording = RECORDING.get()
        self._names = {field: recording.new_variable("items", []) for field in self._dtypes}
        self._last_append: Append | None = None
        self._lengths = ItemLengths() if self._site in recording.known.ragged_lists else None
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
        if not is_numeric(part):
            self.refuse()
        array, recording = as_array(part), RECORDING.get()
        value = array.read()
        if self._dtypes[field] is not None and value.dtype == INT64:
            value = build.cast(value, self._dtypes[field])
        typical = self._typical.setdefault(field, value)
        if array.is_number and {value.dtype, typical.dtype} == {INT64, _FLOAT64}:
            self._dtypes[field] = _FLOAT64  # This is `times = [0]`, with floats to follow.
            raise Retrace
        if (len(value.shape), value.dtype) != (len(typical.shape), typical.dtype):
            self.refuse()
        pairs = zip(value.shape, typical.shape, strict=True)
        varies = [
            one != other or recording.is_runtime(one.names - self._outer_names)
            for one, other in pairs
        ]
        if any(varies[1:]) or (any(varies) and (field is not None or self.nesting > 1)):
            self.refuse()
        if self._lengths:
            self._lengths.append(value.shape[0])
        elif any(varies):
            recording.known.ragged_lists.add(self._site)
            raise Retrace
        if not array.is_number:
            self._aliases.may_overlap(array.root)
        return value

    def _copy_of(self, inner: Any) -> TracedArray:
        """Return an item that is a list as an array, which is all that it can be used as."""
        if hasattr(inner, "depth"):
            if inner.depth != RECORDING.get().scope.depth:
                self.refuse()
        elif _is_held_elsewhere(inner):
            self.refuse()
        if isinstance(inner, GrowingList):
            inner.holder = self
        elif all(map(is_numeric, inner)):
            self._copied.append((inner, [*inner]))
        else:
            self.refuse()
        self.nesting = getattr(inner, "nesting", 1) + 1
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
        if self._site in recording.known.lists_read_in_loops or self._is_slice or self._lengths:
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
        if not self._typical or (self._lengths and isinstance(position, slice)):
            self.refuse()
        if self.nesting > 1:
            self._ask_to_be_fixed()
        self._aliases.read()
        if isinstance(position, slice):
            array = self._array(None) if None in self._names else None
            # Python's own slicing copes with a history of any number of steps.
            if array and array.shape[0].names <= RECORDING.get().known.axes.keys():
                return self._derived(self.stacked()[position])
            return self._sliced(position)
        fields = {field: self._fetched(field, position) for field in self._names}
        if None in fields:
            return fields[None]
        if isinstance(self._record, tuple):
            return rebuilt(self._record, fields)
        # A change to this copy would not reach the list.
        return MappingProxyType(fields) if isinstance(self._record, dict) else (*fields.values(),)

    def _ask_to_be_fixed(self) -> NoReturn:
        """Trace again with the list as an array, which only a comprehension's list can become."""
        fixed = RECORDING.get().known.fixed_lists
        if self._site in fixed:
            self.refuse()
        fixed[self._site] = None
        raise Retrace

    def finished(self) -> Any:
        """Return the list of a comprehension that has ended."""
        if self._site not in RECORDING.get().known.fixed_lists or None not in self._names:
            return self
        return dispatch(FIXED_LIST, self.stacked(), self._site, self.nesting)

    def _derived(self, items: Any) -> Any:
        """Return a new list of items that come from this one."""
        if self.nesting > 1:
            self.refuse()
        return dispatch(FIXED_LIST, items, self._site, 1)

    def _numbers(self) -> TracedArray:
        """Return the items, which must be numbers."""
        items = self.stacked()
        return items if items.ndim == 1 else self.refuse()

    def _replace_items(self, items: TracedArray) -> None:
        if RECORDING.get().scope.block is not self._block:
            self.refuse()
        self._start(items)

    def sort(self, *, reverse: Any = False, **options: Any) -> None:
        self._require_unheld()
        items = self.refuse() if options else dispatch(np.sort, self._numbers())
        self._replace_items(items[::-1] if reverse else items)

    def reverse(self) -> None:
        self._require_unheld()
        self._replace_items(self._numbers()[::-1])

    def index(self, item: Any) -> Any:
        is_equal = dispatch(np.equal, self._numbers(), item)
        raise_unless(is_equal.any(), ValueError("the item is not in the list"))
        return is_equal.argmax().item()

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
        shape = (self._lengths.at(index_of(position)), *shape[1:]) if self._lengths else shape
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
        has_changed = any(
            len(a) != len(b) or any(map(operator.is_not, a, b)) for a, b in self._copied
        )
        if len(shapes) != 1 or isinstance(self._record, dict) or has_changed or self._lengths:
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

    @property
    def ragged_rank(self) -> int | None:
        """The number of each item's axes if their first lengths differ, or else None."""
        return len(self._typical[None].shape) if self._lengths else None

    def joined_rows(self) -> TracedArray | None:
        """Return the items one after another if their first lengths differ, or else None."""
        if not self._lengths:
            return None
        return self._lengths.joined(index_of(self.length()), self.__getitem__, self._typical[None])

    def __getattr__(self, name: str) -> Any:
        if hasattr(list, name):
            self.refuse()
        raise AttributeError(name)

    def __iter__(self) -> NoReturn:
        self.refuse()

    def __setitem__(self, position: Any, item: Any) -> NoReturn:
        self._ask_to_be_fixed()

    def __delitem__(self, position: Any) -> NoReturn:
        self.refuse()

    def __reversed__(self) -> Any:
        return reversed(self.as_sequence())

    def __add__(self, other: Any) -> Any:
        return self._with(self, other)

    def __radd__(self, other: Any) -> Any:
        return self._with(other, self)

    def _with(self, *parts: Any) -> Any:
        """Trace `+`, which joins lists of numbers and leaves an array to add."""
        if not all(isinstance(part, list | GrowingList) for part in parts):
            return NotImplemented
        kept = [part for part in parts if isinstance(part, GrowingList) or part]
        if not all(isinstance(part, GrowingList) or all(map(is_numeric, part)) for part in kept):
            self.refuse()
        arrays = [*map(as_array, kept)]
        if any(array.ndim > 1 for array in arrays):
            self.refuse()
        return self._derived(dispatch(np.concatenate, arrays))

    __len__ = __iter__
