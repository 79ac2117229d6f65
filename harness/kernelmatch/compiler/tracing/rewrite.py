"""Rewrites a function's source so that the trace sees its control flow and its calls.

Expressions become calls of the hooks in `stand_ins.py`. Statements are left to `rewrite_blocks.py`.
"""

import ast
import copy
from typing import Any

from kernelmatch.compiler.tracing.rewrite_blocks import rewritten_body
from kernelmatch.compiler.tracing.syntax import (
    arguments_named,
    has,
    hook,
    load,
    placed,
    thunk,
)

Function = ast.FunctionDef | ast.Lambda
_FRAME_FUNCTIONS = ("super", "locals", "vars", "globals", "eval", "exec")
"""These look at their caller's frame, so they must be called from it."""
_OPERATORS = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.Mod: "mod",
    ast.FloorDiv: "floordiv",
    ast.Pow: "pow",
    ast.MatMult: "matmul",
    ast.BitXor: "xor",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
}


def rewritten(function: Function) -> Function:
    """Return a rewritten copy. Functions that it defines are rewritten too."""
    result: Function = _FunctionRewriter().visit(copy.deepcopy(function))
    return ast.fix_missing_locations(result)


def _operated(name: str, left: ast.expr, right: ast.expr, at: ast.AST) -> ast.expr:
    return hook("operated", hook("callee", at=at), ast.Constant(name), left, right, at=at)


def _consuming(clauses: list[ast.comprehension], item: ast.expr, at: ast.AST) -> ast.expr:
    """Return code that hands each item of a comprehension to `__consume__`."""
    if not clauses:
        call: ast.expr = placed(ast.Call(load("__consume__"), [item], []), at)
        return call
    clause, *others = clauses
    inner = _consuming(others, item, at)
    for test in reversed(clause.ifs):
        inner = hook("choose", test, thunk(inner), thunk(placed(ast.Constant(False), at)), at=at)
    binding = ast.comprehension(clause.target, ast.Tuple([load("__item__")], ast.Load()), [], 0)
    step = ast.Lambda(arguments_named("__item__"), placed(ast.ListComp(inner, [binding]), at))
    return hook("run_clause", clause.iter, placed(step, at), at=at)


