"""Rewrites a function's statements so that the trace runs each of its blocks at will.

Each block of statements becomes a nested function, which shares the variables through `nonlocal`
and returns a `BlockExit`. With `km` for the hooks in `stand_ins.py`:

    for step in range(steps):           def body(item):
        u = advance(u)                      nonlocal step, u
        if u.max() > 1:                     step = item
            break                           u = km.callee(advance)(u)
                                            def then():
                                                return km.BREAKS
                                            return km.proceed(km.run_if(u.max() > 1, then, ...
                                        km.run_for(km.callee(range)(steps), body, ...
"""

import ast
import copy
from itertools import count
from typing import Any

from kernelmatch.compiler.tracing.syntax import (
    SCOPES,
    assigned_names,
    function_named,
    has,
    hook,
    load,
    own_nodes,
    placed,
)

_CONTROL_FLOW = (ast.If, ast.For, ast.While)
_WITH_BLOCKS = (ast.With, ast.Try, ast.Match)


def rewritten_body(function: ast.FunctionDef) -> list[ast.stmt]:
    """Return the body with hooks for its control flow, or as it is if they would change it."""
    if has(function.body, ast.Yield, ast.YieldFrom):
        return _generator_body(function)
    if any(map(_has_exit_before_clause, own_nodes(function.body))):
        return function.body
    return _BodyRewriter(function).body()


def _can_exit(statement: ast.AST) -> bool:
    """Return whether the statement can return, or leave a loop that is around it."""
    if isinstance(statement, ast.For | ast.While):
        return has(statement.body, ast.Return) or any(map(_can_exit, statement.orelse))
    if isinstance(statement, ast.Return | ast.Break | ast.Continue):
        return True
    return not isinstance(statement, SCOPES) and any(
        map(_can_exit, ast.iter_child_nodes(statement))
    )


def _has_exit_before_clause(statement: ast.AST) -> bool:
    """The rewritten exit of a `try` would skip its `else`, or override what `finally` follows."""
    if not isinstance(statement, ast.Try):
        return False
    return any(
        map(_can_exit, (*(statement.body if statement.orelse else ()), *statement.finalbody))
    )


def _generator_body(function: ast.FunctionDef) -> list[ast.stmt]:
    """Offer a generator in two forms: as it is, and as code that calls a consumer to yield."""
    nodes = [*own_nodes(function.body)]
    plain = [n for n in nodes if isinstance(n, ast.Expr) and isinstance(n.value, ast.Yield)]
    has_value = any(isinstance(node, ast.Return) and node.value for node in nodes)
    is_plain = len(plain) == sum(isinstance(node, ast.Yield | ast.YieldFrom) for node in nodes)
    if has_value or not is_plain or has(function.body, ast.Try):
        return function.body
    names = [node.arg for node in ast.iter_child_nodes(function.args) if isinstance(node, ast.arg)]
    native = function_named("__native__", names, function.body, at=function)
    inlined = function_named(
        "__inlined__", [*names, "__consume__"], copy.deepcopy(function.body), at=function
    )
    inlined.body = [*map(_YieldRewriter().visit, inlined.body)]
    inlined.body = _BodyRewriter(inlined).body()
    call = hook("generator", *map(load, (native.name, inlined.name, *names)), at=function)
    return [native, inlined, placed(ast.Return(call), function)]


class _YieldRewriter(ast.NodeTransformer):
    """Writes `yield item` as `if __consume__(item): return`."""

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        return node

    def visit_Expr(self, node: ast.Expr) -> Any:
        if not isinstance(node.value, ast.Yield):
            return node
        call = ast.Call(load("__consume__"), [node.value.value or ast.Constant(None)], [])
        return placed(ast.If(placed(call, node), [placed(ast.Return(), node)], []), node)


