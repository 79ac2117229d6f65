"""The statements and functions that kernels are made of. Each of their expressions is a tree."""

from collections.abc import Iterator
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
    is_placeholder: bool = False
    """The value of one that is will be replaced before it is read."""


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
    line: int = 0


@dataclass(frozen=True)
class Accumulate:
    """Combines a number with an element that other threads may be combining theirs with."""

    element: Element
    operation: Literal["add", "max", "min"]
    value: Node


@dataclass(frozen=True)
class Simultaneous:
    """Evaluates all the values before it writes any. It is taken apart before it is rendered."""

    statements: tuple["Write", ...]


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
    """Counts from `start` towards `stop`, or else halves `start` until it is 0."""

    counter: str
    start: Index
    stop: Index
    body: "Body"
    step: Index = ONE
    kind: Literal["serial", "unrolled", "parallel", "halving", "falling"] = "serial"
    line: int = 0


@dataclass(frozen=True)
class Forever:
    """Repeats its body until that jumps out."""

    body: "Body"
    line: int = 0


@dataclass(frozen=True)
class Jump:
    """Leaves the innermost loop, or the function."""

    keyword: Literal["break", "return"]


@dataclass(frozen=True)
class Barrier:
    """Waits for all the threads of a block."""


@dataclass(frozen=True)
class CallFunction:
    """Calls a function that has several results, and declares a variable for each."""

    name: str
    arguments: tuple[Node, ...]
    results: tuple[Formal, ...]


Write = Declare | SetVariable | Store | Accumulate
Instruction = (
    Write | Simultaneous | DeclareArray | If | For | Forever | Jump | Barrier | CallFunction
)
Body = list[Instruction]


@dataclass(frozen=True)
class KernelFunction:
    """A kernel, or a function that kernels call if it has results."""

    name: str
    formals: list[Formal]
    body: Body
    results: list[tuple[Formal, Node]] = field(default_factory=list)
    comment: str = ""


def inner_bodies(statement: Instruction) -> list[Body]:
    if isinstance(statement, If):
        return [statement.then, statement.otherwise]
    if isinstance(statement, Simultaneous):
        return [[*statement.statements]]
    return [statement.body] if isinstance(statement, For | Forever) else []


def all_instructions(body: Body) -> Iterator[Instruction]:
    for statement in body:
        yield statement
        for inner in inner_bodies(statement):
            yield from all_instructions(inner)


def names_set_in(body: Body) -> set[str]:
    names = set()
    for statement in all_instructions(body):
        if isinstance(statement, Declare | For):
            names.add(statement.name if isinstance(statement, Declare) else statement.counter)
        elif isinstance(statement, SetVariable):
            names.add(statement.target.detail)
    return names


def values_of(statement: Instruction) -> tuple[Node, ...]:
    """Return the expressions that a statement evaluates itself, with its indices among them."""
    match statement:
        case Declare() | SetVariable():
            return (statement.value,)
        case Store(element, parts):
            return *parts, *map(index_node, (*element.position, *element.buffer.shape[1:]))
        case Accumulate(element, _, value):
            return values_of(Store(element, (value,)))
        case If():
            return (statement.condition,)
        case For():
            return tuple(map(index_node, (statement.start, statement.stop, statement.step)))
    return ()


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
