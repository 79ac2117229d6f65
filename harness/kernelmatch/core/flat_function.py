"""Presents a function of dicts, lists and objects as a flat function of arrays and numbers."""

import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from inspect import Parameter, Signature
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.fingerprint import package_of
from kernelmatch.core.flat_results import (
    FoundResult,
    ResultLayout,
    Slot,
    ValueOutline,
    changed_keys,
    find_results,
    is_long_number_list,
    outline_value,
    watching_subclass,
)
from kernelmatch.core.structure import (
    ContainerNode,
    Key,
    Part,
    entries_of,
    is_container,
    label_of,
    rebuild,
    set_entry,
)

_Function = Callable[..., Any]


@dataclass(frozen=True)
class ArgumentStructure:
    """How a function's own arguments are made from flat ones."""

    parts: Mapping[str, Part]
    """Each of the function's arguments, in order. One that stays as it is has its own name."""
    positional_count: int
    """So many of those can be passed by position."""
    nodes: tuple[ContainerNode, ...]
    node_names: tuple[str, ...]

    @property
    def outline(self) -> object:
        """This is equal for equal structures, even if a file was imported once for each."""
        return self.parts, [(node.kind.__qualname__, node.entries) for node in self.nodes]


@dataclass(frozen=True, eq=False)
class FlatFunction:
    """A callable that rebuilds a function's arguments, calls it, and flattens its results.

    The results are the arrays and numbers that it returned, and then those that it bound to an
    attribute or an item of an argument. A leaf may be any library's array, or a stand-in for one.
    """

    function: _Function
    structure: ArgumentStructure
    positional: tuple[str, ...]
    keyword_only: tuple[str, ...]
    defaults: Mapping[str, Any]
    constants: Mapping[str, Any]
    """The leaves that are no arguments, such as text."""
    linked: tuple[tuple[str, str], ...] = ()
    """Pairs of leaves that shared memory, which the rebuilt ones do not. The second name is empty
    if the first is a constant that holds on to the user's own arguments."""
    user_package: str = ""
    layout: ResultLayout = field(default_factory=ResultLayout)

    @property
    def __signature__(self) -> Signature:
        def declare(name: str, kind: Any) -> Parameter:
            return Parameter(name, kind, default=self.defaults.get(name, Parameter.empty))

        return Signature(
            [declare(name, Parameter.POSITIONAL_OR_KEYWORD) for name in self.positional]
            + [declare(name, Parameter.KEYWORD_ONLY) for name in self.keyword_only]
        )

    @property
    def rebound_leaves(self) -> set[str]:
        """The names of the leaves whose entries the function binds to something else."""
        nodes = self.structure.nodes
        parts = (dict(nodes[index].entries).get(key) for index, key in self.layout.slots if key)
        return {part for part in parts if isinstance(part, str)}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        structure, constants = self.structure, self.constants
        given = {**dict(zip(self.positional[: len(args)], args, strict=True)), **kwargs}
        leaves = {**constants, **given}
        built: dict[int, Any] = {}
        before: dict[int, dict[Key, Any]] = {}
        assigned: dict[Slot, None] = {}
        kinds = {} if self.layout.is_known else self._watching_kinds(built, before, assigned)
        for name, value in leaves.items():
            if type(value) is list:  # A long list of numbers is one leaf, which it may change.
                leaves[name] = list(value)
        with_defaults = {**self.defaults, **leaves}
        values = {
            name: rebuild(part, structure.nodes, with_defaults, built, kinds)
            for name, part in structure.parts.items()
            if part != name or name in leaves
        }
        for index, container in built.items():
            before[index] = entries_of(container)

        positional = []
        for name in list(structure.parts)[: structure.positional_count]:
            if name not in values:
                break
            positional.append(values.pop(name))
        returned = self.function(*positional, **values)

        for name, value in {**constants, **given}.items():
            if type(value) is list and leaves[name] != value:
                raise KernelmatchError(
                    f"it changes {name}, a list of {len(value)} numbers; make that an array"
                )
        for index in sorted(built):
            for key in changed_keys(built[index], before[index]):
                assigned[index, key] = None
        slots = self._slots(list(assigned), built, before)
        return self._results(returned, slots, built, given)

    def returned_results(self, returned: Any) -> list[Any]:
        return [found.value for found in self._find_returned(returned)]

    def differ(self, old: object, new: object) -> bool:
        """Return whether binding an entry to another object, `new`, has changed it."""
        return not (isinstance(old, numbers.Number | str) and type(new) is type(old) and new == old)

    def _find_returned(self, returned: Any) -> list[FoundResult]:
        def is_constant(value: Any) -> bool:
            is_number = isinstance(value, numbers.Number)
            return not is_number and any(value is other for other in self.constants.values())

        return list(find_results(returned, self.user_package, is_constant))

    def _watching_kinds(
        self,
        built: Mapping[int, Any],
        before: Mapping[int, Mapping[Key, Any]],
        assigned: dict[Slot, None],
    ) -> dict[int, type]:
        def on_change(index: int, container: Any) -> None:
            # The function may have made other instances of the class.
            if index in before and container is built[index]:
                assigned.update({(index, k): None for k in changed_keys(container, before[index])})

        return {
            index: watching_subclass(node.kind, len(node.entries), partial(on_change, index))
            for index, node in enumerate(self.structure.nodes)
        }

    def _slots(
        self,
        assigned: Sequence[Slot],
        built: Mapping[int, Any],
        before: Mapping[int, Mapping[Key, Any]],
    ) -> Sequence[Slot]:
        """Return the slots that are results, in the order of the arguments."""
        if not self.layout.is_known:
            order = [
                (index, key)
                for index in sorted(built)
                for key in (None, *{**before[index], **entries_of(built[index])})
            ]
            return [
                (index, key)
                for index, key in order
                if (index, key) in assigned and (key is None or (index, None) not in assigned)
            ]
        for index, key in assigned:
            if (index, key) in self.layout.slots or (index, None) in self.layout.slots:
                continue
            old, new = before[index].get(key), entries_of(built[index]).get(key)  # type: ignore[arg-type]
            if self.differ(old, new):
                name = self.structure.node_names[index]
                name += f"_{label_of(built[index], key)}" if key else ""
                raise KernelmatchError(
                    f"it assigns to {name} here, but not on its first examples, so that is no "
                    "result; give examples on which it does, or assign to it in every call"
                )
        return self.layout.slots

    def _results(
        self,
        returned: Any,
        slots: Sequence[Slot],
        built: Mapping[int, Any],
        given: Mapping[str, Any],
    ) -> Any:
        layout, package = self.layout, self.user_package
        inputs = {name: value for name, value in given.items() if hasattr(type(value), "copy")}

        def input_name(value: Any) -> str:
            return next((name for name, array in inputs.items() if array is value), "")

        rebound: list[FoundResult] = []
        outline: list[ValueOutline | None] = []
        for index, key in slots:
            entries = entries_of(built[index])
            if key is not None and key not in entries:
                outline.append(None)
                continue
            value = built[index] if key is None else entries[key]
            outline.append(outline_value(value, package, built, rebound, built[index], key))
        # After a swap, a slot holds another input. That would be taken for one that is handed back.
        moved = [n for n, found in enumerate(rebound) if input_name(found.value)]
        for n in moved:
            value, parent, key, _ = rebound[n]
            rebound[n] = FoundResult(value.copy(), parent, key)
            if key is not None and not isinstance(parent, tuple):
                set_entry(parent, key, rebound[n].value)
        is_array = layout.returns_number_list if layout.is_known else is_long_number_list(returned)
        if is_array:
            returned_results = [FoundResult(_as_one_array(returned), returned, None)]
        else:
            returned_results = self._find_returned(returned)
        results = [found.value for found in returned_results]

        if not layout.is_known:
            layout.slots, layout.outline = tuple(slots), tuple(outline)
            layout.positions = _positions(returned_results, rebound)
            layout.copied = tuple(layout.positions[n] for n in moved)
            layout.record_returned(returned, returned_results)
        if len(rebound) != len(layout.positions):
            raise KernelmatchError(
                f"it leaves {len(rebound)} arrays and numbers in its arguments here, and "
                f"{len(layout.positions)} on its first examples; keep their number the same"
            )
        for found, position in zip(rebound, layout.positions, strict=True):
            if position >= layout.returned_count:
                results.append(found.value)
        if not layout.is_known:
            layout.handed_back, layout.is_known = tuple(map(input_name, results)), True
        if len(results) > 1 or (results and not is_array and is_container(returned, package)):
            return tuple(results)
        return results[0] if results else None


