"""The statements and functions that kernels are made of. Each of their expressions is a tree."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from kernelmatch.compiler.ir.index import ONE, Index
from kernelmatch.compiler.ir.values import INT64, Dtype
from kernelmatch.compiler.kernels.expressions import Element, Node, index_node, node


class Formal(NamedTuple):
    """A function's argument or result. With no dtype it is an index."""

    name: str
    dtype: Dtype | None = None
    is_array: bool = False
    is_written: bool = False
    source: str = ""
    """The host's Python for a kernel's argument, if that is not its name."""


@dataclass(frozen=True)
class Declare:
    """Makes a variable. `line` is the user's line that it comes from, if it is known."""

    name: str
    dtype: Dtype | None
    value: Node
    line: int = 0


@dataclass(frozen=True)
class SetVariable:
    """Assigns to a variable, or to an item of an array that the kernel declared."""

    target: Node
    value: Node
    line: int = 0


@dataclass(frozen=True)
class Store:
    """Writes the parts of a number to a buffer."""

    element: Element
    parts: tuple[Node, ...]


@dataclass(frozen=True)
class DeclareArray:
    """Makes an array in a thread's registers, in a block's shared memory or on the CPU's heap."""

    name: str
    dtype: Dtype
    length: Index
    space: Literal["local", "shared", "heap"]


@dataclass(frozen=True)
class If:
    """Runs one of two bodies."""

    condition: Node
    then: "Body"
    otherwise: "Body" = field(default_factory=list)


@dataclass(frozen=True)
class For:
    """Counts up from `start` to below `stop`, or else halves `start` until it is 0."""

    counter: str
    start: Index
    stop: Index
    body: "Body"
    step: Index = ONE
    kind: Literal["serial", "unrolled", "parallel", "halving"] = "serial"


@dataclass(frozen=True)
class Barrier:
    """Waits for all the threads of a block."""


@dataclass(frozen=True)
class CallFunction:
    """Calls a function that has several results, and declares a variable for each."""

    name: str
    arguments: tuple[Node, ...]
    results: tuple[Formal, ...]


Body = list[Declare | SetVariable | Store | DeclareArray | If | For | Barrier | CallFunction]


@dataclass(frozen=True)
class KernelFunction:
    """A kernel, or a function that kernels call if it has results."""

    name: str
    formals: list[Formal]
    body: Body
    results: list[tuple[Formal, Node]] = field(default_factory=list)
    comment: str = ""


def declare_index(name: str, value: Index | Node) -> Declare:
    return Declare(name, None, index_node(value) if isinstance(value, Index) else value)


def builtin(name: Literal["thread", "lane", "block"]) -> Node:
    """Return the thread's number in the grid or in its block, or its block's number."""
    return node("builtin", INT64, detail=name)


def item(array: str, dtype: Dtype, position: Index) -> Node:
    return node("item", dtype, index_node(position), detail=array)


def extreme_index(name: Literal["min", "max"], *indices: Index | Node) -> Node:
    nodes = [index_node(index) if isinstance(index, Index) else index for index in indices]
    return node("extreme", INT64, *nodes, detail=name) if nodes[1:] else nodes[0]
