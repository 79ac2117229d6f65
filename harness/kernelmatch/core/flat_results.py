"""Finds the arrays and numbers that a function returned, or left in its arguments."""

import numbers
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from types import new_class
from typing import Any, NamedTuple

import numpy as np

from kernelmatch.core.structure import WATCHED_CLASS, Key, entries_of, is_container, kind_of

Slot = tuple[int, Key | None]
"""A node of the arguments and one of its entries. None stands for all of a list."""

_MUTATING_METHODS = ("__setattr__", "__setitem__", "update", "reverse")
_MAX_WATCHED_ENTRIES = 256
_MAX_SEPARATE_NUMBERS = 8


class FoundResult(NamedTuple):
    """An array or a number, and where it is."""

    value: Any
    parent: Any
    key: Key | None
    """This is None if it is in no container, or if it is the array made of the list `parent`."""
    path: tuple[Key, ...] = ()


@dataclass
class ResultLayout:
    """Which entries of its arguments a function rebinds, and where each is among its results.

    The first call that succeeds fills it in. Later calls keep to it, so that the number and the
    order of the results do not depend on the values.
    """

    is_known: bool = False
    slots: tuple[Slot, ...] = ()
    positions: tuple[int, ...] = ()
    """For each array and number in those slots, its index among the results."""
    returned_paths: tuple[tuple[tuple[Key, ...], bool], ...] = ()
    """For each result that was returned, the keys that lead to it, and whether it was a list."""
    returned_lengths: tuple[tuple[tuple[Key, ...], int], ...] = ()
    """The length of each list, tuple and dict on those paths, with its own path."""
    copied: tuple[int, ...] = ()
    """The results that are copies of inputs, because the function moved those to other slots."""
    handed_back: tuple[str, ...] = ()
    """For each result, the name of the input that it is, or else ""."""
    outline: tuple[Any, ...] = ()
    """For each slot, a `ValueOutline` of what it held, or None if it was deleted."""

    @property
    def returned_count(self) -> int:
        """The results from this index on were not returned, but only left in the arguments."""
        return len(self.returned_paths)

    @property
    def returns_number_list(self) -> bool:
        """Whether it returns a list of numbers that is one array, however short in a later call."""
        return self.returned_paths == (((), True),)

    def record_returned(self, returned: Any, results: Sequence[FoundResult]) -> None:
        if is_long_number_list(returned):
            self.returned_paths = (((), True),)
            return
        self.returned_paths = tuple((r.path, bool(r.path) and r.key is None) for r in results)
        lengths: dict[tuple[Key, ...], int] = (
            {(): len(returned)} if isinstance(returned, list | tuple | dict) else {}
        )
        for result in results:
            value = returned
            for depth, key in enumerate(result.path[:-1], 1):
                value = entries_of(value)[key]
                if isinstance(value, list | tuple | dict):
                    lengths[result.path[:depth]] = len(value)
        self.returned_lengths = tuple(lengths.items())


def is_numeric(value: object) -> bool:
    """Return whether it is an array or a number of any library, or a tracer's stand-in for one."""
    kind = type(value)
    has_arithmetic = hasattr(kind, "__neg__") or hasattr(kind, "__array__")
    return has_arithmetic or kind.__module__.startswith("kernelmatch.")


def is_list_of_scalars(value: object) -> bool:
    return (
        isinstance(value, list)
        and bool(value)
        and all(isinstance(x, numbers.Number) for x in value)
    )


def is_long_number_list(value: Any) -> bool:
    """Return whether a returned list holds data, and not several results."""
    is_long = is_list_of_scalars(value) and len(value) > _MAX_SEPARATE_NUMBERS
    return is_long and len({np.dtype(kind).kind for kind in set(map(type, value))}) == 1


