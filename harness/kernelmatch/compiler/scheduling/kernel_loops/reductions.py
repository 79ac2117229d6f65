"""Finds the variables and the arrays that a loop only accumulates into, in any order."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Literal

from kernelmatch.compiler.ir.values import BOOL
from kernelmatch.compiler.kernels import expressions as expr
from kernelmatch.compiler.kernels import statements as tree
from kernelmatch.compiler.kernels.expressions import DeviceBuffer, Node

_OPERATORS = {"+": "add", "-": "add", "*": "multiply"}
_MIRRORED = {">": "<", "<": ">", ">=": "<=", "<=": ">="}
_ATOMIC_DTYPES = ("int32", "int64", "uint32", "uint64", "float32", "float64")


def assignments_in(body: tree.Body) -> list[tuple[str, Node]]:
    return [
        (s.name if isinstance(s, tree.Declare) else s.target.detail, s.value)
        for s in tree.all_instructions(body)
        if isinstance(s, tree.SetVariable) or (isinstance(s, tree.Declare) and not s.is_placeholder)
    ]


class RunningTotal:
    """A variable that a loop carries, and the others that its value passes through."""

    def __init__(self, variable: Node, body: tree.Body) -> None:
        self.names, assignments = {variable.detail}, assignments_in(body)
        while more := {name for name, value in assignments if self._is_in(value)} - self.names:
            self.names |= more
        self._kinds: set[str] = set()
        others = (
            s
            for s in tree.all_instructions(body)
            if not isinstance(s, tree.Declare | tree.SetVariable)
        )
        self.is_used = any(self._is_in(value) for s in others for value in tree.values_of(s))
        is_total = all(self._is_total(value) for name, value in assignments if name in self.names)
        is_reduction = is_total and not self.is_used and len(self._kinds) < 2
        self.reducer = min(self._kinds, default="add") if is_reduction else ""
        """The name of its reducer, if nothing sees the variable but the next step of that."""

    def _is_in(self, node: Node) -> bool:
        return not self.names.isdisjoint(node.free_names)

    def _is_total(self, node: Node) -> bool:
        """Return whether it is the total combined with terms that do not depend on the total."""
        if node.op == "variable":
            return self._is_in(node)
        if node.op == "checked":  # Only the check for overflow has a sum's own operands in it.
            number, condition = node.operands
            return (number.op in "+-" or not self._is_in(condition)) and self._is_total(number)
        if node.op == "select" and not self._is_in(node.operands[0]):
            flags = [
                side for side in node.operands[1:] if side.op == "constant" and side.dtype == BOOL
            ]
            self._kinds.update("maximum" if flag.value else "minimum" for flag in flags)
            sides = [side for side in node.operands[1:] if side not in flags]
            return bool(sides) and all(map(self._is_total, sides))
        kind, totals = combination(node, self._is_in)
        self._kinds.add(kind)
        return bool(kind) and self._is_total(totals[0])


def combination(node: Node, is_total: Any) -> tuple[str, tuple[Node, ...]]:
    """Return the reducer that the node applies, with its total and its term, or else "" and ()."""
    operands = node.operands[1:] if node.op == "select" else node.operands
    if len(operands) != 2 or sum(map(is_total, operands)) != 1:
        return "", ()
    total, term = operands if is_total(operands[0]) else operands[::-1]
    kind = _OPERATORS.get(node.op, "")
    if node.op == "-":
        kind, term = kind if total is operands[0] else "", -term
    elif node.op in "|&" and node.dtype == BOOL:
        kind = "maximum" if node.op == "|" else "minimum"
    elif node.op in ("call", "math"):
        name = getattr(node.detail, "name", node.detail).partition("_")[0]
        kind = name if name in ("maximum", "minimum", "fmax", "fmin") else ""
    elif node.op == "select":
        kind = _extreme_chosen(node, term)
    return (kind, (total, term)) if kind else ("", ())


def _extreme_chosen(choice: Node, term: Node) -> str:
    """Return the reducer of `a if a > b else b` and its like."""
    test, then, otherwise = choice.operands
    if test.op not in _MIRRORED or {*test.operands} != {then, otherwise}:
        return ""
    end = (
        "max" if (test.op if test.operands[0] is then else _MIRRORED[test.op])[0] == ">" else "min"
    )
    if choice.dtype.kind != "f":
        return f"{end}imum"
    # The other way round, a NaN would replace the total and then be replaced, so order matters.
    return f"f{end}" if then is term else ""


def is_only_marked(body: tree.Body, buffer: DeviceBuffer) -> bool:
    """Return whether the body only stores one constant in the buffer, in whichever order."""
    statements = [*tree.all_instructions(body)]
    stored = {
        s.parts for s in statements if isinstance(s, tree.Store) and s.element.buffer is buffer
    }
    is_constant = len(stored) == 1 and all(part.op == "constant" for part in stored.pop())
    return is_constant and not _has_load([v for s in statements for v in tree.values_of(s)], buffer)


def with_atomics(body: tree.Body, buffer: DeviceBuffer) -> tree.Body | None:
    """Return the body with atomic updates of the buffer, if it uses the buffer for nothing else."""
    if buffer.dtype.name not in _ATOMIC_DTYPES:
        return None
    rewritten = [_rewritten(statement, buffer) for statement in body]
    statements = [*tree.all_instructions(rewritten)]
    is_stored = any(isinstance(s, tree.Store) and s.element.buffer is buffer for s in statements)
    is_loaded = _has_load([value for s in statements for value in tree.values_of(s)], buffer)
    operations = {
        s.operation
        for s in statements
        if isinstance(s, tree.Accumulate) and s.element.buffer is buffer
    }
    return None if is_stored or is_loaded or len(operations) > 1 else rewritten


def _has_load(nodes: Iterable[Node], buffer: DeviceBuffer) -> bool:
    return any(node.op == "load" and node.detail[0].buffer is buffer for node in expr.walk(nodes))


def _rewritten(statement: Any, buffer: DeviceBuffer) -> Any:
    if isinstance(statement, tree.Store) and statement.element.buffer is buffer:
        return _as_atomic(statement) or statement
    parts = ("then", "otherwise", "body", "statements")
    bodies = {name: own for name, own in vars(statement).items() if name in parts}
    return replace(
        statement, **{n: type(b)(_rewritten(s, buffer) for s in b) for n, b in bodies.items()}
    )


def _as_atomic(store: tree.Store) -> tree.Accumulate | None:
    """Match `x[i] += term` and its like. A sum in a wider type of the same kind is as good."""
    (value,), old = store.parts, expr.load(*store.element)
    if value.op == "cast" and value.operands[0].dtype.kind == value.dtype.kind:
        value = value.operands[0]
    widened = expr.cast(old, value.dtype)
    kind, operands = combination(value, lambda operand: operand is widened)
    operations: dict[str, Literal["add", "max", "min"]] = {"add": "add"}
    if old.dtype.kind != "f" and widened is old:
        operations |= {"maximum": "max", "minimum": "min"}
    if kind not in operations:
        return None
    return tree.Accumulate(store.element, operations[kind], expr.cast(operands[1], old.dtype))
