"""The Python state that a block of the user's code can change, saved so that it can be put back."""

import copy
import gc
import operator
from collections import ChainMap, deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import count
from types import CellType, FunctionType, MethodType, SimpleNamespace
from typing import Any, NamedTuple

from kernelmatch.compiler.tracing.arrays import TracedArray
from kernelmatch.compiler.tracing.contents import Contents, Memory
from kernelmatch.compiler.tracing.numbers import HostNumber
from kernelmatch.compiler.tracing.recording import RECORDING
from kernelmatch.core.fingerprint import is_installed

UNSET: Any = type("Unset", (), {})()
"""This is the value of a variable, an attribute or an item that does not exist."""


class LazyGlobals(dict[str, Any]):
    """The globals of traced functions. It holds what they assign, and `fetched` what they read."""

    fetched: dict[str, Any]


class Place(NamedTuple):
    """A variable, an attribute or an item: the id of its container, and its key there."""

    container: int
    key: Any


def is_plain_object(item: Any) -> bool:
    """Return whether it is an instance that holds the user's state in its attributes."""
    kind = type(item)
    is_definition = isinstance(item, type | FunctionType)
    return kind is SimpleNamespace or not (is_definition or is_installed(kind.__module__))


def is_users_class(item: Any) -> bool:
    return isinstance(item, type) and not is_installed(item.__module__)


def items_of(container: Any) -> Mapping[Any, Any] | None:
    """Return a copy of what a container holds, or None if it is no container."""
    if isinstance(container, LazyGlobals):  # A global that is fetched later had that value now.
        return ChainMap({**container}, container.fetched)
    if is_users_class(container):
        members = vars(container).items()
        return {k: v for k, v in members if k[:2] != "__" and not hasattr(type(v), "__get__")}
    if isinstance(container, CellType):
        return {} if container == CellType() else {None: container.cell_contents}
    if isinstance(container, dict):
        return dict(container.items())
    if isinstance(container, list | tuple | deque | set):
        return dict(enumerate(container))
    if not is_plain_object(container):
        return None
    attributes = dict(getattr(container, "__dict__", {}))
    for kind in type(container).__mro__:
        for name in vars(kind).get("__slots__", ()):
            with suppress(AttributeError):
                attributes[name] = getattr(container, name)
    return attributes


def set_items(container: Any, items: Mapping[Any, Any]) -> None:
    items = {key: item for key, item in items.items() if item is not UNSET}
    if isinstance(container, CellType):
        container.cell_contents = items.get(None)
        if not items:
            del container.cell_contents
    elif isinstance(container, dict):
        container.clear()
        container.update(items)
    elif isinstance(container, list):
        container[:] = items.values()
    elif isinstance(container, deque | set):
        container.clear()
        (container.update if isinstance(container, set) else container.extend)(items.values())
    else:
        base: Any = type if isinstance(container, type) else object  # It may be frozen.
        for name in (items_of(container) or {}).keys() - items.keys():
            base.__delattr__(container, name)
        for name, item in items.items():
            base.__setattr__(container, name, item)


def rebuilt(prototype: Any, items: dict[Any, Any]) -> Any:
    """Return a container like the prototype that holds these items."""
    if isinstance(prototype, tuple):
        return getattr(type(prototype), "_make", tuple)(items.values())
    container = copy.copy(prototype)
    set_items(container, items)
    return container


def is_same(one: Any, other: Any) -> bool:
    if isinstance(one, HostNumber) and isinstance(other, HostNumber):
        return one.source == other.source
    is_literal = type(one) is type(other) and isinstance(one, int | float | complex | str)
    return one is other or (is_literal and repr(one) == repr(other))