def find_results(
    value: Any,
    user_package: str,
    is_skipped: Callable[[Any], bool],
    parents: Sequence[Any] = (),
    path: tuple[Key, ...] = (),
) -> Iterator[FoundResult]:
    """Yield each result in the value.

    A list of numbers within a container is one array, since its length may follow a loop's.
    """
    if path and is_list_of_scalars(value):
        yield FoundResult(np.array(value), value, None, path)
    elif is_container(value, user_package):
        if not any(value is parent for parent in parents):
            for key, item in entries_of(value).items():
                inner = [*parents, value], (*path, key)
                yield from find_results(item, user_package, is_skipped, *inner)
    elif not is_skipped(value):
        # Anything but text and code counts, so that what cannot be verified is refused later.
        is_label = value is None or isinstance(value, str) or callable(value)
        if is_numeric(value) or not is_label:
            yield FoundResult(
                value, parents[-1] if path else None, path[-1] if path else None, path
            )


def is_nested(returned: Any, user_package: str = "") -> bool:
    """Return whether a result is an object, or a tuple, list or dict with containers inside."""
    if not isinstance(returned, tuple | list | Mapping):
        return is_container(returned, user_package)
    items = returned.values() if isinstance(returned, Mapping) else returned
    return any(is_container(item, user_package) for item in items)


def changed_keys(container: Any, before: Mapping[Key, Any]) -> list[Key | None]:
    """Return the entries that have been added, deleted or bound to another object."""
    after = entries_of(container)
    if isinstance(container, list) and len(after) != len(before):
        return [None]
    changed: list[Key | None] = [key for key in before if key not in after]
    return changed + [k for k, value in after.items() if k not in before or before[k] is not value]


def watching_subclass(kind: type, entry_count: int, on_change: Callable[[Any], None]) -> type:
    """Return a class that reports each assignment, or `kind` itself if it can have none.

    Comparing afterwards would miss two buffers that were swapped an even number of times.
    """

    def reporting(method: Callable[..., Any]) -> Callable[..., Any]:
        def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
            returned = method(self, *args, **kwargs)
            on_change(self)
            return returned

        return call

    if not issubclass(kind, tuple) and entry_count <= _MAX_WATCHED_ENTRIES:
        methods = {
            name: reporting(getattr(kind, name))
            for name in _MUTATING_METHODS
            if hasattr(kind, name) and (name.startswith("__") or issubclass(kind, dict | list))
        }
        namespace = {"__slots__": (), "__module__": kind.__module__, WATCHED_CLASS: kind, **methods}
        with suppress(TypeError):  # It may not have subclasses.
            return new_class(kind.__name__, (kind,), exec_body=lambda body: body.update(namespace))
    return kind


@dataclass(frozen=True)
class ValueOutline:
    """Where the results are in a slot's new value."""

    kind: Any
    entries: tuple[tuple[Key, "ValueOutline"], ...] | None = None
    """It has these if it is a new container."""
    is_result: bool = False
    """Whether it is an array or a number, and not text or a container of the arguments."""


def outline_value(
    value: Any,
    user_package: str,
    containers: Mapping[int, Any],
    found: list[FoundResult],
    parent: Any,
    key: Key | None,
    ancestors: Collection[Any] = (),
) -> ValueOutline:
    """Outline a slot's new value, and add its arrays and numbers to `found`."""
    kind = kind_of(value)
    is_whole_list = key is None
    if not is_whole_list and any(container is value for container in containers.values()):
        return ValueOutline(kind)
    if is_list_of_scalars(value):
        found.append(FoundResult(np.array(value), value, None))
        return ValueOutline(list, is_result=True)
    if is_container(value, user_package) and not any(value is outer for outer in ancestors):
        inner: Sequence[Any] = [*ancestors, value]
        entries = (
            (entry, outline_value(item, user_package, containers, found, value, entry, inner))
            for entry, item in entries_of(value).items()
        )
        return ValueOutline(kind, entries=tuple(entries))
    if not is_numeric(value):
        return ValueOutline(kind)
    found.append(FoundResult(value, parent, key))
    return ValueOutline(kind, is_result=True)