def _as_one_array(items: Any) -> Any:
    """Only `np.stack` hands a tracer's numbers to the tracer, which stacks its own lists later."""
    if not isinstance(items, list):
        return items
    return np.array(items) if all(isinstance(x, numbers.Number) for x in items) else np.stack(items)


def _positions(found: Sequence[FoundResult], rebound: Sequence[FoundResult]) -> tuple[int, ...]:
    """Number the rebound values. One that was returned as well is not a result twice."""
    positions, count = [], len(found)
    for value, parent, key, _ in rebound:
        for position, (other, other_parent, other_key, _) in enumerate(found):
            is_same_array = other is value and isinstance(value, np.ndarray)
            if is_same_array or (other_parent is parent and other_key == key):
                positions.append(position)
                break
        else:
            positions.append(count)
            count += 1
    return tuple(positions)


def users_function(function: _Function) -> _Function:
    """Return the code that the user wrote, whether or not it has been flattened."""
    return function.function if isinstance(function, FlatFunction) else function


def returns_number_list(function: _Function) -> bool:
    return isinstance(function, FlatFunction) and function.layout.returns_number_list


def user_package_of(function: _Function) -> str:
    """Return the function's package, if its classes are the user's even where it is installed."""
    is_python = isinstance(function, FunctionType | MethodType)
    package = package_of(function) if is_python else ""
    return "" if package in ("numpy", "scipy", "kernelmatch", "builtins") else package
