"""Collects the source that a function uses, and nothing else from the files that hold it.

Run files get shared, so a statement is left out whenever it is not certain that it is used.
"""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import partial
from importlib.util import resolve_name
from pathlib import Path
from types import FunctionType
from typing import Any

from kernelmatch.core.function_uses import closure_values
from kernelmatch.plugins.source.elision import (
    class_text,
    may_hold_unused_settings,
    without_members,
    without_value,
)
from kernelmatch.plugins.source.namespace import SourceNamespace
from kernelmatch.plugins.source.parsed_file import ParsedFile, parse_file
from kernelmatch.plugins.source.syntax import (
    DEFINITIONS,
    FUNCTIONS,
    Assignment,
    Position,
    bound_names,
    position_of,
    used_reads,
)
from kernelmatch.results.records import SourceFile

_KERNEL_FILE_NAME = re.compile(r"[\w.-][\w./-]{0,190}\.(cu|cuh|cl|h|c|ptx)")
_SHOWN_STATEMENTS = (*DEFINITIONS, ast.Assign, ast.AnnAssign, ast.AugAssign)

_Node = ast.stmt | ast.expr


def used_source(
    function: Callable[..., Any], *, elide_settings: bool = True
) -> tuple[SourceFile, ...]:
    """Return the used part of each Python file, and then the kernel files that those parts name.

    It is empty where Python has no source, as at the interactive prompt. Without `elide_settings`
    the text may hold values that the function does not use, so it must not be stored.
    """
    function = getattr(function, "__func__", function)
    if not isinstance(function, FunctionType):
        return ()
    file = parse_file(function.__code__.co_filename)
    node = file.find_function(function.__code__) if file else None
    if file is None or node is None:
        return ()
    if not Path(function.__code__.co_filename).is_file():
        # It is a notebook cell, and any other cell may have bound its names since.
        return (SourceFile("cell.py", file.text_of(node) + "\n"),)
    collector = _SourceCollector(elide_settings)
    collector.add(_namespace_around(node, file, function), node)
    return collector.finish()


def _namespace_around(node: ast.AST, file: ParsedFile, function: FunctionType) -> SourceNamespace:
    path, outer = Path(function.__code__.co_filename), file.parents[node]
    if isinstance(outer, ast.Module):
        is_script = function.__globals__.get("__name__") == "__main__"
        return SourceNamespace(path, file, outer, function.__globals__, has_finished=not is_script)
    parent = _namespace_around(outer, file, function)
    if not isinstance(outer, FUNCTIONS):
        return parent
    values = closure_values(function)
    return SourceNamespace(path, file, outer, values, has_finished=False, parent=parent)


