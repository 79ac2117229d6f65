"""Write what a flat function does as plain Python statements."""

import keyword
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from types import FunctionType, MethodType
from typing import Any

from kernelmatch.core.flat_function import FlatFunction
from kernelmatch.core.flat_results import ValueOutline
from kernelmatch.core.structure import Key, Part, built_in_base
from kernelmatch.functions.loading import Function

Refer = Callable[[Any], str]
"""Returns source for a class or a constant."""


class FlatSource:
    """The statements of one flat function, which must have been called to show its results."""

    def __init__(
        self,
        flat: FlatFunction,
        names: Sequence[str],
        function: str,
        refer: Refer,
        binds_methods: bool = False,
    ) -> None:
        """`names` are the flat arguments that are given, and `function` is source for the call."""
        self._flat, self._taken = flat, {*names, function.partition(".")[0]}
        self.refer, self.binds_methods = refer, binds_methods
        self.variables: dict[int, str] = {}
        """The variable that holds each node."""
        self.bound_methods: set[int] = set()
        self.call_lines: list[str] = []
        structure, layout = flat.structure, flat.layout
        arguments, is_positional = [], True
        for position, (name, part) in enumerate(structure.parts.items()):
            is_given = part != name or name in names
            is_positional &= is_given and position < structure.positional_count
            if is_given:
                value = self.value_of(part)
                arguments.append(value if is_positional else f"{name}={value}")
        call, self.returned = f"{function}({', '.join(arguments)})", self._unused("returned")
        is_used = layout.returned_count or layout.returned_lengths
        self.call_lines.append(f"{self.returned} = {call}" if is_used else call)

        self.copy_lines: list[str] = []
        """These copy the inputs that were moved to other slots, before any result is read."""
        self.results: list[str] = []
        for path, is_list in layout.returned_paths:
            source = access_source(self.returned, path, refer)
            self.results.append(f"np.array({source})" if is_list else source)
        rebound = [
            found
            for (index, key), outline in zip(layout.slots, layout.outline, strict=True)
            if outline
            for found in self._rebound(
                self.variables[index], structure.nodes[index].kind, key, outline
            )
        ]
        for (container, kind, key, source), position in zip(rebound, layout.positions, strict=True):
            if position in layout.copied and key and not issubclass(kind, tuple):
                self.copy_lines.append(
                    assignment_source(container, kind, key, f"{source}.copy()", refer)
                )
            elif position in layout.copied:
                source += ".copy()"
            self.results[position : position + 1] = [source]

    def value_of(self, part: Part) -> str:
        """Return source for a part, after the statements that build it if it is a new node."""
        flat, refer, lines = self._flat, self.refer, self.call_lines
        if isinstance(part, str):
            return refer(flat.constants[part]) if part in flat.constants else part
        if part in self.variables:
            return self.variables[part]
        kind, entries = flat.structure.nodes[part].kind, flat.structure.nodes[part].entries
        name = self._unused(flat.structure.node_names[part])
        if kind is MethodType or issubclass(kind, tuple):
            items = [self.value_of(child) for _, child in entries]
            self.variables[part] = name
            lines.append(f"{name} = {_immutable_source(kind, items, refer)}")
            if kind is MethodType:
                self.bound_methods.add(part)
            return name
        self.variables[part] = name
        lines.append(f"{name} = {_empty_source(kind, refer)}")
        for key, child in entries:
            value = self.value_of(child)
            is_appended = issubclass(kind, list) and not key[0]
            line = assignment_source(name, kind, key, value, refer)
            lines.append(f"{name}.append({value})" if is_appended else line)
        if self.binds_methods and kind.__dictoffset__:
            for method, code in methods_of(kind).items():
                if (True, method) not in dict(entries):
                    bound = f"{refer(partial)}({refer(code)}, {name})"
                    lines.append(assignment_source(name, kind, (True, method), bound, refer))
        return name

    def _unused(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def _rebound(
        self, container: str, kind: type, key: Key | None, outline: ValueOutline
    ) -> Iterator[tuple[str, type, Key | None, str]]:
        """Yield the container, its class, the key and the source of each result in an entry."""
        source = access_source(container, [key] if key else [], self.refer)
        if outline.is_result:
            yield container, kind, key, f"np.array({source})" if outline.kind is list else source
        for inner_key, inner in outline.entries or ():
            yield from self._rebound(source, outline.kind, inner_key, inner)


def methods_of(kind: type) -> dict[str, Function]:
    members = {name: value for base in kind.__mro__[::-1] for name, value in vars(base).items()}
    return {
        name: value
        for name, value in members.items()
        if isinstance(value, FunctionType) and not name.startswith("__")
    }


def access_source(root: str, path: Sequence[Key], refer: Refer) -> str:
    for is_attribute, name in path:
        if not is_attribute:
            root += f"[{refer(name)}]"
        else:
            root = f"{root}.{name}" if _is_word(name) else f"getattr({root}, {refer(name)})"
    return root


def _is_word(name: str) -> bool:
    return name.isidentifier() and not keyword.iskeyword(name)


def leaf_sources(flat: FlatFunction, argument: str, refer: Refer) -> Iterator[tuple[str, str]]:
    """Yield the name of each leaf in one of the user's arguments, with source that reads it."""
    visited: set[int] = set()

    def walk(part: Part, source: str) -> Iterator[tuple[str, str]]:
        if isinstance(part, str):
            yield part, source
        elif part not in visited:
            visited.add(part)
            for key, child in flat.structure.nodes[part].entries:
                yield from walk(child, access_source(source, [key], refer))

    return walk(flat.structure.parts[argument], argument)


def _immutable_source(kind: Any, items: Sequence[str], refer: Refer) -> str:
    if kind is MethodType:
        return f"{items[0]}.__get__({items[1]})"
    if kind is tuple:
        return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"
    return f"{refer(kind)}({', '.join(items)})"


def _empty_source(kind: type, refer: Refer) -> str:
    if kind in (dict, list):
        return repr(kind())
    base = built_in_base(kind)
    if base is kind:
        return f"{refer(kind)}()"
    return f"{'object' if base is object else refer(base)}.__new__({refer(kind)})"


def assignment_source(container: str, kind: Any, key: Key, value: str, refer: Refer) -> str:
    is_attribute, name = key
    if is_attribute and not (
        _is_word(name) and kind.__setattr__ is built_in_base(kind).__setattr__
    ):
        return f"object.__setattr__({container}, {refer(name)}, {value})"
    return f"{access_source(container, [key], refer)} = {value}"
