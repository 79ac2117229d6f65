"""Writes the function that a module offers, which hands its arguments to the port.

It has the original's signature, takes dicts and objects apart, and puts the results where the
original does. Its own names start with an underscore, since an argument may have any other.
"""

import builtins
import re
from collections.abc import Iterator
from contextlib import suppress
from inspect import Parameter, Signature
from typing import Any

import numpy as np

from kernelmatch.compiler.codegen.layout import WIDTH, Lines, as_tuple, fitted, indented
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.fingerprint import is_installed
from kernelmatch.core.flat_results import ValueOutline
from kernelmatch.core.python_signatures import effective_signature
from kernelmatch.core.structure import Key, Part, entries_of, is_container, kind_of
from kernelmatch.functions.arguments import declared_arguments
from kernelmatch.functions.flat_source import access_source, assignment_source
from kernelmatch.functions.function_info import FunctionInfo
from kernelmatch.functions.loading import Function
from kernelmatch.standalone.embedding import names_read_by
from kernelmatch.standalone.observed_call import ObservedCall
from kernelmatch.standalone.user_values import (
    NoLiteralError,
    UserValues,
    is_literal,
    literal_of,
    public_name_of,
)

PORT_OBJECT = "_port"
_UNUSED_RESULT = "None"


class EntryWriter:
    """Writes the function for one variant. All variants of a module must give the same text."""

    def __init__(self, info: FunctionInfo, function: Function, values: UserValues) -> None:
        self._info, self._values = info, values
        self._call = ObservedCall(info, function)
        self._flat = flat = self._call.flat
        self._signature = _signature_of(info.name, flat.function)
        self.notes: list[str] = []
        self.depends_on_layout = self._call.depends_on_layout()
        self._checks: Lines = []
        self._places: dict[Part, str] = {}
        """Python that reads each leaf and each node from the arguments."""
        self._variables: dict[int, str] = {}
        """The nodes that are needed after the call, by which time they may have been replaced."""
        self._forms: dict[int, str] = {}
        self._defaults = {
            name: self._default(name, own.default)
            for name, own in self._signature.parameters.items()
            if own.default is not own.empty
        }
        for name, own in self._signature.parameters.items():
            self._read_argument(name, own)
        for pair in self._call.pairs_told_apart():
            places = ", ".join(self._places[name] for name in pair)
            self._checks.append(f"_require_distinct({literal_of(places)}, {places})")
        self._ending = [*self._assignments(), *self._return()]

    @property
    def result_forms(self) -> list[str]:
        """For each result, Python that gives it the original's type, with `{}` for its array."""
        layout = self._flat.layout
        count = max([layout.returned_count, *(n + 1 for n in layout.positions)])
        return [self._forms.get(n, _UNUSED_RESULT) for n in range(count)]

    def text(self) -> str:
        arguments, nodes = self._info.arguments, self._flat.structure.nodes
        arrays, parameters = (
            as_tuple(self._places[name] for name in names)
            for names in (arguments.arrays, arguments.parameters)
        )
        call = f"{PORT_OBJECT}({arrays}, {parameters})"
        mutable = [
            self._places[n] for n, own in enumerate(nodes) if not issubclass(own.kind, tuple)
        ]
        checks = [*self._checks]
        if self._flat.layout.slots and mutable[1:]:
            names = literal_of(", ".join(mutable))
            checks.append(f"_require_distinct({names}, {', '.join(mutable)})")
        body = [
            *checks,
            *(f"{name} = {self._places[index]}" for index, name in self._variables.items()),
            f"_results = {call}" if self._forms else call,
            *self._ending,
        ]
        docstring = _docstring(self._flat.function.__doc__)
        return "\n".join([*self._head(), *docstring, *fitted(indented(body))])

    def _head(self) -> Lines:
        items, previous = [], None
        for name, own in self._signature.parameters.items():
            if previous is own.POSITIONAL_ONLY and own.kind is not previous:
                items.append("/")
            if own.kind is own.KEYWORD_ONLY and previous not in (own.kind, own.VAR_POSITIONAL):
                items.append("*")
            item = str(own.replace(default=own.empty, annotation=own.empty))
            if is_annotated := own.annotation is not own.empty:
                item += f": {self._values.annotation_source(own.annotation)}"
            if name in self._defaults:
                item += (" = " if is_annotated else "=") + self._defaults[name]
            items.append(item)
            previous = own.kind
        items += ["/"] if previous is Parameter.POSITIONAL_ONLY else []
        returns, end = self._signature.return_annotation, "):"
        if returns is not Signature.empty:
            end = f") -> {self._values.annotation_source(returns)}:"
        lines = [f"def {self._info.name}({', '.join(items)}{end}"]
        if len(lines[0]) > WIDTH - 20:
            lines = [f"def {self._info.name}(", *(f"    {item}," for item in items), end]
        return [*map(_with_exemptions, lines)]

    def _default(self, name: str, value: Any) -> str:
        with suppress(NoLiteralError):
            source = literal_of(value)
            if not re.search(r"[\[{]|\w\(", source) and len(source) < WIDTH // 2:
                return source
            return self._values.define(f"_default_{name}", source)
        return self._values.define(f"_default_{name}", self._values.default_source(name, value))

    def _read_argument(self, name: str, declared: Parameter) -> None:
        parts, label = self._flat.structure.parts, literal_of(name)
        if declared.kind is declared.VAR_POSITIONAL:
            items = [own for own in parts if re.fullmatch(rf"{name}\d+", own)]
            self._checks.append(f'_require_container({label}, {name}, "tuple", {len(items)})')
            for position, own in enumerate(items):
                self._read(parts[own], f"{name}[{position}]")
        elif declared.kind is declared.VAR_KEYWORD:
            keys = [own for own in parts if own not in self._signature.parameters]
            keys = [own for own in keys if parts[own] not in self._places]
            self._checks.append(f'_require_container({label}, {name}, "dict", {literal_of(keys)})')
            for own in keys:
                self._read(parts[own], f"{name}[{literal_of(own)}]")
        elif parts.get(name, name) != name or self._is_leaf(name):
            self._read(parts[name], name)
        else:  # The trace took the default, so that is a constant of the port.
            self._require_constant(name, declared.default, self._defaults[name])

    def _is_leaf(self, name: str) -> bool:
        return name in self._info.arguments.values or name in self._flat.constants

    def _read(self, part: Part, place: str) -> None:
        label = literal_of(place)
        if part in self._places:
            other = self._places[part]
            self._checks.append(f"_require_same({label}, {place}, {literal_of(other)}, {other})")
            return
        self._places[part] = place
        if isinstance(part, str):
            if part in self._flat.constants:
                self._require_constant(place, self._flat.constants[part])
            return
        node, added = self._flat.structure.nodes[part], self._call.added_entries(part)
        if added and not self._call.ignores(part, added):
            self.notes.append(
                f"{self._info.name} adds {added[0][1]} to {place} and reads it in later calls, "
                "which the module declines; port it on an example that has had one call"
            )
            added = []
        items = [name for (is_attribute, name), _ in node.entries if not is_attribute]
        options = {
            "items": len(items) if issubclass(node.kind, list | tuple) else items,
            "attributes": [name for (is_attribute, name), _ in node.entries if is_attribute],
            "assigned": [name for _, name in added],
            "is_ordered": self._call.iterates_over(part),
        }
        given = [
            f"{name}={self._values.source_of(value)}"
            for name, value in options.items()
            if value or type(value) is int
        ]
        arguments = label, place, literal_of(node.kind.__qualname__), *given
        self._checks.append(f"_require_container({', '.join(arguments)})")
        for key, child in node.entries:
            self._read(child, access_source(place, [key], self._values.source_of))

    def _require_constant(self, place: str, value: Any, default: str = "") -> None:
        label = literal_of(place)
        if is_literal(value):
            self._checks.append(f"_require_value({label}, {place}, {default or literal_of(value)})")
        elif public_name_of(value) and is_installed(getattr(value, "__module__", None) or "numpy"):
            source = self._values.source_of(value)
            self._checks.append(f"_require_same({label}, {place}, {literal_of(source)}, {source})")
        elif name := public_name_of(value):
            self._checks.append(f"_require_named({label}, {place}, {literal_of(name)})")
        elif default:
            self._checks.append(f'_require_same({label}, {place}, "its default", {default})')
        else:
            raise KernelmatchError(
                f"{place} is built into the port, and a module could not tell another "
                f"{type(value).__name__} from it; make it a global of the function's file"
            )

    def _node(self, index: int) -> str:
        if self._places[index].isidentifier():
            return self._places[index]
        return self._variables.setdefault(index, f"_node{index}")

    def _node_of(self, value: Any) -> str:
        """Return Python for the value, if it is one of the containers among the arguments."""
        found = (index for index, own in self._call.containers.items() if own is value)
        return next(map(self._node, found), "")

    def _result(self, position: int, value: Any) -> str:
        self._forms[position] = _form_of(value)
        return f"_results[{position}]"

    def _container(self, value: Any, entries: dict[Key, str]) -> str:
        """The caller's own class is used where an argument has it, in place of a copy."""
        kind, nodes = kind_of(value), self._flat.structure.nodes
        like = [index for index, node in enumerate(nodes) if node.kind is kind]
        is_users = like and kind not in (tuple, list, dict)
        kind_source = f"{self._node(like[0])}.__class__" if is_users else ""
        return self._values.container(kind, entries, kind_source)

    def _assignments(self) -> Iterator[str]:
        layout, refer = self._flat.layout, self._values.source_of
        positions = iter(layout.positions)

        def source(value: Any, outline: ValueOutline, place: str) -> str:
            if outline.is_result:
                return self._result(next(positions), value)
            if outline.entries is not None:
                own = entries_of(value)
                inner = {key: source(own[key], item, place) for key, item in outline.entries}
                return self._container(value, inner)
            if self._node_of(value):
                raise KernelmatchError(
                    f"{self._info.name} moves an object into {place}, which no kernel can do; "
                    "assign the object's arrays instead"
                )
            return refer(value, place)

        for (index, key), outline in zip(layout.slots, layout.outline, strict=True):
            container, node = self._call.containers[index], self._node(index)
            place = access_source(node, [key], refer) if key else node
            if outline is None:
                yield f"del {place}"
            elif key is None:
                raise KernelmatchError(
                    f"{self._info.name} changes the length of {self._places[index]}, so a module "
                    "would serve only one call; return the new items instead"
                )
            else:
                value = source(entries_of(container)[key], outline, place)
                yield assignment_source(node, kind_of(container), key, value, refer)

    def _return(self) -> Lines:
        paths = [path for path, _ in self._flat.layout.returned_paths]

        def source(value: Any, path: tuple[Key, ...]) -> str:
            if node := self._node_of(value):
                return node
            if path in paths:
                return self._result(paths.index(path), value)
            for name, constant in self._flat.constants.items():
                if value is constant and not is_literal(value):
                    return self._places[name]
            if not is_container(value, self._flat.user_package):
                return self._values.source_of(value, f"a result of {self._info.name}")
            entries = {key: source(item, (*path, key)) for key, item in entries_of(value).items()}
            return self._container(value, entries)

        returned = self._call.returned
        return [] if returned is None else [f"return {source(returned, ())}"]


