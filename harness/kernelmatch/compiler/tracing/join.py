"""Merges the states that two paths of control flow lead to, as SSA form does with phi nodes.

A `Join` first finds the type of everything that differs between the states. It can then take the
varying leaves out of any one state, and put stand-ins for them into the live state.
"""

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from kernelmatch.compiler.ir.index import Index
from kernelmatch.compiler.ir.values import INT64, Value
from kernelmatch.compiler.tracing.arrays import TracedArray, sample
from kernelmatch.compiler.tracing.contents import OVERLAP, Contents, Unusable
from kernelmatch.compiler.tracing.host_objects import HostObject
from kernelmatch.compiler.tracing.join_types import (
    NONE_TYPE,
    ArrayType,
    CollectionType,
    EqualIfUsed,
    NumberType,
    UnchangedType,
    coerced,
    is_narrower,
    is_same_view,
    mixed_type,
    numbas_type,
    widened_type,
)
from kernelmatch.compiler.tracing.mixed_integers import mixed
from kernelmatch.compiler.tracing.numba_typing import follows_numba
from kernelmatch.compiler.tracing.numbers import NUMBERS, HostNumber, example_of
from kernelmatch.compiler.tracing.recording import RECORDING
from kernelmatch.compiler.tracing.resizing import (
    VARIES,
    ResizedIfUsed,
    handed_on,
    received,
    shape_of,
)
from kernelmatch.compiler.tracing.snapshot import (
    UNSET,
    Place,
    Snapshot,
    items_of,
    rebuilt,
    set_items,
)

Key = tuple[Any, ...]
"""This is a Place or a Contents, followed by a path into what it holds."""
_IS_SET, _LINK = "is set", "link"
_MAX_NESTING = 8


MakeLeaf = Callable[[Key, str, NumberType | ArrayType], Any]
"""This is given a leaf's key, name and type, and returns its Value or its number."""