class Snapshot:
    """The containers that some roots reach and the memory of every array, at one moment.

    It also has each container from outside the function, even one that is only come to later.
    """

    def __init__(self, containers: Mapping[int, Any], contents: Iterable[Contents]) -> None:
        self.containers = containers
        items = {key: items_of(container) or {} for key, container in containers.items()}
        self.items = ChainMap(items, RECORDING.get().outside_items)
        self.memories: dict[Contents, Memory] = {array: array.memory for array in contents}
        self.cell_names: dict[int, str] = {}
        self._positions: list[tuple[Iterator[Any], list[Any]]] = []

    @staticmethod
    def of(*roots: Any) -> "Snapshot":
        recording = RECORDING.get()
        seen = reached_from([*roots, *recording.outside_containers.values()])
        for item in seen.values():
            if isinstance(item, TracedArray) and item.line in recording.known.packed_selections:
                item.compact()
        own = {key: item for key, item in seen.items() if items_of(item) is not None}
        snapshot = Snapshot(ChainMap(own, recording.outside_containers), recording.all_contents)
        for item in seen.values():
            if isinstance(item, FunctionType):
                cells = map(id, item.__closure__ or ())
                snapshot.cell_names.update(zip(cells, item.__code__.co_freevars, strict=True))
            elif isinstance(item, Iterator):
                snapshot._positions.append((item, _position_of(item)))
        return snapshot

    @property
    def has_iterator_advanced(self) -> bool:
        """Whether anything has been taken from an iterator since, which cannot be put back."""
        return any(
            len(now := _position_of(iterator)) != len(before) or not all(map(is_same, before, now))
            for iterator, before in self._positions
        )

    def retaken(self) -> "Snapshot":
        """Return a snapshot of the same containers and arrays as they are now."""
        return Snapshot(self.containers, self.memories)

    def restore(self) -> None:
        for key in {place.container for place in self.changed_places(self.retaken())}:
            set_items(self.containers[key], self.items[key])
        for contents, memory in self.memories.items():
            contents.memory = memory

    def changed_places(self, later: "Snapshot") -> Iterator[Place]:
        for container, before in self.items.items():
            after = later.items[container]
            for key in {**before, **after}:
                if not is_same(before.get(key, UNSET), after.get(key, UNSET)):
                    yield Place(container, key)

    def name_of(self, place: Place) -> str:
        return self.cell_names.get(place.container) or str(place.key)


def watch_outside(value: Any) -> None:
    """Note what a value from outside the function holds, before the function can change it."""
    recording = RECORDING.get()
    for key, item in reached_from([value]).items():
        if key not in recording.outside_containers and (items := items_of(item)) is not None:
            recording.outside_containers[key], recording.outside_items[key] = item, items


def restore_outside() -> None:
    """Take the stand-ins out of any global list or object that the function put them in."""
    recording = RECORDING.get()
    first = Snapshot(recording.outside_containers, ())
    first.items = ChainMap(recording.outside_items)
    first.restore()


def _position_of(iterator: Iterator[Any]) -> list[Any]:
    """Return values that change as an iterator advances, such as a generator's variables."""
    if isinstance(iterator, count):
        return [repr(iterator)]
    line = getattr(getattr(iterator, "gi_frame", None), "f_lasti", None)
    if hasattr(type(iterator), "inline"):  # This wraps a generator, which has its own position.
        return [*vars(iterator).values()]
    return [line, operator.length_hint(iterator), *gc.get_referents(iterator)]


def reached_from(pending: list[Any]) -> dict[int, Any]:
    """Return these objects and all that they hold, by their ids."""
    seen: dict[int, Any] = {}
    while pending:
        item = pending.pop()
        if id(item) not in seen and not isinstance(item, int | float | str):
            seen[id(item)] = item
            pending += _held_by(item)
    return seen


def _held_by(item: Any) -> Iterable[Any]:
    if isinstance(item, FunctionType):
        is_traced = isinstance(item.__globals__, LazyGlobals)
        return [*(item.__closure__ or ()), *([vars(item)] if is_traced else [])]
    if isinstance(item, LazyGlobals):
        return [*item.fetched.values(), *(v for k, v in item.items() if not k.startswith("__"))]
    if isinstance(item, MethodType):
        return item.__self__, item.__func__
    if isinstance(item, partial):
        return item.func, item.args, item.keywords
    if isinstance(item, Iterator):  # This includes the rest of a loop that is being unrolled.
        return vars(item).values() if hasattr(type(item), "inline") else gc.get_referents(item)
    if hasattr(type(item), "note_use"):  # The items of a traced sequence come from a function.
        return [item.item]
    classes = item.__mro__ if isinstance(item, type) else [type(item)]
    return [*(items_of(item) or {}).values(), *filter(is_users_class, classes)]
