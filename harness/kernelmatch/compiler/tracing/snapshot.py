"""The Python state that a block of the user's code can change, saved so that it can be put back."""

import gc
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from types import CellType, FunctionType, MethodType, SimpleNamespace
from typing import Any, NamedTuple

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


def items_of(container: Any) -> dict[Any, Any] | None:
    """Return a copy of what a container holds, or None if it is no container."""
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


def set_items(container: Any, items: dict[Any, Any]) -> None:
    items = {key: item for key, item in items.items() if item is not UNSET}
    if isinstance(container, CellType):
        container.cell_contents = items.get(None)
        if not items:
            del container.cell_contents
    elif isinstance(container, dict):
        container.clear()
        container.update(items)
    elif isinstance(container, list | deque | set):
        container.clear()
        (container.update if isinstance(container, set) else container.extend)(items.values())
    else:
        for name in (items_of(container) or {}).keys() - items.keys():
            object.__delattr__(container, name)
        for name, item in items.items():
            object.__setattr__(container, name, item)


def is_same(one: Any, other: Any) -> bool:
    if isinstance(one, HostNumber) and isinstance(other, HostNumber):
        return one.source == other.source
    is_literal = type(one) is type(other) and isinstance(one, int | float | complex | str)
    return one is other or (is_literal and repr(one) == repr(other))


class Snapshot:
    """The containers that some roots reach and the memory of every array, at one moment."""

    def __init__(self, containers: dict[int, Any], contents: Iterable[Contents]) -> None:
        self.containers = containers
        self.items = {key: items_of(container) or {} for key, container in containers.items()}
        self.memories: dict[Contents, Memory] = {array: array.memory for array in contents}
        self.cell_names: dict[int, str] = {}

    @staticmethod
    def of(*roots: Any) -> "Snapshot":
        seen: dict[int, Any] = {}
        cell_names: dict[int, str] = {}
        pending = [*roots]
        while pending:
            item = pending.pop()
            if id(item) not in seen and not isinstance(item, int | float | str):
                seen[id(item)] = item
                pending += _reached_from(item)
                if isinstance(item, FunctionType):
                    cells = map(id, item.__closure__ or ())
                    cell_names.update(zip(cells, item.__code__.co_freevars, strict=True))
        containers = {key: item for key, item in seen.items() if items_of(item) is not None}
        snapshot = Snapshot(containers, RECORDING.get().all_contents)
        snapshot.cell_names = cell_names
        return snapshot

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
            for key in before | after:
                if not is_same(before.get(key, UNSET), after.get(key, UNSET)):
                    yield Place(container, key)

    def name_of(self, place: Place) -> str:
        return self.cell_names.get(place.container) or str(place.key)


def _reached_from(item: Any) -> Iterable[Any]:
    if isinstance(item, FunctionType):
        has_own_globals = isinstance(item.__globals__, LazyGlobals)
        return [*(item.__closure__ or ()), *([item.__globals__] if has_own_globals else [])]
    if isinstance(item, LazyGlobals):
        return [*item.fetched.values(), *(v for k, v in item.items() if not k.startswith("__"))]
    if isinstance(item, MethodType):
        return item.__self__, item.__func__
    if isinstance(item, partial):
        return item.func, item.args, item.keywords
    if isinstance(item, Iterator):  # This includes the rest of a loop that is being unrolled.
        return gc.get_referents(item)
    return (items_of(item) or {}).values()
