"""Answers questions about one Python statement: which names it reads, binds or assigns into."""

import ast
import copy
import warnings
from collections.abc import Iterator
from functools import lru_cache

from kernelmatch.core.function_uses import GlobalRead, code_uses

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
Assignment = ast.Assign | ast.AnnAssign | ast.AugAssign
Position = tuple[int, int]
"""A line and a column."""


def outer_reads(node: ast.stmt | ast.expr) -> list[GlobalRead]:
    """Return the places where a statement reads a name from the namespace around it.

    The statement is compiled on its own, which makes every such name a global. Raise SyntaxError
    if it is only valid inside a function.
    """
    statement = ast.Expr(node) if isinstance(node, ast.expr) else node
    module = ast.fix_missing_locations(ast.Module([statement], []))
    with warnings.catch_warnings(action="ignore"):  # Python gave them when it ran the file.
        code = compile(module, "<statement>", "exec", dont_inherit=True, optimize=0)
    return [read for read in code_uses(code).global_reads if not read.may_be_class_attribute]


@lru_cache(maxsize=1024)
def used_reads(node: ast.stmt | ast.expr) -> tuple[GlobalRead, ...]:
    """Return the statement's `outer_reads`, except those whose values it does not use."""
    node = copy.deepcopy(node)
    if isinstance(node, ast.Assign):
        # `table["a"] = 1` does not use what the table held.
        for root in filter(None, map(root_name, node.targets)):
            root.id = "<written>"
    _DropUnusedReads().visit(node)
    try:
        return tuple(outer_reads(node))
    except SyntaxError:  # It is `x = yield` or `x = await y`, whose value comes from elsewhere.
        return ()


class _DropUnusedReads(ast.NodeTransformer):
    """Removes the parts of a statement that mention a name without using its value."""

    def visit(self, node: ast.AST) -> ast.AST:
        match node:
            case ast.arg() | ast.AnnAssign():
                node.annotation = ast.Constant(None)
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                node.returns = None
            case ast.Nonlocal():  # It would not compile outside its enclosing function.
                return ast.Pass()
            case ast.Call(
                func=ast.Name(id="implementation") | ast.Attribute(attr="implementation"),
                args=[ast.Name(), *_],
            ):
                # The kernel under `@km.implementation(double, ...)` does not use the reference.
                del node.args[0]
        return self.generic_visit(node)


def bound_names(node: ast.AST) -> Iterator[str]:
    """Yield the names that the node binds or deletes in the namespace where it stands."""
    for part in walk_own_namespace(node):
        if isinstance(part, ast.Name) and not isinstance(part.ctx, ast.Load):
            yield part.id
        elif isinstance(part, ast.alias):
            yield part.asname or part.name.partition(".")[0]
        elif isinstance(part, (*DEFINITIONS, ast.ExceptHandler, ast.MatchAs, ast.MatchStar)):
            if part.name:
                yield part.name
        elif isinstance(part, ast.MatchMapping) and part.rest:
            yield part.rest


def item_assignments(node: ast.AST) -> Iterator[tuple[str, ast.Attribute | ast.Subscript]]:
    """Yield each name whose item or attribute the node assigns, with the assignment's target."""
    for part in walk_own_namespace(node):
        match part:
            case ast.Attribute(ctx=ast.Store()) | ast.Subscript(ctx=ast.Store()):
                if root := root_name(part):
                    yield root.id, part


def root_name(node: ast.AST) -> ast.Name | None:
    """Return the `a` of `a.b[0].c`."""
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node if isinstance(node, ast.Name) else None


def walk_own_namespace(node: ast.AST) -> Iterator[ast.AST]:
    """Like `ast.walk`, but skip the insides of functions and classes, and a comprehension's
    variables."""
    yield node
    if not isinstance(node, (*FUNCTIONS, ast.ClassDef)):
        for child in ast.iter_child_nodes(node):
            if not (isinstance(node, ast.comprehension) and child is node.target):
                yield from walk_own_namespace(child)


def first_line(node: ast.stmt | ast.expr) -> int:
    """Return the number of the node's first line, counting its decorators."""
    return min(part.lineno for part in [node, *getattr(node, "decorator_list", [])])


def position_of(node: ast.AST) -> Position:
    """Return where the node starts. A `with` item or a `case` starts at its first part."""
    for part in ast.walk(node):
        if isinstance(part, ast.stmt | ast.expr | ast.pattern):
            return part.lineno, part.col_offset
    return 0, 0


def is_main_guard(statement: ast.AST) -> bool:
    """Return whether it is an `if` whose body runs only when the file is a script."""
    if not isinstance(statement, ast.If):
        return False
    parts = list(ast.walk(statement.test))
    expressions = {ast.unparse(part) for part in parts if isinstance(part, ast.expr)}
    is_negated = any(isinstance(part, ast.NotEq | ast.NotIn | ast.Not) for part in parts)
    return {"__name__", "'__main__'"} <= expressions and not is_negated
