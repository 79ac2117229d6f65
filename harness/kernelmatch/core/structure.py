"""Takes dicts, lists, tuples and plain objects apart into leaves, and puts them together again."""

import keyword
import re
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, is_dataclass
from types import MemberDescriptorType, MethodType, SimpleNamespace
from typing import Any

from kernelmatch.core.fingerprint import is_installed

Key = tuple[bool, Any]
"""Whether an entry of a container is an attribute, and its name, key or index."""
Part = int | str
"""The index of a node, or the name of a leaf."""

_BUILT_IN_CONTAINERS = (dict, list, tuple, OrderedDict, defaultdict, SimpleNamespace)
WATCHED_CLASS = "_kernelmatch_watched_class"
_STATELESS_BASES = ("abc", "typing", "argparse")


@dataclass(frozen=True)
class ContainerNode:
    """One container. Its parts are referred to, so that what two containers share stays shared."""

    kind: type
    entries: tuple[tuple[Key, Part], ...]


def kind_of(value: object) -> type:
    """Return the value's class, or the user's own if that is a subclass that only watches it."""
    kind: type = vars(type(value)).get(WATCHED_CLASS, type(value))
    return kind


def is_container(value: object, user_package: str = "") -> bool:
    """Return whether all of the value's state is in its items and attributes.

    An instance of a library's class may keep more, so it is a leaf. `user_package` counts as the
    user's own code even if it is installed.
    """
    kind = kind_of(value)
    if kind in _BUILT_IN_CONTAINERS or (issubclass(kind, tuple) and hasattr(kind, "_fields")):
        return True
    if isinstance(value, MethodType):
        return is_container(value.__self__, user_package)
    if hasattr(kind, "__array__") or kind.__module__.startswith("kernelmatch."):
        return False

    def is_plain(base: type) -> bool:
        package = base.__module__.partition(".")[0]
        if base in _BUILT_IN_CONTAINERS or package in _STATELESS_BASES:
            return base is not kind or kind.__name__ == "Namespace"
        return package == user_package or is_dataclass(base) or not is_installed(base.__module__)

    return kind is not object and all(map(is_plain, kind.__mro__[:-1]))


def built_in_base(kind: type) -> Any:
    return next(base for base in kind.__mro__ if base in _BUILT_IN_CONTAINERS or base is object)


def entries_of(container: Any) -> dict[Key, Any]:
    """Return the items and then the attributes of a container."""
    if isinstance(container, MethodType):
        return {(True, "__func__"): container.__func__, (True, "__self__"): container.__self__}
    entries: dict[Key, Any] = {}
    if isinstance(container, dict):
        entries = {(False, key): value for key, value in container.items()}
    elif isinstance(container, list | tuple):
        entries = {(False, index): value for index, value in enumerate(container)}
    if type(container) in (dict, list, tuple):
        return entries
    if isinstance(container, defaultdict):
        entries[True, "default_factory"] = container.default_factory
    for base in type(container).__mro__:
        if "__slots__" in vars(base):
            for name, member in vars(base).items():
                if isinstance(member, MemberDescriptorType) and hasattr(container, name):
                    entries[True, name] = getattr(container, name)
    if hasattr(container, "__dict__"):
        entries.update({(True, name): value for name, value in vars(container).items()})
    return entries


def set_entry(container: Any, key: Key, value: Any) -> None:
    """Set it without the class's own checks, since a frozen dataclass would refuse."""
    is_attribute, name = key
    if is_attribute:
        object.__setattr__(container, name, value)
    elif isinstance(container, list) and name == len(container):
        container.append(value)
    else:
        container[name] = value


class Flattener:
    """Collects the nodes and the named leaves of values. An object that is met twice is kept once.

    `is_leaf` can keep a container whole, and `has_identity` says which leaves may be shared.
    """

    def __init__(
        self,
        is_leaf: Callable[[Any], bool],
        has_identity: Callable[[Any], bool],
        taken_names: Collection[str] = (),
    ) -> None:
        self.nodes: list[ContainerNode] = []
        self.containers: list[Any] = []
        """The object that each node was made from."""
        self.node_names: list[str] = []
        self.leaves: dict[str, Any] = {}
        self._is_leaf, self._has_identity, self._taken_names = is_leaf, has_identity, taken_names
        self._parts: dict[int, Part] = {}

    def add_argument(self, value: Any, name: str) -> Part:
        """Like `add`, but a leaf has exactly this name."""
        return self._add(value, name, is_name_free=True)

    def add(self, value: Any, name: str) -> Part:
        """Return the value's part. Its leaves get names such as state_u, if `name` is state."""
        return self._add(value, name, is_name_free=False)

    def has(self, value: Any) -> bool:
        return id(value) in self._parts

    def _add(self, value: Any, name: str, is_name_free: bool) -> Part:
        if id(value) in self._parts:
            return self._parts[id(value)]
        if self._is_leaf(value):
            while not is_name_free and self._is_taken(name):
                name += "_"
            self.leaves[name] = value
            if self._has_identity(value):
                self._parts[id(value)] = name
            return name
        index = self._parts[id(value)] = len(self.nodes)
        self.nodes.append(ContainerNode(type(value), ()))
        self.containers.append(value)
        self.node_names.append(name)
        entries = (
            (key, self.add(item, f"{name}_{label_of(value, key)}"))
            for key, item in entries_of(value).items()
        )
        self.nodes[index] = ContainerNode(type(value), tuple(entries))
        return index

    def _is_taken(self, name: str) -> bool:
        return name in self.leaves or name in self._taken_names or keyword.iskeyword(name)


def label_of(container: Any, key: Key) -> str:
    """Return a word for the entry that can be part of a name in Python and in C."""
    is_attribute, name = key
    if not is_attribute and isinstance(container, tuple) and hasattr(container, "_fields"):
        name = container._fields[name]
    return re.sub(r"\W+", "_", str(name), flags=re.ASCII).strip("_") or "item"


def rebuild(
    part: Part,
    nodes: tuple[ContainerNode, ...],
    leaves: Mapping[str, Any],
    built: dict[int, Any],
    kinds: Mapping[int, type],
) -> Any:
    """Return a new value for the part, and add its containers to `built` by their indices.

    `kinds` may replace a node's class. No constructor of the user's is called.
    """
    if isinstance(part, str):
        return leaves[part]
    if part in built:
        return built[part]
    entries = nodes[part].entries
    kind: Any = kinds.get(part, nodes[part].kind)
    if kind is MethodType or issubclass(kind, tuple):
        items = [(key, rebuild(child, nodes, leaves, built, kinds)) for key, child in entries]
        if kind is MethodType:
            built[part] = MethodType(items[0][1], items[1][1])
            return built[part]
        values = [value for (is_attribute, _), value in items if not is_attribute]
        built[part] = tuple(values) if kind is tuple else tuple.__new__(kind, values)
        entries = entries[len(values) :]
    else:
        base = built_in_base(kind)
        built[part] = kind() if base is kind else base.__new__(kind)
    for key, child in entries:
        set_entry(built[part], key, rebuild(child, nodes, leaves, built, kinds))
    return built[part]
