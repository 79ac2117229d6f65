"""What a language must be able to write."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from kernelmatch.compiler.graph import Dtype, Node
from kernelmatch.compiler.layout import Lines
from kernelmatch.compiler.linear import Linear

ATOM, UNARY, PRODUCT, SUM, COMPARISON, LOGIC, CHOICE = range(7, 0, -1)
ARITHMETIC = {"*": PRODUCT, "/": PRODUCT, "+": SUM, "-": SUM}
RELATIONS = ("<", "<=", ">", ">=", "==", "!=")


class Phrase(NamedTuple):
    text: str
    binding: int = ATOM

    def within(self, least: int) -> str:
        return self.text if self.binding >= least else f"({self.text})"


def infix(a: Phrase, op: str, b: Phrase) -> Phrase:
    if own := ARITHMETIC.get(op[0]):
        return Phrase(f"{a.within(own)} {op} {b.within(own + 1)}", own)
    least, own = (SUM, COMPARISON) if op in RELATIONS else (UNARY, LOGIC)
    least = COMPARISON if op in ("&&", "||") else least
    return Phrase(f"{a.within(least)} {op} {b.within(least)}", own)


def applied(name: str, operands: Sequence[Phrase]) -> Phrase:
    return Phrase(f"{name}({', '.join(each.text for each in operands)})")


class Formal(NamedTuple):
    """A function's argument. With no dtype it is an index."""

    name: str
    dtype: Dtype | None = None
    is_array: bool = False
    is_written: bool = False


class Language(ABC):
    both: str
    either: str
    negation: str
    over: str
    """Divides indices."""
    truths: tuple[str, str]
    thread: str
    lane: str
    block_number: str
    barrier: str
    fast_functions: tuple[str, ...] = ()
    """Those that no Routine should replace."""

    @abstractmethod
    def phrase(self, node: Node, operands: Sequence[Phrase], is_added: bool = False) -> Phrase:
        """`is_added` marks a product that a compiler could fuse with a sum."""

    @abstractmethod
    def item(self, array: str, offset: str) -> str: ...

    @abstractmethod
    def declare(self, name: str, dtype: Dtype | None, value: str) -> str: ...

    @abstractmethod
    def assign(self, target: str, value: str) -> str: ...

    @abstractmethod
    def array(self, name: str, dtype: Dtype, length: str, is_shared: bool = False) -> str: ...

    @abstractmethod
    def branch(self, condition: str, then: Lines, otherwise: Lines | None = None) -> Lines: ...

    @abstractmethod
    def loop(self, name: str, start: str, stop: str, body: Lines, step: str = "1") -> Lines: ...

    @abstractmethod
    def halving(self, name: str, start: str, body: Lines) -> Lines: ...

    @abstractmethod
    def function(
        self, name: str, slots: Sequence[Formal], body: Lines, results: Sequence[tuple[Formal, str]]
    ) -> Lines: ...

    @abstractmethod
    def receive(
        self, name: str, given: Sequence[str], results: Sequence[tuple[Formal, str]]
    ) -> Lines:
        """Calls a function, and puts each result in its place."""

    @abstractmethod
    def kernel(self, name: str, slots: Sequence[Formal], body: Lines) -> Lines: ...

    def as_index(self, length: Linear) -> str:
        return str(length)

    def load(self, array: str, offset: str, dtype: Dtype) -> Phrase:
        """An element of an array, as an operand."""
        return Phrase(self.item(array, offset))
