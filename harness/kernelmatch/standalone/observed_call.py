"""Calls the function once more, to see the objects that a module must return and update."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain, count
from typing import Any

import numpy as np

from kernelmatch.core.flat_function import FlatFunction
from kernelmatch.core.flat_results import find_results
from kernelmatch.core.randomness.reseeding import generators_used_by, reseeded
from kernelmatch.core.silenced_output import silenced_output
from kernelmatch.core.structure import ContainerNode, Key, Part, entries_of
from kernelmatch.functions.flattening import around_results
from kernelmatch.functions.function_info import FunctionInfo
from kernelmatch.functions.loading import Function
from kernelmatch.verification.compare import identical
from kernelmatch.verification.evaluate import first_accepted
from kernelmatch.verification.step_counts import shortened_parameters

_UNREAD = "kernelmatch_unread"


class ObservedCall:
    """What the function returned on its examples, and the containers that it was given."""

    returned: Any

    def __init__(self, info: FunctionInfo, function: Function) -> None:
        arguments, flat = info.arguments, info.with_flat_results(function)
        if not isinstance(flat, FlatFunction):
            flat = around_results(flat, list(arguments.values), len(arguments.positional))
        self.flat: FlatFunction = flat
        self.containers: dict[int, Any] = {}
        """The object of each node, as the call has left it."""
        self._info, self._generators = info, generators_used_by(function, arguments.parameters)
        choices = shortened_parameters(info.operation(function), arguments.values)
        self._values = first_accepted(self._observe, choices)

    def _observe(self, values: Mapping[str, Any]) -> Mapping[str, Any]:
        def recording(*args: Any, **kwargs: Any) -> Any:
            self.containers.clear()
            parts = self.flat.structure.parts
            for name, value in {**dict(zip(parts, args, strict=False)), **kwargs}.items():
                self._note_containers(parts[name], value)
            self.returned = self.flat.function(*args, **kwargs)
            return self.returned

        self._call(replace(self.flat, function=recording), values)
        return values

    def _note_containers(self, part: Part, value: Any) -> None:
        if isinstance(part, int) and part not in self.containers:
            self.containers[part] = value
            for key, child in self.flat.structure.nodes[part].entries:
                self._note_containers(child, entries_of(value)[key])

    def _call(self, flat: FlatFunction, values: Mapping[str, Any]) -> dict[object, Any]:
        """Return the results by their places, since their order follows that of a returned dict."""
        copies = {name: array.copy() for name, array in self._info.arguments.arrays.items()}
        paths: list[object] = []

        def noting_paths(*args: Any, **kwargs: Any) -> Any:
            returned = flat.function(*args, **kwargs)
            paths.extend(own.path for own in find_results(returned, flat.user_package, callable))
            return returned

        with silenced_output(), np.errstate(all="ignore"):
            call = reseeded(replace(flat, function=noting_paths), self._generators)
            returned = call(**{**values, **copies})
        results = [*returned] if isinstance(returned, tuple) else [returned]
        by_place = dict(zip(chain(paths, count()), results, strict=False))
        return dict([*by_place.items(), *copies.items()])

    def added_entries(self, index: int) -> list[Key]:
        """Return the entries that the function adds to a node, and never reads first.

        A second call finds them there, which must make no difference to it.
        """
        keys = [*self._keys_added_to(index)]
        node = self.flat.structure.nodes[index]
        entries = (*node.entries, *((key, _UNREAD) for key in keys))
        return keys if keys and self._is_same_with(index, ContainerNode(node.kind, entries)) else []

    def _keys_added_to(self, index: int) -> Iterator[Key]:
        known = dict(self.flat.structure.nodes[index].entries)
        yield from (k for n, k in self.flat.layout.slots if n == index and k and k not in known)

    def depends_on_order(self, index: int) -> bool:
        """Return whether the order of a dict's keys shows in the results."""
        node = self.flat.structure.nodes[index]
        if not (issubclass(node.kind, dict) and node.entries[1:]):
            return False
        entries = node.entries
        orders = entries[::-1], (*entries[1:], entries[0])
        is_same = partial(self._is_same_with, index)
        return not all(is_same(ContainerNode(node.kind, order)) for order in orders)

    @cached_property
    def _results(self) -> dict[object, Any]:
        return self._call(self.flat, self._values)

    def _is_same_with(self, index: int, node: ContainerNode) -> bool:
        nodes = [*self.flat.structure.nodes]
        nodes[index] = node
        structure = replace(self.flat.structure, nodes=tuple(nodes))
        constants = {**self.flat.constants, _UNREAD: object()}
        changed = replace(self.flat, structure=structure, constants=constants)
        with suppress(Exception):  # It has used what was changed.
            results, before = self._call(changed, self._values), self._results
            return results.keys() == before.keys() and all(
                own is before[place] or identical(np.asarray(own), np.asarray(before[place]))
                for place, own in results.items()
            )
        return False