def _signature_of(name: str, function: Function) -> Signature:
    if isinstance(function, np.ufunc):
        return Signature(declared_arguments(name, function, 0))
    return effective_signature(function)


def _form_of(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return "{}"
    if isinstance(value, np.generic):
        return "device.download({})[()]"
    if not isinstance(value, list):
        return "device.download({}).item()"
    has_numpy_items = any(isinstance(item, np.generic) for item in value)
    return "[*device.download({})]" if has_numpy_items else "device.download({}).tolist()"


def _with_exemptions(line: str) -> str:
    """The signature is the user's, so a linter must allow its names."""
    texts = re.findall(r'(?:: |-> )"([^"]*)"', line)
    codes = ["E741"] if re.search(r"[ (*][lIO][,:=)]", line) else []
    with suppress(SyntaxError):
        known = {"np", *dir(builtins)}
        codes += ["F821"] if any({*names_read_by(text)} - known for text in texts) else []
    return f"{line}  # noqa: {', '.join(codes)}" if codes else line


def _docstring(text: str | None) -> Lines:
    if not text:
        return []
    is_plain = text.replace("\n", "").isprintable() and '"""' not in text and text[-1] not in '"\\'
    source = f'{"r" if chr(92) in text else ""}"""{text}"""' if is_plain else repr(text)
    is_long = any(len(line) > WIDTH for line in f"    {source}".split("\n"))
    return [f"    {source}{'  # noqa: E501' if is_long else ''}"]
