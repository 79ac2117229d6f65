"""Which names a piece of Python reads from the scope around it, and which names it binds."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from typing import NamedTuple

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


class Read(NamedTuple):
    """One place where a name from an enclosing scope is read."""

    node: ast.Name
    is_deferred: bool = False
    """Whether it is read when a function is called, and not when the statement runs."""
    is_global: bool = False
    """Whether a `global` statement makes it skip the enclosing functions."""
    is_annotation: bool = False


def reads(node: ast.AST) -> Iterator[Read]:
    """Arguments, locals, a comprehension's variables and attributes are not among them."""
    if isinstance(node, ast.Name):
        if isinstance(node.ctx, ast.Load):
            yield Read(node)
    elif isinstance(node, _COMPREHENSIONS):
        outermost = node.generators[0].iter
        own = {name for loop in node.generators for name in bound_by(loop.target)}
        outside = set(ast.walk(outermost))
        inside = _reads_in(ast.iter_child_nodes(node))
        yield from (read for read in inside if read.node in outside or read.node.id not in own)
    else:
        if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            yield Read(node.target)
        has_scope = isinstance(node, (*FUNCTIONS, ast.ClassDef))
        for field, value in ast.iter_fields(node):
            found = _reads_in(value if isinstance(value, list) else [value])
            if field in ("annotation", "returns"):
                yield from (read._replace(is_annotation=True) for read in found)
            elif field != "body" or not has_scope:
                yield from found
        if isinstance(node, FUNCTIONS):
            yield from _reads_of_body(node)
        elif isinstance(node, ast.ClassDef):
            yield from _reads_of_class(node)


def bound_by(node: ast.AST) -> Iterator[str]:
    """The names that it binds or deletes in the scope where it stands."""
    for part in in_own_scope(node):
        if isinstance(part, ast.Name) and not isinstance(part.ctx, ast.Load):
            yield part.id
        elif isinstance(part, ast.alias):
            yield part.asname or part.name.partition(".")[0]
        elif isinstance(part, (*DEFINITIONS, ast.ExceptHandler, ast.MatchAs, ast.MatchStar)):
            yield from filter(None, [part.name])
        elif isinstance(part, ast.MatchMapping) and part.rest:
            yield part.rest


def assigned_into(node: ast.AST) -> Iterator[tuple[str, ast.Attribute | ast.Subscript]]:
    """Each name whose item or attribute it assigns, with the target of that assignment."""
    for part in in_own_scope(node):
        match part:
            case ast.Attribute(ctx=ast.Store()) | ast.Subscript(ctx=ast.Store()):
                if root := root_of(part):
                    yield root.id, part


def root_of(node: ast.AST) -> ast.Name | None:
    """The `a` of `a.b[0].c`."""
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node if isinstance(node, ast.Name) else None


def locals_of(function: FunctionNode) -> set[str]:
    arguments = {
        node.arg for node in ast.iter_child_nodes(function.args) if isinstance(node, ast.arg)
    }
    bound = {name for statement in body_of(function) for name in bound_by(statement)}
    return (arguments | bound) - _declared(function, ast.Global) - _declared(function, ast.Nonlocal)


def body_of(function: FunctionNode) -> list[ast.AST]:
    return [function.body] if isinstance(function, ast.Lambda) else [*function.body]


def first_line(node: ast.stmt | ast.expr) -> int:
    """That of its first decorator, if it has one."""
    return min(part.lineno for part in [node, *getattr(node, "decorator_list", [])])


def is_main_guard(statement: ast.AST) -> bool:
    """Whether it is an `if` whose body runs only when the file is a script."""
    if not isinstance(statement, ast.If):
        return False
    words = {ast.unparse(node) for node in ast.walk(statement.test) if isinstance(node, ast.expr)}
    is_negated = any(
        isinstance(n, ast.NotEq | ast.NotIn | ast.Not) for n in ast.walk(statement.test)
    )
    return {"__name__", "'__main__'"} <= words and not is_negated


def _reads_in(nodes: Iterable[object]) -> Iterator[Read]:
    return (read for node in nodes if isinstance(node, ast.AST) for read in reads(node))


def _reads_of_body(function: FunctionNode) -> Iterator[Read]:
    own, declared = locals_of(function), _declared(function, ast.Global)
    for read in _reads_in(body_of(function)):
        is_global = read.is_global or read.node.id in declared
        if is_global or read.node.id not in own:
            yield read._replace(is_deferred=True, is_global=is_global)


def _reads_of_class(node: ast.ClassDef) -> Iterator[Read]:
    """A class's names are seen by its later statements, and not by its methods' bodies."""
    own: set[str] = set()
    for statement in node.body:
        yield from (
            read for read in reads(statement) if read.is_deferred or read.node.id not in own
        )
        own.update(bound_by(statement))


def _declared(function: FunctionNode, kind: type[ast.Global | ast.Nonlocal]) -> set[str]:
    parts = (part for statement in body_of(function) for part in in_own_scope(statement))
    return {name for part in parts if isinstance(part, kind) for name in part.names}


def in_own_scope(node: ast.AST) -> Iterator[ast.AST]:
    """It and its descendants, without what belongs to a function, a class or a comprehension."""
    yield node
    if not isinstance(node, (*FUNCTIONS, ast.ClassDef)):
        for child in ast.iter_child_nodes(node):
            if not (isinstance(node, ast.comprehension) and child is node.target):
                yield from in_own_scope(child)