class _FunctionRewriter(ast.NodeTransformer):
    """Rewrites expressions where they stand, and hands each body to a `_BodyRewriter`."""

    def __init__(self) -> None:
        self._first_argument = ""

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        positional = [*node.args.posonlyargs, *node.args.args]
        outer, self._first_argument = self._first_argument, positional[0].arg if positional else ""
        self.generic_visit(node)
        self._first_argument = outer
        node.body = rewritten_body(node)
        return node

    def visit_ListComp(self, node: ast.ListComp | ast.GeneratorExp) -> ast.AST:
        """Hand over a comprehension as its first iterable, and a function of that."""
        self.generic_visit(node)
        clause, *others = node.generators
        if has([node], ast.NamedExpr, ast.Yield, ast.Await):
            return node
        iterable, clause.iter = clause.iter, load("__items__")
        function = ast.copy_location(ast.Lambda(arguments_named("__items__"), node), node)
        column = ast.Constant(node.col_offset)
        if others or clause.ifs:
            native = placed(ast.GeneratorExp(node.elt, node.generators), node)
            code = _consuming(*copy.deepcopy((node.generators, node.elt)), node)
            inlined = placed(ast.Lambda(arguments_named("__items__", "__consume__"), code), node)
            function.body = native
            items = hook("generator", function, inlined, iterable, at=node)
            is_list = isinstance(node, ast.ListComp)
            return hook("collected", items, column, at=node) if is_list else items
        if isinstance(node, ast.GeneratorExp):
            return hook("generator_expression", iterable, function, at=node)
        return hook("list_comprehension", iterable, function, column, at=node)

    visit_GeneratorExp = visit_ListComp

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        is_text = isinstance(node.left, ast.Constant) and isinstance(node.left.value, str)
        if is_text and isinstance(node.op, ast.Mod):
            return hook("percent_formatted", node.left, node.right, at=node)
        return _operated(_OPERATORS[type(node.op)], node.left, node.right, node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if not (isinstance(node.func, ast.Name) and node.func.id in _FRAME_FUNCTIONS):
            node.func = hook("callee", node.func, at=node)
        elif node.func.id == "super" and not node.args:
            node.args = [load("__class__"), load(self._first_argument)]
        return node

    def visit_Attribute(self, node: ast.Attribute | ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        if not isinstance(node.ctx, ast.Del):
            node.value = hook("watched", node.value, at=node)
        return node

    visit_Subscript = visit_Attribute

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        self.generic_visit(node)
        target, *others = node.targets
        is_unpacking = isinstance(target, ast.Tuple | ast.List) and not others
        if is_unpacking and not has([target], ast.Starred):
            count = ast.Constant(len(getattr(target, "elts", ())))
            node.value = hook("unpacked", node.value, count, at=node.value)
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        """Keep `a += 1` from writing to a real array, which the trace would not see."""
        self.generic_visit(node)
        if not isinstance(node.target, ast.Name):
            return node
        name = node.target.id
        guarded = hook("read_only", ast.Constant(name), load(name), at=node)
        result = _operated(f"i{_OPERATORS[type(node.op)]}", guarded, node.value, node)
        return placed(ast.Assign([node.target], result), node)

    def visit_match_case(self, node: ast.match_case) -> ast.AST:
        pattern, node.pattern = node.pattern, ast.MatchAs()  # A pattern cannot hold a call.
        self.generic_visit(node)
        node.pattern = pattern
        return node

    def visit_List(self, node: ast.List) -> ast.AST:
        self.generic_visit(node)
        if not isinstance(node.ctx, ast.Load) or len(node.elts) > 1:
            return node
        return hook("new_list", node, ast.Constant(node.col_offset), at=node)

    def visit_Expr(self, node: ast.Expr) -> ast.AST:
        self.generic_visit(node)
        call = node.value
        if isinstance(call, ast.Call) and isinstance(call.func, ast.Call):
            call.func = hook("statement_callee", call.func.args[0], at=call)
        return node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        self.generic_visit(node)
        if has([node], ast.NamedExpr, ast.Yield, ast.Await):
            return node
        *earlier, result = node.values
        for operand in reversed(earlier):
            name = "both" if isinstance(node.op, ast.And) else "either"
            result = hook(name, operand, thunk(result), at=node)
        return result

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        """Write `a < b < c` with `and`, in a lambda so that `b` is evaluated once."""
        if len(node.ops) == 1 and isinstance(node.ops[0], ast.In | ast.NotIn):
            self.generic_visit(node)
            test = hook("contains", node.left, node.comparators[0], at=node)
            return test if isinstance(node.ops[0], ast.In) else hook("negation", test, at=node)
        other = node.comparators[-1]
        is_none = isinstance(other, ast.Constant) and other.value is None
        if len(node.ops) == 1 and isinstance(node.ops[0], ast.Is | ast.IsNot) and is_none:
            test = hook("is_none", self.visit(node.left), at=node)
            return test if isinstance(node.ops[0], ast.Is) else hook("negation", test, at=node)
        if len(node.ops) == 1 and isinstance(node.ops[0], ast.Eq | ast.NotEq) and is_none:
            is_equality = ast.Constant(isinstance(node.ops[0], ast.Eq))
            return hook("compared_to_none", self.visit(node.left), is_equality, at=node)
        if len(node.ops) == 1 or has([node], ast.NamedExpr, ast.Yield, ast.Await):
            return self.generic_visit(node)
        left, middle = f"__left{len(node.ops)}__", f"__middle{len(node.ops)}__"
        first = ast.Compare(load(left), node.ops[:1], [load(middle)])
        rest = ast.Compare(load(middle), node.ops[1:], node.comparators[1:])
        tests = ast.BoolOp(ast.And(), [placed(first, node), placed(rest, node)])
        function = ast.Lambda(arguments_named(left, middle), placed(tests, node))
        call = ast.Call(placed(function, node), [node.left, node.comparators[0]], [])
        return self.generic_visit(placed(call, node))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        return hook("negation", node.operand, at=node) if isinstance(node.op, ast.Not) else node

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        self.generic_visit(node)
        if has([node.body, node.orelse], ast.NamedExpr, ast.Yield, ast.Await):
            return node
        return hook("choose", node.test, thunk(node.body), thunk(node.orelse), at=node)

    def visit_Raise(self, node: ast.Raise) -> ast.AST:
        self.generic_visit(node)
        node.exc = node.exc and hook("raising", thunk(node.exc), at=node)
        return node

    def visit_Assert(self, node: ast.Assert) -> Any:
        error = placed(ast.Call(load("AssertionError"), [node.msg] if node.msg else [], []), node)
        test = placed(ast.UnaryOp(ast.Not(), node.test), node)
        return self.visit(placed(ast.If(test, [placed(ast.Raise(error), node)], []), node))
