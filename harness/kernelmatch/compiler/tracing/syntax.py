"""Searches and builds the syntax trees that a function is rewritten as."""

import ast
from collections.abc import Iterable, Iterator
from typing import Any

HOOKS = "__kernelmatch__"

SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)


def own_nodes(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Yield the nodes and all in them, but nothing inside a nested function or class."""
    for node in nodes:
        yield node
        if isinstance(node, ast.comprehension):
            yield from own_nodes([node.iter, *node.ifs])
        elif not isinstance(node, SCOPES):
            yield from own_nodes(ast.iter_child_nodes(node))


def assigned_names(statements: Iterable[ast.AST]) -> set[str]:
    names: set[Any] = set()
    for node in own_nodes(statements):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif not isinstance(node, ast.expr):
            names |= {getattr(node, "name", None), getattr(node, "rest", None)}
    return names - {None}


def has(nodes: Iterable[ast.AST], *kinds: type) -> bool:
    return any(isinstance(node, kinds) for node in own_nodes(nodes))


def load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def hook(name: str, *args: ast.expr, at: ast.AST) -> ast.expr:
    member = ast.Attribute(load(HOOKS), name, ast.Load())
    result: ast.expr = placed(ast.Call(member, [*args], []) if args else member, at)
    return result


def placed(node: Any, at: Any) -> Any:
    """Put the node on the first line of another, so that a traceback gives that line."""
    node.lineno = node.end_lineno = at.lineno
    node.col_offset = node.end_col_offset = at.col_offset
    return node


def arguments_named(*names: str) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def function_named(
    name: str, arguments: Iterable[str], body: list[ast.stmt], at: ast.AST
) -> ast.FunctionDef:
    function = ast.parse(f"def {name}({', '.join(arguments)}): pass").body[0]
    assert isinstance(function, ast.FunctionDef)
    for node in ast.walk(function):
        placed(node, at)
    function.body = body
    return function


def thunk(expression: ast.expr) -> ast.expr:
    return ast.copy_location(ast.Lambda(arguments_named(), expression), expression)