class _BodyRewriter:
    """Turns the blocks of one function's body into nested functions."""

    def __init__(self, function: ast.FunctionDef) -> None:
        self._function, self._numbers = function, count()
        nodes = [*own_nodes(function.body)]
        self._globals = {n for node in nodes if isinstance(node, ast.Global) for n in node.names}
        nonlocals = {n for node in nodes if isinstance(node, ast.Nonlocal) for n in node.names}
        self._assigned = assigned_names(function.body) - self._globals
        self._locals = self._assigned - nonlocals

    def body(self) -> list[ast.stmt]:
        at = self._function
        # A bare annotation makes a name local without giving it a value.
        declarations = [
            placed(ast.AnnAssign(ast.Name(name, ast.Store()), ast.Constant(0), None, 1), at)
            for name in sorted(self._locals)
        ]
        definitions: list[ast.stmt] = []
        call = placed(ast.Call(self._define(at.body, definitions, at), [], []), at)
        result = placed(ast.Return(hook("returned_value", call, at=at)), at)
        return [*declarations, *definitions, result]

    def _define(
        self, statements: list[ast.stmt], into: list[ast.stmt], at: ast.AST, *arguments: str
    ) -> ast.Name:
        """Add a function that runs the statements to a block, and return its name."""
        return self._define_rewritten(self._block(statements), into, at, *arguments)

    def _define_rewritten(
        self, body: list[ast.stmt], into: list[ast.stmt], at: ast.AST, *arguments: str
    ) -> ast.Name:
        name = f"__block{next(self._numbers)}__"
        shared = sorted(self._assigned & assigned_names(body))
        head: list[ast.stmt] = [ast.Nonlocal(shared)] if shared else []
        head += [ast.Global(sorted(self._globals))] if self._globals else []
        into.append(function_named(name, arguments, [*head, *body], at))
        return load(name)

    def _block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        block: list[ast.stmt] = []
        for position, statement in enumerate(statements):
            if not isinstance(statement, (*_CONTROL_FLOW, *_WITH_BLOCKS)):
                block.append(_simple(statement))
                continue
            can_exit = _can_exit(statement)
            call = self._compound(statement, block)
            if can_exit:
                rest = self._define(statements[position + 1 :], block, statement)
                ending = hook("proceed", call, rest, at=statement)
                return [*block, placed(ast.Return(ending), statement)]
            block.append(placed(ast.Expr(call), statement))
        return block or [ast.Pass()]

    def _compound(self, node: Any, into: list[ast.stmt]) -> Any:
        """Add the functions that a compound statement needs, and return the call that runs it."""
        if isinstance(node, _WITH_BLOCKS):
            for part in (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())):
                for clause in ("body", "orelse", "finalbody"):
                    if getattr(part, clause, None):
                        setattr(part, clause, self._block(getattr(part, clause)))
            return placed(ast.Call(self._define_rewritten([node], into, node), [], []), node)
        otherwise = self._define(node.orelse, into, node)
        if isinstance(node, ast.If):
            return hook(
                "run_if", node.test, self._define(node.body, into, node), otherwise, at=node
            )
        if isinstance(node, ast.While):
            test = self._define_rewritten([placed(ast.Return(node.test), node)], into, node)
            return hook("run_while", test, self._define(node.body, into, node), otherwise, at=node)
        names = (n for part in node.body for n in ast.walk(part) if isinstance(n, ast.Name))
        read = {name.id for name in names if isinstance(name.ctx, ast.Load)}
        counter = min(read & assigned_names([node.target]), default="")
        unpack = placed(ast.Assign([node.target], load("__item__")), node)
        body = self._define([unpack, *node.body], into, node, "__item__")
        return hook("run_for", node.iter, body, otherwise, ast.Constant(counter), at=node)


def _simple(statement: ast.stmt) -> Any:
    """Rewrite a statement that has no blocks for its place in a nested function."""
    result: ast.stmt = statement
    match statement:
        case ast.Return():
            result = ast.Return(
                hook("returning", statement.value or ast.Constant(None), at=statement)
            )
        case ast.Break() | ast.Continue():
            name = "BREAKS" if isinstance(statement, ast.Break) else "CONTINUES"
            result = ast.Return(hook(name, at=statement))
        case ast.AnnAssign(value=ast.expr() as value):  # A nonlocal name cannot be annotated.
            result = ast.Assign([statement.target], value)
        case ast.AnnAssign() | ast.Global() | ast.Nonlocal():
            result = ast.Pass()
    return ast.copy_location(result, statement)
