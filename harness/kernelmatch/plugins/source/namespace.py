"""Finds the one statement that gave a name the value that a function reads."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from kernelmatch.plugins.source.parsed_file import ParsedFile
from kernelmatch.plugins.source.syntax import (
    DEFINITIONS,
    FUNCTIONS,
    Position,
    bound_names,
    first_line,
    is_main_guard,
    item_assignments,
    position_of,
)

_BLOCKS = (ast.stmt, ast.ExceptHandler, ast.match_case)


class FlatStatement(NamedTuple):
    """A definition, a simple statement, or a part of a compound statement's header."""

    node: ast.AST
    position: Position
    always_runs: bool
    """Whether it stands outside every `if`, loop and `try` of its namespace."""


@dataclass(eq=False)
class SourceNamespace:
    """The statements of a module, or of a function that encloses the one being analysed."""

    path: Path
    file: ParsedFile
    node: ast.AST
    values: Mapping[str, Any]
    """What its names hold now, as far as that is known."""
    has_finished: bool
    """False for a script or a function, which may hand a function on before its last line runs."""
    parent: SourceNamespace | None = None

    @property
    def module(self) -> SourceNamespace:
        return self.parent.module if self.parent else self

    def owner_of(self, name: str) -> SourceNamespace:
        """Return the namespace that a name read here belongs to: this one or an enclosing one."""
        if self.parent is None or name in self._local_names:
            return self
        return self.parent.owner_of(name)

    def binding_of(self, name: str, read_at: Position | None) -> FlatStatement | None:
        """Return the statement that bound the name, or None unless exactly one can have done so.

        `read_at` is None for a read in a function that is called from now on.
        """
        candidates = [
            statement
            for statement in self._bindings.get(name, ())
            if read_at is None or statement.position < read_at
        ]
        if read_at or self.has_finished:
            # A binding that always runs overwrites those above it.
            certain = [index for index, found in enumerate(candidates) if found.always_runs]
            candidates = candidates[max(certain, default=0) :]
        if read_at is None and name in self.values:
            value = self.values[name]
            candidates = [found for found in candidates if _may_bind(found.node, name, value)]
        return candidates[0] if len(candidates) == 1 else None

    def item_assignments_of(
        self, name: str, bound_at: Position, read_at: Position | None
    ) -> Iterable[tuple[ast.stmt, ast.expr]]:
        """Return the statements that certainly set an item or attribute of the name between its
        binding and the read, each with its target."""
        if read_at is None and not self.has_finished:
            return []
        by_target: dict[str, list[tuple[ast.stmt, ast.expr]]] = {}
        for node, position, always_runs in self._statements:
            if position <= bound_at or (read_at is not None and position >= read_at):
                continue
            for root, target in item_assignments(node):
                assignments = by_target.setdefault(ast.dump(target), [])
                if not isinstance(node, ast.AugAssign):
                    assignments.clear()
                if root == name and always_runs and isinstance(node, ast.stmt):
                    assignments.append((node, target))
        return chain.from_iterable(by_target.values())

    @cached_property
    def _statements(self) -> list[FlatStatement]:
        assert isinstance(self.node, (*FUNCTIONS, ast.Module))
        body = [self.node.body] if isinstance(self.node, ast.Lambda) else self.node.body
        return list(self._flatten(body, always_runs=True))

    @cached_property
    def _bindings(self) -> dict[str, list[FlatStatement]]:
        bindings: dict[str, list[FlatStatement]] = {}
        for statement in self._statements:
            if isinstance(statement.node, ast.AnnAssign) and statement.node.value is None:
                continue
            for name in set(bound_names(statement.node)):
                bindings.setdefault(name, []).append(statement)
        return bindings

    @cached_property
    def _local_names(self) -> set[str]:
        assert isinstance(self.node, FUNCTIONS)
        arguments = ast.iter_child_nodes(self.node.args)
        names = {argument.arg for argument in arguments if isinstance(argument, ast.arg)}
        names.update(name for node, _, _ in self._statements for name in bound_names(node))
        for node, _, _ in self._statements:
            if isinstance(node, ast.Global | ast.Nonlocal):
                names.difference_update(node.names)
        return names

    def _flatten(self, nodes: Iterable[ast.AST], always_runs: bool) -> Iterator[FlatStatement]:
        for node in nodes:
            children = list(ast.iter_child_nodes(node))
            is_compound = any(isinstance(child, _BLOCKS) for child in children)
            if isinstance(node, DEFINITIONS) or not is_compound:
                for part in _split_tuple_assignment(node):
                    yield FlatStatement(part, position_of(node), always_runs)
            elif isinstance(node, ast.If) and is_main_guard(node) and self.has_finished:
                yield from self._flatten(node.orelse, always_runs)
            else:
                # `except ... as name` binds a name that is none of the handler's child nodes.
                if isinstance(node, ast.ExceptHandler) and node.name:
                    target = ast.Name(node.name, ast.Store())
                    yield FlatStatement(target, (node.lineno, node.col_offset), False)
                yield from self._flatten(children, always_runs and isinstance(node, ast.With))


def _split_tuple_assignment(node: ast.AST) -> list[ast.AST]:
    """Turn `a, b = 1, 2` into `a = 1` and `b = 2`, so that one can be shown without the other."""
    match node:
        case ast.Assign(
            targets=[ast.Tuple(elts=targets) | ast.List(elts=targets)],
            value=ast.Tuple(elts=values) | ast.List(elts=values),
        ):
            has_star = any(isinstance(part, ast.Starred) for part in (*targets, *values))
            if len(targets) == len(values) and not has_star:
                return [
                    ast.copy_location(ast.Assign([target], value), node)
                    for target, value in zip(targets, values, strict=True)
                ]
    return [node]


def _may_bind(node: ast.AST, name: str, value: Any) -> bool:
    """Return False if a constant or a function's line shows that the value came from elsewhere."""
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and not node.decorator_list:
        # A later `helper = njit(helper)` is a binding of its own, which reads this one.
        return inspect.isfunction(value) and value.__code__.co_firstlineno == first_line(node)
    match node:
        case ast.Assign(targets=[ast.Name(id=target)]) | ast.AnnAssign(target=ast.Name(id=target)):
            assert node.value is not None
            try:
                constant = ast.literal_eval(node.value)
            except (ValueError, TypeError):
                return True
            if target != name:
                return True
            is_mutable = isinstance(constant, list | dict | set)
            return type(value) is type(constant) and (is_mutable or repr(value) == repr(constant))
    return True
