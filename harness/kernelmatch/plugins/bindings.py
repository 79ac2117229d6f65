"""Finding the one statement that gave a name the value that a function reads."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from kernelmatch.plugins.python_text import PythonText
from kernelmatch.plugins.scoping import (
    DEFINITIONS,
    FUNCTIONS,
    assigned_into,
    body_of,
    bound_by,
    first_line,
    is_main_guard,
    locals_of,
)

Place = tuple[int, int]
"""A line and a column."""
_BLOCKS = (ast.stmt, ast.ExceptHandler, ast.match_case)


class Step(NamedTuple):
    """A statement with no others nested in it, or the header of one that has."""

    node: ast.AST
    place: Place
    is_certain: bool
    """Whether no `if`, loop or `try` stands between it and its scope."""


@dataclass(eq=False)
class LexicalScope:
    """A module, or a function around the one whose source is wanted."""

    file: Path
    text: PythonText
    node: ast.AST
    values: Mapping[str, Any]
    """What its names hold now, as far as that is known."""
    has_finished: bool
    """A script, or a function, may have handed a definition on before its last statement ran."""
    parent: LexicalScope | None = None

    def holding(self, name: str, is_global: bool) -> LexicalScope:
        """The scope that the name belongs to, from here outwards."""
        if self.parent is None:
            return self
        assert isinstance(self.node, FUNCTIONS)
        is_own = not is_global and name in locals_of(self.node)
        return self if is_own else self.parent.holding(name, is_global)

    def binding_of(self, name: str, before: Place | None) -> Step | None:
        """As read at that place, or else at a call from now on. None unless only one can be it."""
        steps = [s for s in self._bindings.get(name, ()) if before is None or s.place < before]
        if before or self.has_finished:
            last = max((n for n, step in enumerate(steps) if step.is_certain), default=0)
            steps = steps[last:]
        if before is None and name in self.values:
            steps = [step for step in steps if _may_give(step.node, name, self.values[name])]
        return steps[0] if len(steps) == 1 else None

    def assignments_into(
        self, name: str, after: Place, before: Place | None
    ) -> Iterator[tuple[ast.AST, ast.Attribute | ast.Subscript]]:
        """The statements that surely set one of its items or attributes, each with its target."""
        found: dict[str, list[tuple[ast.AST, ast.Attribute | ast.Subscript]]] = {}
        for step in self._steps if before or self.has_finished else ():
            if after < step.place and (before is None or step.place < before):
                for root, target in assigned_into(step.node):
                    same_target = found.setdefault(ast.dump(target), [])
                    if not isinstance(step.node, ast.AugAssign):
                        same_target.clear()
                    if root == name and step.is_certain and isinstance(step.node, ast.stmt):
                        same_target.append((step.node, target))
        return chain.from_iterable(found.values())

    @cached_property
    def _steps(self) -> list[Step]:
        node = self.node
        body = body_of(node) if isinstance(node, FUNCTIONS) else [*ast.iter_child_nodes(node)]
        return list(self._flattened(body, True))

    @cached_property
    def _bindings(self) -> dict[str, list[Step]]:
        found: dict[str, list[Step]] = {}
        for step in self._steps:
            is_declaration = isinstance(step.node, ast.AnnAssign) and step.node.value is None
            for name in set() if is_declaration else set(bound_by(step.node)):
                found.setdefault(name, []).append(step)
        return found

    def _flattened(self, nodes: Sequence[ast.AST], is_certain: bool) -> Iterator[Step]:
        for node in nodes:
            children = [*ast.iter_child_nodes(node)]
            if isinstance(node, DEFINITIONS) or not any(isinstance(c, _BLOCKS) for c in children):
                for part in _separated(node):
                    yield Step(part, place_of(node), is_certain)
            elif isinstance(node, ast.If) and is_main_guard(node) and self.has_finished:
                yield from self._flattened(node.orelse, is_certain)
            else:
                yield from self._flattened(children, is_certain and isinstance(node, ast.With))


def place_of(node: ast.AST) -> Place:
    """Where it starts. A `with` item or a `case` has no position, so its first part's counts."""
    placed = (
        part for part in ast.walk(node) if isinstance(part, ast.stmt | ast.expr | ast.pattern)
    )
    return next(((part.lineno, part.col_offset) for part in placed), (0, 0))


class Unpacked(ast.Assign):
    """One pair out of `a, b = 1, 2`, which has no text of its own."""


def _separated(node: ast.AST) -> list[ast.AST]:
    match node:
        case ast.Assign(
            targets=[ast.Tuple(elts=targets) | ast.List(elts=targets)],
            value=ast.Tuple(elts=values) | ast.List(elts=values),
        ) if len(targets) == len(values) and not any(
            isinstance(part, ast.Starred) for part in (*targets, *values)
        ):
            pairs = zip(targets, values, strict=True)
            return [ast.copy_location(Unpacked([t], value), node) for t, value in pairs]
    return [node]


def _may_give(node: ast.AST, name: str, value: Any) -> bool:
    """False where a constant, or a function's line, shows that the value came from elsewhere."""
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
            is_mutable = isinstance(constant, list | dict | set)
            is_alike = type(value) is type(constant)
            return target != name or (is_alike and (is_mutable or repr(value) == repr(constant)))
    return True
