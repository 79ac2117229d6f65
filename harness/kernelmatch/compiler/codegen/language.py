"""What the renderers of all the languages share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

from kernelmatch.compiler.codegen.layout import Lines
from kernelmatch.compiler.ir.index import ONE, ZERO, Index
from kernelmatch.compiler.kernels.expressions import Element, Node, math
from kernelmatch.compiler.kernels.statements import Body, KernelFunction

ATOM, UNARY, PRODUCT, SUM, COMPARISON, LOGIC, CHOICE = range(7, 0, -1)
RELATIONS = ("<", "<=", ">", ">=", "==", "!=")
_ARITHMETIC = {"*": PRODUCT, "/": PRODUCT, "+": SUM, "-": SUM}
_SUBJECTS = ("first", "member", "group", "lane", "thread", "i", "plane", "row", "column")
"""A bound is written with one of these on the left of the comparison."""


class CodeExpr(NamedTuple):
    """The text of an expression, and how tightly its outermost operator binds."""

    text: str
    binding: int = ATOM

    def within(self, least: int) -> str:
        return self.text if self.binding >= least else f"({self.text})"


def infix(a: CodeExpr, op: str, b: CodeExpr) -> CodeExpr:
    if own := _ARITHMETIC.get(op[0]):
        return CodeExpr(f"{a.within(own)} {op} {b.within(own + 1)}", own)
    least, own = (SUM, COMPARISON) if op in RELATIONS else (UNARY, LOGIC)
    least = COMPARISON if op in ("&&", "||", "and", "or") else least
    return CodeExpr(f"{a.within(least)} {op} {b.within(least)}", own)


def applied(name: str, operands: Sequence[CodeExpr]) -> CodeExpr:
    return CodeExpr(f"{name}({', '.join(operand.text for operand in operands)})")


class Language(ABC):
    """Renders the trees of kernels as text."""

    both: str
    either: str
    comment_mark: str
    builtins: ClassVar[dict[str, str]]
    fast_functions: tuple[str, ...] = ()
    """No routine should replace these."""

    @abstractmethod
    def function(self, function: KernelFunction) -> Lines: ...

    @abstractmethod
    def statement(self, statement: object) -> Lines: ...

    @abstractmethod
    def operation(self, node: Node, operands: Sequence[CodeExpr]) -> CodeExpr:
        """Render a node whose form depends on the language."""

    def support(self, functions: Sequence[KernelFunction]) -> list[Lines]:
        """Return what must come before the functions, for statements that the language lacks."""
        return []

    def builtin(self, name: str) -> str:
        return self.builtins[name]

    def index(self, index: Index) -> str:
        return str(index)

    def condition(self, bound: Index) -> str:
        return bound.as_condition(_SUBJECTS)

    def body(self, statements: Body) -> Lines:
        return [line for statement in statements for line in self.statement(statement)]

    def text(self, node: Node) -> str:
        return self.expression(node).text

    def expression(self, node: Node) -> CodeExpr:
        operands = [*map(self.expression, node.operands)]
        match node.op:
            case "variable":
                return CodeExpr(node.detail)
            case "builtin":
                return CodeExpr(self.builtin(node.detail), SUM)
            case "index":
                text = self.index(node.detail)
                return CodeExpr(text, ATOM if text.isidentifier() or text.isdigit() else SUM)
            case "holds":
                text = f" {self.both} ".join(map(self.condition, node.detail))
                return CodeExpr(text, LOGIC if node.detail[1:] else COMPARISON)
            case "&&" | "||":
                return infix(
                    operands[0], self.both if node.op == "&&" else self.either, operands[1]
                )
            case "item":
                return CodeExpr(f"{node.detail}[{operands[0].text}]")
            case "call" if node.detail.replaces in self.fast_functions:
                return self.operation(math(node.detail.replaces, *node.operands), operands)
            case "call" | "invoke":
                return applied(getattr(node.detail, "name", node.detail), operands)
        return self.operation(node, operands)

    def offset(self, element: Element) -> str:
        """Render an element's offset by Horner's rule, in which a reader can see its indices."""
        text = "0"
        for position, length in zip(*element.axes, strict=True):
            if text == "0":
                text = self.index(position)
            elif length != ONE:
                text = f"{_grouped(text)} * {_grouped(self.index(length))}"
                text += (
                    "" if position == ZERO else f" + {self.index(position)}".replace("+ -", "- ")
                )
        return text

    def with_line(self, text: str, line: int) -> Lines:
        return [f"{text}  {self.comment_mark} line {line}" if line else text]


def _grouped(text: str) -> str:
    return f"({text})" if " " in text else text
