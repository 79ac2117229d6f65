"""The source that a function uses, and nothing else from the files that hold it.

Run files get shared, so a statement is left out whenever it is not certain that it is used.
"""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from importlib.util import resolve_name
from pathlib import Path
from types import FunctionType
from typing import Any

from kernelmatch.plugins.bindings import LexicalScope, Place, Unpacked, place_of
from kernelmatch.plugins.python_text import PythonText, python_text, text_of_class
from kernelmatch.plugins.scoping import DEFINITIONS, FUNCTIONS, Read, bound_by, reads, root_of
from kernelmatch.plugins.settings_source import (
    Assignment,
    may_hold_unused_parts,
    text_without_value,
)
from kernelmatch.results.records import SourceFile

_KERNEL_FILE = re.compile(r"[\w.-][\w./-]{0,190}\.(cu|cuh|cl|h|c|ptx)")
_SHOWN = (*DEFINITIONS, ast.Assign, ast.AnnAssign, ast.AugAssign)


def sources_of(function: Callable[..., Any], *, in_full: bool = False) -> tuple[SourceFile, ...]:
    """Empty where Python has no source for it, as at the interactive prompt.

    `in_full` keeps the values that may have unused parts, so that text must not be stored.
    """
    function = getattr(function, "__func__", function)
    if not isinstance(function, FunctionType):
        return ()
    file = Path(function.__code__.co_filename)
    text = python_text(function.__code__.co_filename)
    node = text.function_of(function.__code__) if text else None
    if text is None or node is None:
        return ()
    if not file.is_file():  # Any other cell may have bound its names since.
        return (SourceFile("cell.py", text.text_of(node) + "\n"),)
    usage = _Usage(in_full)
    usage.add(_scope_around(node, file, text, function), node)
    return usage.sources()


def _scope_around(
    node: ast.AST, file: Path, text: PythonText, function: FunctionType
) -> LexicalScope:
    outer = text.parents[node]
    if isinstance(outer, ast.Module):
        is_script = function.__globals__.get("__name__") == "__main__"
        return LexicalScope(file, text, outer, function.__globals__, not is_script)
    scope = _scope_around(outer, file, text, function)
    if not isinstance(outer, FUNCTIONS):
        return scope
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The variable has no value.
            values[name] = cell.cell_contents
    return LexicalScope(file, text, outer, values, False, scope)


