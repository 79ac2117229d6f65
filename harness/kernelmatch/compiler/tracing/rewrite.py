"""Rewrites a function's source so that the trace sees its control flow and its calls.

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
from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any

HOOKS = "__kernelmatch__"

Function = ast.FunctionDef | ast.Lambda
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_CONTROL_FLOW = (ast.If, ast.For, ast.While)
_WITH_BLOCKS = (ast.With, ast.Try, ast.Match)
_FRAME_FUNCTIONS = ("super", "locals", "vars", "globals", "eval", "exec")
"""These look at their caller's frame, so they must be called from it."""


def rewritten(function: Function) -> Function:
    """Return a rewritten copy. Functions that it defines are rewritten too."""
    result: Function = _FunctionRewriter().visit(copy.deepcopy(function))
    return ast.fix_missing_locations(result)


def _own_nodes(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Yield the nodes and all in them, but nothing inside a nested function or class."""
    for node in nodes:
        yield node
        if isinstance(node, ast.comprehension):
            yield from _own_nodes([node.iter, *node.ifs])
        elif not isinstance(node, _SCOPES):
            yield from _own_nodes(ast.iter_child_nodes(node))


def _assigned_names(statements: Iterable[ast.AST]) -> set[str]:
    names: set[Any] = set()
    for node in _own_nodes(statements):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif not isinstance(node, ast.expr):
            names |= {getattr(node, "name", None), getattr(node, "rest", None)}
    return names - {None}


def _has(nodes: Iterable[ast.AST], *kinds: type) -> bool:
    return any(isinstance(node, kinds) for node in _own_nodes(nodes))


def _can_exit(statement: ast.AST) -> bool:
    """Return whether the statement can return, or leave a loop that is around it."""
    if isinstance(statement, ast.For | ast.While):
        return _has(statement.body, ast.Return) or any(map(_can_exit, statement.orelse))
    if isinstance(statement, ast.Return | ast.Break | ast.Continue):
        return True
    return not isinstance(statement, _SCOPES) and any(
        map(_can_exit, ast.iter_child_nodes(statement))
    )


def _has_exit_before_clause(statement: ast.AST) -> bool:
    """The rewritten exit of a `try` would skip its `else`, or override what `finally` follows."""
    if not isinstance(statement, ast.Try):
        return False
    return any(
        map(_can_exit, (*(statement.body if statement.orelse else ()), *statement.finalbody))
    )


def _name(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def _hook(name: str, *args: ast.expr, at: ast.AST) -> ast.expr:
    hook = ast.Attribute(_name(HOOKS), name, ast.Load())
    result: ast.expr = _placed(ast.Call(hook, [*args], []) if args else hook, at)
    return result


def _placed(node: Any, at: Any) -> Any:
    """Put the node on the first line of another, so that a traceback gives that line."""
    node.lineno = node.end_lineno = at.lineno
    node.col_offset = node.end_col_offset = at.col_offset
    return node


def _arguments(*names: str) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def _thunk(expression: ast.expr) -> ast.expr:
    return ast.copy_location(ast.Lambda(_arguments(), expression), expression)


class _FunctionRewriter(ast.NodeTransformer):
    """Rewrites expressions where they stand, and hands each body to a `_BodyRewriter`."""

    def __init__(self) -> None:
        self._first_argument = ""

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        positional = [*node.args.posonlyargs, *node.args.args]
        outer, self._first_argument = self._first_argument, positional[0].arg if positional else ""
        self.generic_visit(node)
        self._first_argument = outer
        is_generator = _has(node.body, ast.Yield, ast.YieldFrom)
        if not (is_generator or any(map(_has_exit_before_clause, _own_nodes(node.body)))):
            node.body = _BodyRewriter(node).body()
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if not (isinstance(node.func, ast.Name) and node.func.id in _FRAME_FUNCTIONS):
            node.func = _hook("callee", node.func, at=node)
        elif node.func.id == "super" and not node.args:
            node.args = [_name("__class__"), _name(self._first_argument)]
        return node

    def visit_List(self, node: ast.List) -> ast.AST:
        self.generic_visit(node)
        if not isinstance(node.ctx, ast.Load) or len(node.elts) > 1:
            return node
        return _hook("new_list", node, ast.Constant(f"{node.lineno}:{node.col_offset}"), at=node)

    def visit_Expr(self, node: ast.Expr) -> ast.AST:
        self.generic_visit(node)
        call = node.value
        if isinstance(call, ast.Call) and isinstance(call.func, ast.Call):
            call.func = _hook("statement_callee", call.func.args[0], at=call)
        return node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        self.generic_visit(node)
        if _has([node], ast.NamedExpr, ast.Yield, ast.Await):
            return node
        *earlier, result = node.values
        for operand in reversed(earlier):
            name = "both" if isinstance(node.op, ast.And) else "either"
            result = _hook(name, operand, _thunk(result), at=node)
        return result

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        """Write `a < b < c` with `and`, in a lambda so that `b` is evaluated once."""
        if len(node.ops) == 1 or _has([node], ast.NamedExpr, ast.Yield, ast.Await):
            return self.generic_visit(node)
        left, middle = f"__left{len(node.ops)}__", f"__middle{len(node.ops)}__"
        first = ast.Compare(_name(left), node.ops[:1], [_name(middle)])
        rest = ast.Compare(_name(middle), node.ops[1:], node.comparators[1:])
        tests = ast.BoolOp(ast.And(), [_placed(first, node), _placed(rest, node)])
        function = ast.Lambda(_arguments(left, middle), _placed(tests, node))
        call = ast.Call(_placed(function, node), [node.left, node.comparators[0]], [])
        return self.generic_visit(_placed(call, node))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        return _hook("negation", node.operand, at=node) if isinstance(node.op, ast.Not) else node

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        self.generic_visit(node)
        if _has([node.body, node.orelse], ast.NamedExpr, ast.Yield, ast.Await):
            return node
        return _hook("choose", node.test, _thunk(node.body), _thunk(node.orelse), at=node)

    def visit_Raise(self, node: ast.Raise) -> ast.AST:
        self.generic_visit(node)
        node.exc = node.exc and _hook("raising", _thunk(node.exc), at=node)
        return node

    def visit_Assert(self, node: ast.Assert) -> Any:
        error = _placed(ast.Call(_name("AssertionError"), [node.msg] if node.msg else [], []), node)
        test = _placed(ast.UnaryOp(ast.Not(), node.test), node)
        return self.visit(_placed(ast.If(test, [_placed(ast.Raise(error), node)], []), node))


class _BodyRewriter:
    """Turns the blocks of one function's body into nested functions."""

    def __init__(self, function: ast.FunctionDef) -> None:
        self._function, self._numbers = function, count()
        nodes = [*_own_nodes(function.body)]
        self._globals = {n for node in nodes if isinstance(node, ast.Global) for n in node.names}
        nonlocals = {n for node in nodes if isinstance(node, ast.Nonlocal) for n in node.names}
        self._assigned = _assigned_names(function.body) - self._globals
        self._locals = self._assigned - nonlocals

    def body(self) -> list[ast.stmt]:
        at = self._function
        # A bare annotation makes a name local without giving it a value.
        declarations = [
            _placed(ast.AnnAssign(ast.Name(name, ast.Store()), ast.Constant(0), None, 1), at)
            for name in sorted(self._locals)
        ]
        definitions: list[ast.stmt] = []
        call = _placed(ast.Call(self._define(at.body, definitions, at), [], []), at)
        result = _placed(ast.Return(_hook("returned_value", call, at=at)), at)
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
        shared = sorted(self._assigned & _assigned_names(body))
        head: list[ast.stmt] = [ast.Nonlocal(shared)] if shared else []
        head += [ast.Global(sorted(self._globals))] if self._globals else []
        function = ast.parse(f"def {name}({', '.join(arguments)}): pass").body[0]
        for node in ast.walk(function):
            _placed(node, at)
        function.body = [*head, *body]  # type: ignore[attr-defined]
        into.append(function)
        return _name(name)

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
                ending = _hook("proceed", call, rest, at=statement)
                return [*block, _placed(ast.Return(ending), statement)]
            block.append(_placed(ast.Expr(call), statement))
        return block or [ast.Pass()]

    def _compound(self, node: Any, into: list[ast.stmt]) -> Any:
        """Add the functions that a compound statement needs, and return the call that runs it."""
        if isinstance(node, _WITH_BLOCKS):
            for part in (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())):
                for clause in ("body", "orelse", "finalbody"):
                    if getattr(part, clause, None):
                        setattr(part, clause, self._block(getattr(part, clause)))
            return _placed(ast.Call(self._define_rewritten([node], into, node), [], []), node)
        otherwise = self._define(node.orelse, into, node)
        if isinstance(node, ast.If):
            return _hook(
                "run_if", node.test, self._define(node.body, into, node), otherwise, at=node
            )
        if isinstance(node, ast.While):
            test = self._define_rewritten([_placed(ast.Return(node.test), node)], into, node)
            return _hook("run_while", test, self._define(node.body, into, node), otherwise, at=node)
        names = (n for part in node.body for n in ast.walk(part) if isinstance(n, ast.Name))
        read = {name.id for name in names if isinstance(name.ctx, ast.Load)}
        counter = min(read & _assigned_names([node.target]), default="")
        unpack = _placed(ast.Assign([node.target], _name("__item__")), node)
        body = self._define([unpack, *node.body], into, node, "__item__")
        return _hook("run_for", node.iter, body, otherwise, ast.Constant(counter), at=node)


def _simple(statement: ast.stmt) -> Any:
    """Rewrite a statement that has no blocks for its place in a nested function."""
    result: ast.stmt = statement
    match statement:
        case ast.Return():
            result = ast.Return(
                _hook("returning", statement.value or ast.Constant(None), at=statement)
            )
        case ast.Break() | ast.Continue():
            name = "BREAKS" if isinstance(statement, ast.Break) else "CONTINUES"
            result = ast.Return(_hook(name, at=statement))
        case ast.AnnAssign(value=ast.expr() as value):  # A nonlocal name cannot be annotated.
            result = ast.Assign([statement.target], value)
        case ast.AnnAssign() | ast.Global() | ast.Nonlocal():
            result = ast.Pass()
    return ast.copy_location(result, statement)
