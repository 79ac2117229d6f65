"""Calls the function once more, to see the objects that a module must return and update."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain, count
from numbers import Number
from typing import Any

import numpy as np

from kernelmatch.core.arrays import Array
from kernelmatch.core.flat_function import FlatFunction
from kernelmatch.core.flat_results import find_results
from kernelmatch.core.randomness.reseeding import generators_used_by, reseeded
from kernelmatch.core.silenced_output import silenced_output
from kernelmatch.core.structure import WATCHED_CLASS, ContainerNode, Key, Part, entries_of
from kernelmatch.functions.flattening import around_results
from kernelmatch.functions.function_info import FunctionInfo
from kernelmatch.functions.loading import Function
from kernelmatch.verification.compare import identical
from kernelmatch.verification.evaluate import first_accepted
from kernelmatch.verification.step_counts import shortened_parameters

_UNREAD = "kernelmatch_unread"
_ITERATING_METHODS = ("__iter__", "__reversed__", "keys", "values", "items", "copy", "popitem")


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

    def _call(
        self,
        flat: FlatFunction,
        values: Mapping[str, Any],
        copy: Callable[[Array], Array] = np.copy,
    ) -> dict[object, Any]:
        """Return the results by their places, since an added entry would move them."""
        copies = {name: copy(array) for name, array in self._info.arguments.arrays.items()}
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

    def new_numbers(self) -> dict[str, Any]:
        """Return the numbers that the function leaves in another type, as `t = 0` in a float."""
        found = {}
        for index, key in self.flat.layout.slots:
            leaf = dict(self.flat.structure.nodes[index].entries).get(key)  # type: ignore[arg-type]
            new = entries_of(self.containers[index]).get(key)  # type: ignore[arg-type]
            old = self._info.arguments.parameters.get(str(leaf))
            if isinstance(old, Number) and isinstance(new, Number) and type(old) is not type(new):
                found[str(leaf)] = type(new)(old)  # type: ignore[call-arg]
        return found

    def added_entries(self, index: int) -> list[Key]:
        known = dict(self.flat.structure.nodes[index].entries)
        return [key for n, key in self.flat.layout.slots if n == index and key and key not in known]

    def ignores(self, index: int, keys: Sequence[Key]) -> bool:
        """Return whether it makes no difference if a node has these entries, as after a call."""
        node = self.flat.structure.nodes[index]
        entries = (*node.entries, *((key, _UNREAD) for key in keys))
        changed = self._with_node(index, ContainerNode(node.kind, entries))
        constants = {**changed.constants, _UNREAD: object()}
        return self._is_same(replace(changed, constants=constants), np.copy, identical)

    def iterates_over(self, index: int) -> bool:
        """Return whether the function goes through a dict, so that the order of its keys counts."""
        node, steps = self.flat.structure.nodes[index], list[str]()
        if not (issubclass(node.kind, dict) and node.entries[1:]):
            return False

        def noting(name: str) -> Callable[..., Any]:
            def method(own: Any, /, *args: Any, **kwargs: Any) -> Any:
                steps.append(name)
                return getattr(node.kind, name)(own, *args, **kwargs)

            return method

        def call(*args: Any, **kwargs: Any) -> Any:
            steps.clear()
            returned = self.flat.function(*args, **kwargs)
            seen.extend(steps)
            return returned

        seen: list[str] = []
        members = {WATCHED_CLASS: node.kind, **{name: noting(name) for name in _ITERATING_METHODS}}
        kind = type(node.kind.__name__, (node.kind,), members)
        changed = self._with_node(index, ContainerNode(kind, node.entries))
        with suppress(Exception):  # It takes no subclass, so nothing can be known.
            self._call(replace(changed, function=call), self._values)
            return bool(seen)
        return True

    def depends_on_layout(self) -> bool:
        """Return whether other strides change the results, as they do whether `ravel` copies."""
        copies = partial(np.array, order="F"), _with_gaps
        return not all(self._is_same(self.flat, copy, _is_close) for copy in copies)

    @cached_property
    def _results(self) -> dict[object, Any]:
        return self._call(self.flat, self._values)

    def _with_node(self, index: int, node: ContainerNode) -> FlatFunction:
        nodes = [*self.flat.structure.nodes]
        nodes[index] = node
        return replace(self.flat, structure=replace(self.flat.structure, nodes=tuple(nodes)))

    def _is_same(
        self,
        flat: FlatFunction,
        copy: Callable[[Array], Array],
        agree: Callable[[Array, Array], bool],
    ) -> bool:
        with suppress(Exception):  # It has used what was changed.
            results, before = self._call(flat, self._values, copy), self._results
            return results.keys() == before.keys() and all(
                own is before[place] or agree(np.asarray(own), np.asarray(before[place]))
                for place, own in results.items()
            )
        return False


def _with_gaps(array: Array) -> Array:
    return np.stack([array, array], axis=-1)[..., 0]


def _is_close(got: Array, wanted: Array) -> bool:
    """The order of a sum follows the layout, so floats need only keep half of their digits."""
    if got.shape != wanted.shape or wanted.dtype.kind not in "fc":
        return np.array_equal(got, wanted)
    bound = np.finfo(wanted.dtype).eps ** 0.5 * abs(wanted[np.isfinite(wanted)]).max(initial=0)
    return np.allclose(got, wanted, 0, bound, equal_nan=True)