class _Usage:
    """The statements that are known to be used, growing from one function."""

    def __init__(self, in_full: bool) -> None:
        self._in_full = in_full
        self._elided: set[ast.AST] = set()
        """The assignments that are shown without their values."""
        self._shown: dict[Path, tuple[PythonText, list[ast.AST]]] = {}
        self._seen: set[tuple[ast.AST, Place | None]] = set()
        self._modules: dict[Path, LexicalScope] = {}
        self._members: set[ast.AST] = set()
        """Those of the used classes that are used themselves."""
        self._words: set[str] = set()
        """The attributes, keywords and strings in what is shown."""
        self._waiting: list[tuple[set[str], Callable[[], None]]] = []
        """Class members and item assignments, each to be added once one of its words occurs."""
        self._kernel_files: dict[Path, None] = {}

    def add(self, scope: LexicalScope, node: ast.AST, called_at: Place | None = None) -> None:
        """`called_at` is given for a function that runs while its module loads."""
        if (node, called_at) not in self._seen:
            self._seen.add((node, called_at))
            nodes = self._shown.setdefault(scope.file, (scope.text, []))[1]
            if node not in nodes:
                nodes.append(node)
            self._follow(scope, node, [*reads(node)], called_at)

    def sources(self) -> tuple[SourceFile, ...]:
        while ready := [entry for entry in self._waiting if entry[0] & self._words]:
            self._waiting = [entry for entry in self._waiting if entry not in ready]
            for _, add in ready:
                add()
        sources = [
            SourceFile(file.name, "\n\n".join(self._texts(text, nodes)) + "\n")
            for file, (text, nodes) in self._shown.items()
        ]
        kernels = (
            SourceFile(file.name, file.read_text(encoding="utf-8", errors="replace"))
            for file in self._kernel_files
        )
        return (*sources, *kernels)

    def _texts(self, text: PythonText, nodes: list[ast.AST]) -> Iterator[str]:
        for node in sorted(nodes, key=place_of):
            assert isinstance(node, ast.stmt | ast.expr)
            if isinstance(node, ast.ClassDef) or not _is_within(text, node, nodes):
                yield self._text(text, node)

    def _text(self, text: PythonText, node: ast.stmt | ast.expr) -> str:
        if isinstance(node, Assignment) and node in self._elided:
            return text_without_value(node)
        if isinstance(node, Unpacked):
            return f"{text.text_of(node.targets[0])} = {text.text_of(node.value)}"
        if isinstance(node, ast.ClassDef):
            members = [self._text(text, member) for member in node.body if member in self._members]
            return text_of_class(node, members)
        return text.text_of(node)

    def _follow(
        self, scope: LexicalScope, node: ast.AST, outer: list[Read], at: Place | None
    ) -> None:
        """Add what a shown node needs. `outer` has the reads of its whole statement."""
        members = node.body if isinstance(node, ast.ClassDef) else []
        for member in members:
            self._await_member(scope, member, outer, at)
        own = set(ast.walk(node)).difference(*map(ast.walk, members))
        if (
            not self._in_full
            and isinstance(node, Assignment)
            and may_hold_unused_parts(scope, node)
        ):
            assert node.value is not None
            self._elided.add(node)
            own.difference_update(ast.walk(node.value))
        for part in sorted(own, key=place_of):
            self._note_words(scope, part)
            if isinstance(part, ast.ImportFrom):  # Inside a function.
                for alias in part.names:
                    self._import(scope, part, alias, _attributes_in(node, alias))
        # `table["a"] = 1` does not use what the table held.
        written = (
            {root_of(target) for target in node.targets} if isinstance(node, ast.Assign) else ()
        )
        for read in outer:
            parent = scope.text.parents.get(read.node)
            is_idle = (
                read.is_annotation or read.node in written or _names_its_operation(read, parent)
            )
            if read.node in own and not is_idle:
                self._resolve(scope, read, at if read.is_deferred else place_of(node))

    def _await_member(
        self, scope: LexicalScope, member: ast.stmt, outer: list[Read], at: Place | None
    ) -> None:
        def add() -> None:
            self._members.add(member)
            self._words.update(read.node.id for read in reads(member) if not read.is_deferred)
            self._follow(scope, member, outer, at)

        names = set(bound_by(member)) if isinstance(member, _SHOWN) else set()
        is_special = any(name.startswith("__") and name.endswith("__") for name in names)
        if is_special and isinstance(member, DEFINITIONS):
            add()
        else:
            self._waiting.append((names, add))

    def _note_words(self, scope: LexicalScope, node: ast.AST) -> None:
        match node:
            case ast.Attribute(attr=word) | ast.keyword(arg=str(word)):
                self._words.add(word)
            case ast.Constant(value=str(word)):
                is_docstring = isinstance(scope.text.parents[node], ast.Expr)
                self._words.add(word)
                file = scope.file.parent / word
                if not is_docstring and _KERNEL_FILE.fullmatch(word) and file.is_file():
                    self._kernel_files[file] = None

    def _resolve(self, scope: LexicalScope, read: Read, at: Place | None) -> None:
        home = scope.holding(read.node.id, read.is_global)
        at = at if home is scope else None
        match scope.text.parents.get(read.node):
            case ast.Attribute(attr=attribute):
                self._name(home, read.node.id, at, [attribute])
            case ast.Call(func=read.node):
                self._name(home, read.node.id, at, [], called_at=at)
            case _:
                self._name(home, read.node.id, at, [])

    def _name(
        self,
        scope: LexicalScope,
        name: str,
        at: Place | None,
        attributes: list[str],
        called_at: Place | None = None,
    ) -> None:
        if (step := scope.binding_of(name, at)) is None:
            return
        if isinstance(step.node, ast.ImportFrom):
            for alias in step.node.names:
                if (alias.asname or alias.name) == name:
                    self._import(scope, step.node, alias, attributes)
        elif isinstance(step.node, _SHOWN):
            self.add(scope, step.node, called_at if isinstance(step.node, FUNCTIONS) else None)
            for statement, target in scope.assignments_into(name, step.place, at):
                if keys := _keys_in(target):
                    self._waiting.append(({keys[0]}, partial(self.add, scope, statement)))
                else:
                    self.add(scope, statement)

    def _import(
        self,
        scope: LexicalScope,
        statement: ast.ImportFrom,
        alias: ast.alias,
        attributes: list[str],
    ) -> None:
        """Only a relative import surely names the user's own file."""
        if not 0 < statement.level <= len(scope.file.parents):
            return
        module = statement.module or ""
        if home := self._module(scope, statement.level, f"{module}.{alias.name}".lstrip(".")):
            for attribute in attributes:
                self._name(home, attribute, None, [])
        elif module and (alias, None) not in self._seen:
            self._seen.add((alias, None))  # Two files may import a name from each other.
            if home := self._module(scope, statement.level, module):
                self._name(home, alias.name, None, [])

    def _module(self, importer: LexicalScope, level: int, name: str) -> LexicalScope | None:
        file = importer.file.parents[level - 1].joinpath(*name.split(".")).with_suffix(".py")
        if file not in self._modules and file.is_file() and (text := python_text(str(file))):
            loaded = None
            with suppress(ImportError):  # The importer came by value, without its package.
                package = importer.holding("", is_global=True).values.get("__package__")
                loaded = sys.modules.get(resolve_name("." * level + name, package))
            self._modules[file] = LexicalScope(
                file, text, text.tree, vars(loaded) if loaded else {}, True
            )
        return self._modules.get(file)


def _attributes_in(node: ast.AST, alias: ast.alias) -> list[str]:
    """Those that it takes from an imported name."""
    name = alias.asname or alias.name
    return [
        part.attr
        for part in ast.walk(node)
        if isinstance(part, ast.Attribute) and getattr(part.value, "id", None) == name
    ]


def _keys_in(target: ast.AST) -> list[str]:
    """The attributes and string keys of `a.b["c"]`, from the last to the first."""
    match target:
        case ast.Attribute(attr=key, value=rest):
            return [key, *_keys_in(rest)]
        case ast.Subscript(slice=ast.Constant(value=str(key)), value=rest):
            return [key, *_keys_in(rest)]
        case ast.Subscript(value=rest):
            return _keys_in(rest)
    return []


def _names_its_operation(read: Read, parent: ast.AST | None) -> bool:
    """As in `@km.implementation(double, ...)`, where the kernel does not use the reference."""
    if not (isinstance(parent, ast.Call) and parent.args[:1] == [read.node]):
        return False
    return ast.unparse(parent.func).rpartition(".")[2] == "implementation"


def _is_within(text: PythonText, node: ast.AST, others: list[ast.AST]) -> bool:
    parent = text.parents.get(node)
    return parent is not None and (parent in others or _is_within(text, parent, others))