class _SourceCollector:
    """Gathers the statements that are known to be used, starting from one function.

    A class member, or an assignment to an item, counts as used once the gathered statements
    mention its name or key.
    """

    def __init__(self, elide_settings: bool) -> None:
        self._elide_settings = elide_settings
        self._statements: dict[Path, tuple[ParsedFile, list[_Node]]] = {}
        self._kernel_files: dict[Path, None] = {}
        self._used_members: set[ast.AST] = set()
        self._elided: set[ast.AST] = set()
        self._visited: set[tuple[ast.AST, Position | None]] = set()
        self._modules: dict[Path, SourceNamespace] = {}
        self._mentioned: set[str] = set()
        """The attributes, keywords and strings in the gathered statements."""
        self._on_mention: list[tuple[set[str], Callable[[], None]]] = []

    def add(
        self, namespace: SourceNamespace, node: _Node, called_at: Position | None = None
    ) -> None:
        """Add a statement and all that it needs.

        `called_at` is given for a function that is called while its module loads.
        """
        if (node, called_at) in self._visited:
            return
        self._visited.add((node, called_at))
        _, nodes = self._statements.setdefault(namespace.path, (namespace.file, []))
        if node not in nodes:
            nodes.append(node)
        self._add_needs(namespace, node, called_at)

    def finish(self) -> tuple[SourceFile, ...]:
        while ready := [entry for entry in self._on_mention if entry[0] & self._mentioned]:
            self._on_mention = [entry for entry in self._on_mention if entry not in ready]
            for _, add_statement in ready:
                add_statement()
        python_files = [
            SourceFile(path.name, "\n\n".join(self._texts(file, nodes)) + "\n")
            for path, (file, nodes) in self._statements.items()
        ]
        kernel_files = [
            SourceFile(path.name, path.read_text(encoding="utf-8", errors="replace"))
            for path in self._kernel_files
        ]
        return (*python_files, *kernel_files)

    def _texts(self, file: ParsedFile, nodes: list[_Node]) -> Iterator[str]:
        for node in sorted(nodes, key=position_of):
            if isinstance(node, ast.ClassDef) or not file.is_inside(node, nodes):
                yield self._text(file, node)

    def _text(self, file: ParsedFile, node: _Node) -> str:
        if isinstance(node, Assignment) and node in self._elided:
            return ast.unparse(without_value(node))
        if isinstance(node, ast.ClassDef):
            members = (member for member in node.body if member in self._used_members)
            return class_text(node, [self._text(file, member) for member in members])
        return file.text_of(node)

    def _add_needs(
        self,
        namespace: SourceNamespace,
        node: _Node,
        called_at: Position | None,
        earlier_members: Collection[str] = (),
    ) -> None:
        """Add what a statement needs. A class member can also read the members above it."""
        shown = node
        if isinstance(node, ast.ClassDef):
            self._add_members_on_mention(namespace, node, called_at)
            shown = without_members(node)
        elif (
            self._elide_settings
            and isinstance(node, Assignment)
            and may_hold_unused_settings(namespace, node)
        ):
            self._elided.add(node)
            shown = without_value(node)
        declared_global, called = set(), set()
        for part in sorted(ast.walk(shown), key=_own_position):
            self._note_mention(namespace, part)
            match part:
                case ast.Global(names=names):
                    declared_global.update(names)
                case ast.Call(func=ast.Name(id=name)):
                    called.add(name)
                case ast.ImportFrom(names=aliases):
                    for alias in aliases:
                        self._add_import(namespace, part, alias, _attributes_taken(shown, alias))
        for read in used_reads(shown):
            if read.name in earlier_members and not read.is_in_function:
                self._mentioned.add(read.name)
                continue
            owner = namespace.owner_of(read.name)
            if read.name in declared_global and owner is not namespace.module:
                continue  # The read may mean either the global or the enclosing function's name.
            read_at = None
            if owner is namespace:
                read_at = called_at if read.is_in_function else position_of(node)
            attributes = [read.attribute] if read.attribute else []
            self._add_binding(owner, read.name, read_at, attributes, is_called=read.name in called)

    def _add_members_on_mention(
        self, namespace: SourceNamespace, node: ast.ClassDef, called_at: Position | None
    ) -> None:
        def add_member(member: ast.stmt, earlier_members: frozenset[str]) -> None:
            self._used_members.add(member)
            self._add_needs(namespace, member, called_at, earlier_members)

        earlier_members = frozenset[str]()
        for member in node.body:
            names = set(bound_names(member))
            is_special = any(name.startswith("__") and name.endswith("__") for name in names)
            if is_special and isinstance(member, DEFINITIONS):  # Python calls it without a mention.
                add_member(member, earlier_members)
            elif isinstance(member, _SHOWN_STATEMENTS):
                self._on_mention.append((names, partial(add_member, member, earlier_members)))
            earlier_members |= names

    def _note_mention(self, namespace: SourceNamespace, node: ast.AST) -> None:
        match node:
            case ast.Attribute(attr=word) | ast.keyword(arg=str(word)):
                self._mentioned.add(word)
            case ast.Constant(value=str(word)):
                self._mentioned.add(word)
                is_docstring = isinstance(namespace.file.parents[node], ast.Expr)
                path = namespace.path.parent / word
                if not is_docstring and _KERNEL_FILE_NAME.fullmatch(word) and path.is_file():
                    self._kernel_files[path] = None

    def _add_binding(
        self,
        namespace: SourceNamespace,
        name: str,
        read_at: Position | None = None,
        attributes: Collection[str] = (),
        is_called: bool = False,
    ) -> None:
        """Add the statement that bound a name. Of a module, only `attributes` are added."""
        binding = namespace.binding_of(name, read_at)
        if binding is None:
            return
        if isinstance(binding.node, ast.ImportFrom):
            for alias in binding.node.names:
                if (alias.asname or alias.name) == name:
                    self._add_import(namespace, binding.node, alias, attributes)
        elif isinstance(binding.node, _SHOWN_STATEMENTS):
            is_called = is_called and isinstance(binding.node, FUNCTIONS)
            self.add(namespace, binding.node, read_at if is_called else None)
            for statement, target in namespace.item_assignments_of(name, binding.position, read_at):
                if (key := _last_key(target)) is None:
                    self.add(namespace, statement)
                else:
                    self._on_mention.append(({key}, partial(self.add, namespace, statement)))

    def _add_import(
        self,
        importer: SourceNamespace,
        statement: ast.ImportFrom,
        alias: ast.alias,
        attributes: Collection[str],
    ) -> None:
        # Only a relative import is certain to name a file of the user's.
        if not 0 < statement.level <= len(importer.path.parents):
            return
        module_name = statement.module or ""
        submodule_name = f"{module_name}.{alias.name}".lstrip(".")
        if submodule := self._find_module(importer, statement.level, submodule_name):
            for attribute in attributes:
                self._add_binding(submodule, attribute)
        elif module_name and (alias, None) not in self._visited:
            self._visited.add((alias, None))  # Two files may import a name from each other.
            if module := self._find_module(importer, statement.level, module_name):
                self._add_binding(module, alias.name)

    def _find_module(
        self, importer: SourceNamespace, level: int, name: str
    ) -> SourceNamespace | None:
        path = importer.path.parents[level - 1].joinpath(*name.split(".")).with_suffix(".py")
        if path not in self._modules and path.is_file() and (file := parse_file(str(path))):
            loaded = None
            with suppress(ImportError):  # The importer was pickled by value, without its package.
                package = importer.module.values.get("__package__")
                loaded = sys.modules.get(resolve_name("." * level + name, package))
            values = vars(loaded) if loaded else {}
            self._modules[path] = SourceNamespace(path, file, file.tree, values, has_finished=True)
        return self._modules.get(path)


def _own_position(node: ast.AST) -> Position:
    return getattr(node, "lineno", 0), getattr(node, "col_offset", 0)


def _attributes_taken(node: ast.AST, alias: ast.alias) -> list[str]:
    """Return the attributes that the node takes from an imported name."""
    name = alias.asname or alias.name
    return [
        part.attr
        for part in ast.walk(node)
        if isinstance(part, ast.Attribute) and getattr(part.value, "id", None) == name
    ]


def _last_key(target: ast.AST) -> str | None:
    """Return the last attribute or string key of a target, such as the `c` of `a.b["c"][0]`."""
    match target:
        case ast.Attribute(attr=key) | ast.Subscript(slice=ast.Constant(value=str(key))):
            return key
        case ast.Subscript(value=container):
            return _last_key(container)
    return None
