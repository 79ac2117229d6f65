"""What traced code sees in place of a module, its globals and the user's own objects."""

from collections.abc import Callable
from functools import cached_property, partial
from types import MethodType, ModuleType
from typing import Any, cast

from kernelmatch.compiler.tracing.snapshot import LazyGlobals
from kernelmatch.compiler.tracing.tables import entry_of, item_of, sort_in_place

Swap = Callable[[str, Any], Any]
"""This is given a name and its value, and returns what traced code sees for the value."""


class TracedGlobals(LazyGlobals):
    """A module's globals, each replaced by its stand-in when it is first read."""

    def __init__(self, original: dict[str, Any], swap: Swap, added: dict[str, Any]) -> None:
        # Python reads names such as `__builtins__` directly, without calling `__missing__`.
        super().__init__({k: v for k, v in original.items() if k.startswith("__")} | added)
        self._original, self._swap, self.fetched = original, swap, {}

    def __missing__(self, name: str) -> Any:
        if name not in self.fetched:
            self.fetched[name] = self._swap(name, self._original[name])
        return self.fetched[name]


class LibraryStandIn:
    """A library's module, whose attributes are replaced as globals are."""

    def __init__(self, module: ModuleType, swap: Swap) -> None:
        self.__module, self.__swap = module, swap

    def __getattr__(self, name: str) -> Any:
        return self.__swap(name, getattr(self.__module, name))


class Accessor:
    """Gets or sets one attribute or item of an object, as `watched(owner).name` or `[key]`.

    Python would run a property without the hooks, and hand out a real array that could be written.
    """

    def __init__(self, owner: Any, swap: Swap, callee: Callable[[Any], Any]) -> None:
        object.__setattr__(self, "parts", (owner, swap, callee))

    def __getattribute__(self, name: str) -> Any:
        owner, swap, callee = _parts(self)
        member = getattr(type(owner), name, None)
        if member is list.sort:
            return partial(sort_in_place, owner)
        if member is dict.get:
            return partial(_get, owner)
        if type(member) is property and member.fget:
            return callee(member.fget)(owner)
        if type(member) is cached_property and name not in vars(owner):
            vars(owner)[name] = callee(member.func)(owner)
        return swap(name, getattr(owner, name))

    def __setattr__(self, name: str, value: Any) -> None:
        owner, _, callee = _parts(self)
        member = getattr(type(owner), name, None)
        if type(member) is property and member.fset:
            callee(member.fset)(owner, value)
        else:
            setattr(owner, name, value)

    def __getitem__(self, key: Any) -> Any:
        owner, swap, callee = _parts(self)
        is_class = isinstance(owner, type)
        if isinstance(owner, list | tuple) and not isinstance(owner.__getitem__, MethodType):
            return swap("", item_of(owner, key))
        if type(owner) is dict and (entry := entry_of(owner, key)) is not None:
            return entry
        item = owner[key] if is_class else callee(owner.__getitem__)(key)
        return swap(key if isinstance(key, str) and key.isidentifier() else "", item)

    def __setitem__(self, key: Any, value: Any) -> None:
        owner, _, callee = _parts(self)
        callee(owner.__setitem__)(key, value)


class ModuleAccessor:
    """Gets or sets an attribute of one of the user's modules, where its functions will see it."""

    def __init__(self, module: ModuleType, variables: TracedGlobals) -> None:
        object.__setattr__(self, "parts", (module, variables))

    def __getattribute__(self, name: str) -> Any:
        module, variables = _parts(self)
        is_global = name in variables or name in vars(module)
        return variables[name] if is_global else getattr(module, name)

    def __setattr__(self, name: str, value: Any) -> None:
        _parts(self)[1][name] = value


def _get(table: dict[Any, Any], key: Any, default: Any = None) -> Any:
    entry = entry_of(table, key, default)
    return table.get(key, default) if entry is None else entry


def _parts(accessor: Accessor | ModuleAccessor) -> tuple[Any, ...]:
    return cast(tuple[Any, ...], object.__getattribute__(accessor, "parts"))