class Join:
    """The parts of a snapshot that control flow may change, and their types."""

    def __init__(
        self, base: Snapshot, loop: tuple[Hashable, bool] | None = None, branch_line: int = 0
    ) -> None:
        """`branch_line` is given for a branch that is in no loop and no other branch."""
        self._base, self._loop, self._branch_line = base, loop, branch_line
        self._outer_names = {*RECORDING.get().namespace.taken}
        self._depth = RECORDING.get().scope.depth
        self._places: dict[Place, None] = {}
        self._written: dict[Contents, None] = {}
        self._types: dict[Key, Any] = {}
        self._varying: set[Key] = set()
        self._optional: set[Key] = set()
        """The places that are None in some state, which counts as not being set."""
        self._pairs: dict[tuple[Key, Key], None] = {}
        """The arrays that are one and the same in some state, or that overlap."""
        self._reads: dict[Contents, int] = {}
        self._lists: dict[Key, str] = {}
        """The list that each array whose lengths vary was last received in."""
        self._has_grown = False

    def widen(self, states: Sequence[Snapshot]) -> bool:
        """Take in the states, and return whether anything new varies. The live state is spoilt."""
        before = len(self._places), len(self._written)
        for state in states:
            self._places |= dict.fromkeys(self._base.changed_places(state))
            for contents, memory in state.memories.items():
                if memory.value is not self._base.memories[contents].value:
                    self._written[contents] = None
        has_grown = before != (len(self._places), len(self._written))
        self._require_fixed_lengths(states)
        while True:
            self._has_grown = False
            for state in states:
                state.restore()
                self._visit_all(self._widen_at)
            if not self._has_grown:
                return has_grown
            has_grown = True

    def leaves(self, ends_iteration: bool = False) -> dict[Key, Any]:
        """Return each varying leaf of the live state as a Value or a number, or None if unset."""
        found: dict[Key, Any] = {}

        def collect(key: Key, item: Any) -> None:
            kind = self._types.get(key)
            if RECORDING.get().insists_on_types and not self._loop and is_narrower(item, kind):
                flag = RECORDING.get().assign("first_has_widest_type", "False", True, False)
                RECORDING.get().require_that(flag)
            if isinstance(kind, ArrayType) and VARIES in kind.shape:
                value = None if item is UNSET else coerced(item, kind)
                previous = self._lists[key] if ends_iteration else ""
                parts = handed_on(value, kind.shape, kind.dtype, previous)
                found.update({(*key, axis): part for axis, part in parts.items()})
            elif isinstance(kind, ArrayType):
                found[key] = None if item is UNSET else coerced(item, kind)
            elif isinstance(kind, NumberType):
                found[key] = None if item is UNSET else item

        self._visit_all(collect)
        return found

    def install(self, make_leaf: MakeLeaf) -> None:
        """Make the live state the base, with new leaves wherever it varies."""
        self._base.restore()
        arrays: dict[Key, Contents] = {(old,): old for old in self._base.memories}
        made = partial(self._made, make_leaf, arrays)
        for place in self._places:
            container = self._base.containers[place.container]
            item = made((place,), self._base.name_of(place))
            set_items(container, {**(items_of(container) or {}), place.key: item})
        for contents in self._written:
            old = contents.memory.value
            value = made((contents,), old.name if isinstance(old, Value) else "")
            contents.memory = contents.memory._replace(value=value)
        self._reads = {contents: contents.reads for contents in self._written}
        for one, other in self._pairs:
            condition = made((one, other, _LINK), "is_same")
            if one in arrays and other in arrays and condition is not False:
                is_exact = not isinstance(condition, str | Unusable)
                is_exact &= self._lists.keys().isdisjoint((one, other))
                arrays[one].link(arrays[other], condition if is_exact else OVERLAP)

    def _made(self, make_leaf: MakeLeaf, arrays: dict[Key, Contents], key: Key, name: str) -> Any:
        """As a recursive closure this would be a cycle, and keep dead arrays in snapshots."""
        made = partial(self._made, make_leaf, arrays)
        kind = self._types.get(key)
        if isinstance(kind, CollectionType):
            own_keys = items_of(kind.prototype) or {}
            names = {k: k if isinstance(k, str) else name for k in own_keys}
            return rebuilt(kind.prototype, {k: made((*key, k), names[k]) for k in own_keys})
        if isinstance(kind, NumberType):
            return make_leaf(key, name, kind)
        if kind is None and key in self._optional:
            return None
        if not isinstance(kind, ArrayType):
            return kind.item if isinstance(kind, UnchangedType) else UNSET if kind is None else kind
        make = partial(self._received, make_leaf) if VARIES in kind.shape else make_leaf
        value = make(key, name, kind)
        if key in arrays:
            return value
        array = TracedArray(value, is_number=kind.is_number)
        array = array if kind.narrow is None else mixed(value, kind.narrow)
        array.root.memory = array.root.memory._replace(is_set=made((*key, _IS_SET), f"has_{name}"))
        arrays[key] = array.root
        return array

    def _received(self, make_leaf: MakeLeaf, key: Key, name: str, kind: ArrayType) -> Value:
        axes = [axis for axis, length in enumerate(kind.shape) if length == VARIES]
        # A length whose example is 1 would be taken to broadcast.
        parts = {n: make_leaf((*key, n), f"{name}_length", NumberType(2)) for n in axes}
        items = make_leaf((*key, None), f"{name}_list", NumberType(1))
        self._lists[key] = items.source
        return received({None: items, **parts}, kind.shape, kind.dtype, name)

    def deferrable_writes(self) -> list[Contents]:
        """Return the arrays that only need their new values once a loop has ended.

        After `u, other = other, u`, an argument is whichever of the two the last step left it as.
        While some variable holds on to it, and no other name reads it, it need not be kept current.
        """
        held = {a.root for a in self._visit_all(lambda key, item: None).values() if a.is_whole}
        return [
            contents
            for contents, reads in self._reads.items()
            if contents.reads == reads
            and isinstance(self._types[contents,], ArrayType)
            and contents.memory.links.keys() <= held
            and not any(condition is OVERLAP for condition in contents.memory.links.values())
        ]

    def _visit_all(self, visit: Callable[[Key, Any], None]) -> dict[Key, TracedArray]:
        """Visit all that may vary in the live state, and return the arrays that variables hold."""
        arrays: dict[Key, TracedArray] = {}
        for place in self._places:
            items = items_of(self._base.containers[place.container]) or {}
            self._walk(visit, arrays, (place,), items.get(place.key, UNSET))
        for contents in self._written:
            visit((contents,), contents.memory.value)
        links = self._links_between(arrays)
        self._has_grown |= not links.keys() <= self._pairs.keys()
        self._pairs |= dict.fromkeys(links)
        for pair in self._pairs:
            visit((*pair, _LINK), links.get(pair, False))
        return arrays

    def _walk(
        self, visit: Callable[[Key, Any], None], arrays: dict[Key, TracedArray], key: Key, item: Any
    ) -> None:
        if item is None and self._is_optional(key):
            self._optional.add(key)
            item = UNSET
        visit(key, item)
        kind = self._types.get(key)
        if isinstance(kind, CollectionType):
            items = {} if item is UNSET else items_of(item) or {}
            for own_key in items_of(kind.prototype) or {}:
                self._walk(visit, arrays, (*key, own_key), items.get(own_key, UNSET))
        elif isinstance(kind, ArrayType):
            is_array = isinstance(item, TracedArray)
            visit((*key, _IS_SET), item.root.memory.is_set if is_array else item is not UNSET)
            if is_array and not item.is_number:
                arrays[key] = item

    def _links_between(self, arrays: dict[Key, TracedArray]) -> dict[tuple[Key, Key], Any]:
        """Return how each array shares memory with the earlier ones, and with those of the base."""
        links: dict[tuple[Key, Key], Any] = {}
        holders: dict[Contents, list[tuple[Key, bool]]] = {}
        for key, array in arrays.items():
            for contents, condition in {array.root: True, **array.root.memory.links}.items():
                outer = [((contents,), True)] if contents in self._base.memories else []
                for other, is_whole in (*outer, *holders.get(contents, ())):
                    links[key, other] = condition if is_whole and array.is_whole else OVERLAP
            holders.setdefault(array.root, []).append((key, array.is_whole))
        for contents, before in self._base.memories.items():
            for related in contents.memory.links.keys() - before.links.keys():
                is_outer = related in self._base.memories
                links |= {((contents,), (related,)): OVERLAP} if is_outer else {}
        return links

    def _widen_at(self, key: Key, item: Any) -> None:
        kind = self._types.get(key)
        if item is UNSET or isinstance(kind, Unusable):
            return
        if isinstance(kind, UnchangedType):
            if is_same_view(kind.item, item):
                return
            self._varying.add(key)
            wider: Any = None  # The next round over the states finds its type.
        elif kind is None and self._may_stay(key) and self._outlives_block(item):
            wider = UnchangedType(item)
        else:
            own = self._type_of(key, item)
            if self._is_optional(key) and not isinstance(own, ArrayType | Unusable):
                if not isinstance(own, NumberType):
                    self._unstable().refuse()
                own = ArrayType((), np.asarray(own.example).dtype, True)  # An array can be unset.
            wider = self._resized_type(key, kind, own)
            if wider is None:
                wider = own if kind is None else self._common_type(kind, own)
            if isinstance(wider, Unusable) and (item is None or kind is NONE_TYPE):
                RECORDING.get().known.doubtful_variables.add((NONE_TYPE, self._name_of(key)))
                wider.refuse()  # A test such as `is None` would not reach the stand-in.
        if wider is not kind:
            self._types[key], self._has_grown = wider, True

    def _name_of(self, key: Key) -> Hashable:
        """Return a name for a place that is the same in every attempt at the trace."""
        return (self._base.name_of(key[0]), *key[1:]) if isinstance(key[0], Place) else None

    def _is_optional(self, key: Key) -> bool:
        return (NONE_TYPE, self._name_of(key)) in RECORDING.get().known.varying_variables

    def _may_stay(self, key: Key) -> bool:
        return key not in self._varying and not self._is_optional(key)

    def _resized_type(self, key: Key, kind: Any, own: Any) -> Any:
        """Return a type for an array whose buffer cannot be made before the block, or else None."""
        recording, old = RECORDING.get(), own if kind is None else kind
        if not isinstance(own, ArrayType):
            return None
        is_alike = isinstance(old, ArrayType) and old.dtype == own.dtype
        if not (is_alike and len(old.shape) == len(own.shape)):
            is_known = VARIES not in own.shape and self.are_outer(_names_in(own.shape))
            return None if is_known else self._unstable()
        pairs = [*zip(old.shape, own.shape, strict=True)]
        shape = tuple(a if a == b and self.are_outer(a.names) else VARIES for a, b in pairs)
        if VARIES not in shape:
            return None
        name = self._name_of(key)
        if name in recording.known.varying_variables:
            return kind if kind and kind.shape == shape else replace(own, shape=shape)
        names = _names_in({*old.shape, *own.shape} - ({*shape} - {VARIES}))
        if names & (recording.computed_names | recording.counters.keys() | VARIES.names):
            return ResizedIfUsed(name, None)
        common = self._common_type(old, own) if old != own else self._unstable()
        return common if isinstance(common, ArrayType) else ResizedIfUsed(name, common)

    def _outlives_block(self, item: Any) -> bool:
        """Return whether the item means the same outside the loop or the branch that made it."""
        if isinstance(item, TracedArray):
            is_outer = item.root in self._base.memories and not item.selection
            return is_outer and item.window.names <= self._outer_names
        if isinstance(item, HostNumber):
            is_made_inside = item.on_device and item.on_device.depth > self._depth
            return self.are_outer(item.names) and not is_made_inside
        if isinstance(item, Value | Unusable | HostObject):
            return False
        is_literal = item is None or isinstance(item, (*NUMBERS, str, type, np.dtype, np.ndarray))
        return is_literal or id(item) in self._base.containers or callable(item)

    def are_outer(self, names: Any) -> bool:
        return self._outer_names.issuperset(RECORDING.get().examples.keys() & names)

    def _type_of(self, key: Key, item: Any) -> Any:
        if isinstance(item, (HostNumber, *NUMBERS)):
            return NumberType(example_of(item))
        if isinstance(item, Value):
            return ArrayType(item.shape, item.dtype, False)
        if isinstance(item, TracedArray):
            value = item.root.memory.value
            if isinstance(value, Unusable):
                return value
            if item.exact:
                return ArrayType((), INT64, True, item.dtype)
            return ArrayType(shape_of(item), item.dtype, item.is_number)
        if item is None or isinstance(item, Unusable):
            return NONE_TYPE if item is None else item
        is_collection = items_of(item) is not None and not isinstance(item, deque | set | type)
        return (
            CollectionType(item) if is_collection and len(key) < _MAX_NESTING else self._unstable()
        )

    def _common_type(self, kind: Any, own: Any) -> Any:
        """Return a type that holds both, which is `kind` itself if that does."""
        recording = RECORDING.get()
        if unified := (numbas_type if follows_numba() else mixed_type)(kind, own):
            return kind if unified == kind else unified
        match kind, own:
            case NumberType(), NumberType():
                if type(kind.example) is type(own.example):
                    return kind
                common = type(kind.example + own.example)
                return kind if common is type(kind.example) else NumberType(common(kind.example))
            case (NumberType() as number, ArrayType() as array) | (
                ArrayType() as array,
                NumberType() as number,
            ):
                fits = np.result_type(sample(number.example), array.dtype) == array.dtype
                if fits and VARIES not in array.shape:
                    return array
            case ArrayType(), ArrayType() if VARIES not in kind.shape:
                shapes = [[*map(recording.example, array.shape)] for array in (kind, own)]
                if kind.dtype == own.dtype and shapes[0] == shapes[1]:
                    pair = kind.shape, own.shape
                    is_equal = kind.shape == own.shape or pair in recording.known.equal_shapes
                    return kind if is_equal else EqualIfUsed(pair)
            case CollectionType(), CollectionType():
                keys = [[*(items_of(other.prototype) or {})] for other in (kind, own)]
                if type(kind.prototype) is type(own.prototype) and keys[0] == keys[1]:
                    return kind
        if widened := widened_type(kind, own):
            return kind if widened == kind else widened
        return own if isinstance(own, Unusable) else self._unstable()

    def _unstable(self) -> Unusable:
        where = "from one iteration to the next" if self._loop else "between the sides of a branch"
        what = f"a variable that changes its type, dtype or shape {where}"
        rewrite = "give it its final dtype and shape from the start"
        return Unusable(what, rewrite, self._loop, self._branch_line)

    def _require_fixed_lengths(self, states: Sequence[Snapshot]) -> None:
        for key in {place.container for place in self._places}:
            container = self._base.containers[key]
            is_resized = len({len(state.items[key]) for state in states}) > 1
            if isinstance(container, set) or (isinstance(container, list | deque) and is_resized):
                Unusable(
                    "a list whose length depends on a loop or on computed values",
                    "start it as [], append arrays of one shape, and then use np.array of it",
                ).refuse()


def _names_in(lengths: Iterable[Index]) -> set[str]:
    return {name for length in lengths for name in length.names}
