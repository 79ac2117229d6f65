"""Calls the function once more, to see the objects that a module must return and update."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain, combinations, count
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

        self._call(replace(self.flat, function=recording), values, self._copies())
        return values

    def _note_containers(self, part: Part, value: Any) -> None:
        if isinstance(part, int) and part not in self.containers:
            self.containers[part] = value
            for key, child in self.flat.structure.nodes[part].entries:
                self._note_containers(child, entries_of(value)[key])

    def _copies(self, copy: Callable[[Array], Array] = np.copy) -> dict[str, Array]:
        return {name: copy(array) for name, array in self._info.arguments.arrays.items()}

    def _call(
        self, flat: FlatFunction, values: Mapping[str, Any], copies: Mapping[str, Array]
    ) -> dict[object, Any]:
        """Return the results by their places, since an added entry would move them."""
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
            self._call(replace(changed, function=call), self._values, self._copies())
            return bool(seen)
        return True

    def depends_on_layout(self) -> bool:
        """Return whether other strides change the results, as they do whether `ravel` copies."""
        copies = partial(np.array, order="F"), _with_gaps
        return not all(self._is_same(self.flat, copy, _is_close) for copy in copies)

    def pairs_told_apart(self) -> Iterator[tuple[str, str]]:
        """Yield the inputs for which it matters whether they are one array, as with `x is y`."""
        arrays, updates = self._info.arguments.arrays, self._info.behaviour.updates
        for first, second in combinations([name for name in arrays if name not in updates], 2):
            a, b = arrays[first], arrays[second]
            if (a.shape, a.dtype) == (b.shape, b.dtype) and self._tells_apart(first, second):
                yield first, second

    def _tells_apart(self, first: str, second: str) -> bool:
        outcomes = []
        for is_shared in True, False:
            copies = self._copies()
            copies[second] = copies[first] if is_shared else copies[first].copy()
            with suppress(Exception):  # It does not take equal values.
                outcomes.append(self._call(self.flat, self._values, copies))
        return len(outcomes) == 1 or bool(outcomes and not _agree(*outcomes, agree=_is_close))

    @cached_property
    def _results(self) -> dict[object, Any]:
        return self._call(self.flat, self._values, self._copies())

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
            results = self._call(flat, self._values, self._copies(copy))
            return _agree(results, self._results, agree=agree)
        return False


def _agree(*outcomes: Mapping[object, Any], agree: Callable[[Array, Array], bool]) -> bool:
    first, second = outcomes
    return first.keys() == second.keys() and all(
        own is second[place] or agree(np.asarray(own), np.asarray(second[place]))
        for place, own in first.items()
    )


def _with_gaps(array: Array) -> Array:
    return np.stack([array, array], axis=-1)[..., 0]


def _is_close(got: Array, wanted: Array) -> bool:
    """The order of a sum follows the layout, so floats need only keep half of their digits."""
    if got.shape != wanted.shape or wanted.dtype.kind not in "fc":
        return np.array_equal(got, wanted)
    bound = np.finfo(wanted.dtype).eps ** 0.5 * abs(wanted[np.isfinite(wanted)]).max(initial=0)
    return np.allclose(got, wanted, 0, bound, equal_nan=True)
