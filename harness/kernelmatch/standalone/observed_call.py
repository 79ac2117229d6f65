"""Calls the function once more, to see the objects that a module must return and update."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from kernelmatch.core.flat_function import FlatFunction
from kernelmatch.core.randomness.reseeding import generators_used_by, reseeded
from kernelmatch.core.silenced_output import silenced_output
from kernelmatch.core.structure import ContainerNode, Key, Part, entries_of
from kernelmatch.functions.behaviour import result_arrays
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

    def _call(self, flat: FlatFunction, values: Mapping[str, Any]) -> list[Any]:
        copies = {name: array.copy() for name, array in self._info.arguments.arrays.items()}
        with silenced_output(), np.errstate(all="ignore"):
            returned = reseeded(flat, self._generators)(**{**values, **copies})
        return result_arrays(self._info.name, returned, [*copies.values()])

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
    def _results(self) -> list[Any]:
        return self._call(self.flat, self._values)

    def _is_same_with(self, index: int, node: ContainerNode) -> bool:
        nodes = [*self.flat.structure.nodes]
        nodes[index] = node
        structure = replace(self.flat.structure, nodes=tuple(nodes))
        constants = {**self.flat.constants, _UNREAD: object()}
        with suppress(Exception):  # It has used what was changed.
            results = self._call(
                replace(self.flat, structure=structure, constants=constants), self._values
            )
            return len(results) == len(self._results) and all(
                map(identical, results, self._results)
            )
        return False
