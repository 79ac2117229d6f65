"""Expressions for one element. Equal expressions are one object, so none is computed twice."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from kernelmatch.compiler.ir.index import Index, Shape, flat_index, merged_axes
from kernelmatch.compiler.ir.values import BOOL, INT64, Dtype


@dataclass(eq=False)
class DeviceBuffer:
    """An array in the device's memory, as a variable of the host's code."""

    name: str
    shape: Shape
    dtype: Dtype
    is_scratch: bool = False


class Element(NamedTuple):
    """A place in a buffer."""

    buffer: DeviceBuffer
    position: Shape

    @property
    def offset(self) -> Index:
        return flat_index(self.position, self.buffer.shape)

    @property
    def axes(self) -> tuple[Shape, Shape]:
        """The positions and the lengths that the offset is computed from."""
        return merged_axes(self.position, self.buffer.shape)


class SerialLoop(NamedTuple):
    """A loop within one element's computation, and the variables that it carries."""

    counter: str
    start: Index
    stop: Index
    accumulators: tuple["Node", ...]


@dataclass(frozen=True, eq=False)
class Node:
    """One number. The operands of arithmetic share a dtype.

    | op       | operands                       | detail                                        |
    | constant |                                | Its bytes                                     |
    | variable |                                | Its name                                      |
    | number   |                                | The host's Python for it, and a name to wish  |
    | index    |                                | An Index                                      |
    | holds    |                                | Bounds, none of which is negative if true     |
    | load     |                                | An Element, and the part of a complex number  |
    | region   | inside, outside                | Bounds, none of which is negative inside      |
    | loop     | The initial values and updates | A SerialLoop                                  |
    | let      | A position, and what uses it   | The symbol that stands for the position there |
    | checked  | A number, and a condition      | The status, and the code to set if it is false|
    | result   | A loop                         | The number of its accumulator                 |
    | math     | One or two                     | The name of C's function                      |
    | call     | Any                            | A Routine                                     |
    | select   | condition, then, otherwise     |                                               |
    | complex  | real, imaginary                | It is taken apart before it is rendered.      |
    | cast, negate, ~, and C's binary operators                                                 |

    A region's `inside` and a loop's updates may read out of bounds if evaluated anywhere else.
    """

    op: str
    dtype: Dtype
    operands: tuple["Node", ...]
    detail: Any

    @property
    def value(self) -> Any:
        """Its number if it is a constant, and otherwise None."""
        return np.frombuffer(self.detail, self.dtype)[0] if self.op == "constant" else None

    @property
    def parts(self) -> tuple["Node", ...]:
        return self.operands if self.op == "complex" else (self,)

    @property
    def indices(self) -> Shape:
        """The indices that it uses itself, apart from its operands'."""
        if self.op == "load":
            positions, lengths = self.detail[0].axes
            return (*positions, *lengths[1:])
        if self.op == "loop":
            return self.detail.start, self.detail.stop
        found: Shape = self.detail if self.op in ("region", "holds") else ()
        return (self.detail,) if self.op == "index" else found

    @cached_property
    def free_names(self) -> frozenset[str]:
        """The symbols and variables that its value depends on."""
        names = {name for index in self.indices for name in index.names}
        names.update(*(operand.free_names for operand in self.operands))
        if self.op == "loop":
            names -= {self.detail.counter, *(v.detail for v in self.detail.accumulators)}
        if self.op == "let":
            names.discard(self.detail)
        return frozenset([self.detail] if self.op == "variable" else names)

    def like(self, other: Any) -> "Node":
        return other if isinstance(other, Node) else constant(other, self.dtype)

    def binary(self, op: str, other: Any) -> "Node":
        return node(op, self.dtype, self, self.like(other))

    def compare(self, op: str, other: Any) -> "Node":
        return node(op, BOOL, self, self.like(other))

    def __add__(self, other: Any) -> "Node":
        return self.binary("|" if self.dtype == BOOL else "+", other)

    def __sub__(self, other: Any) -> "Node":
        return self.binary("-", other)

    def __mul__(self, other: Any) -> "Node":
        return self.binary("&" if self.dtype == BOOL else "*", other)

    def __truediv__(self, other: Any) -> "Node":
        return self.binary("/", other)

    def __and__(self, other: Any) -> "Node":
        return self.binary("&", other)

    def __or__(self, other: Any) -> "Node":
        return self.binary("|", other)

    def __xor__(self, other: Any) -> "Node":
        return self.binary("^", other)

    def __lt__(self, other: Any) -> "Node":
        return self.compare("<", other)

    def __gt__(self, other: Any) -> "Node":
        return self.compare(">", other)

    def __invert__(self) -> "Node":
        return node("~", self.dtype, self)

    def __neg__(self) -> "Node":
        return node("negate", self.dtype, self) if self.dtype.kind == "f" else self.like(0) - self


@dataclass(frozen=True, eq=False)
class Routine:
    """A function of numbers, for what NumPy means and a language's own operator does not."""

    name: str
    arguments: tuple[Node, ...]
    result: Node
    names: dict[Node, str]
    replaces: str = ""
    """A C function that means the same, and is called in its place where it is the faster."""


_NODES: WeakValueDictionary[Any, Node] = WeakValueDictionary()


def node(op: str, dtype: Dtype, *operands: Node, detail: Any = None) -> Node:
    return _NODES.setdefault((op, dtype, operands, detail), Node(op, dtype, operands, detail))


def part_dtypes(dtype: Dtype) -> list[Dtype]:
    return [np.finfo(dtype).dtype] * 2 if dtype.kind == "c" else [dtype]


def from_parts(*parts: Node) -> Node:
    """Return the number with one real part, or with a real and an imaginary one."""
    if len(parts) == 1:
        return parts[0]
    return node("complex", np.result_type(parts[0].dtype, np.complex64), *parts)


def by_parts(function: Callable[..., Node], *operands: Node) -> Node:
    """Apply a function to the real parts and to the imaginary parts, if there are any."""
    return from_parts(*map(function, *(operand.parts for operand in operands)))


def constant(value: Any, dtype: Dtype) -> Node:
    number = np.array(value, dtype)
    if dtype.kind == "c":
        return from_parts(*(constant(part, part.dtype) for part in (number.real, number.imag)))
    return node("constant", dtype, detail=number.tobytes())


def variable(name: str, dtype: Dtype) -> Node:
    return node("variable", dtype, detail=name)


def index_node(index: Index) -> Node:
    """Return an index, which has the kernel's index type until it is cast."""
    return node("index", INT64, detail=index)


def holds(*bounds: Index) -> Node:
    return node("holds", BOOL, detail=bounds)


def index_value(index: Index) -> Node:
    """Return an index as an int64."""
    return (
        node("cast", INT64, index_node(index)) if index.terms else constant(index.constant, INT64)
    )


def host_number(source: str, dtype: Dtype, label: str = "") -> Node:
    """Return a number that the host computes with this Python, and passes to the kernel."""
    if dtype == BOOL:  # OpenCL takes no bool as an argument.
        return cast(host_number(source, np.dtype(np.uint8), label), BOOL)
    if dtype.kind != "c":
        return node("number", dtype, detail=(source, label))
    own, label = part_dtypes(dtype)[0], label or "number"
    parts = (host_number(f"complex({source}).{p}", own, f"{label}_{p}") for p in ("real", "imag"))
    return from_parts(*parts)


def load(buffer: DeviceBuffer, index: Shape) -> Node:
    dtypes = enumerate(part_dtypes(buffer.dtype))
    return from_parts(*(node("load", own, detail=(Element(buffer, index), n)) for n, own in dtypes))


def math(name: str, *operands: Node) -> Node:
    return node("math", operands[0].dtype, *operands, detail=name)


def select(condition: Node, then: Any, otherwise: Node) -> Node:
    then = otherwise.like(then)
    if condition.op == "constant":
        return then if condition.value else otherwise
    return by_parts(lambda a, b: node("select", b.dtype, condition, a, b), then, otherwise)


def cast(value: Node, dtype: Dtype) -> Node:
    if value.dtype == dtype:
        return value
    if dtype.kind == "c":
        parts = (*value.parts, constant(0, value.parts[0].dtype))
        return from_parts(*map(cast, parts, part_dtypes(dtype)))
    if value.dtype.kind == "c":
        real, imaginary = (cast(part, dtype) for part in value.parts)
        return real | imaginary if dtype == BOOL else real
    if value.op == "constant":
        with np.errstate(all="ignore"):
            return constant(value.value.astype(dtype), dtype)
    if dtype == BOOL:
        return value.compare("!=", 0)
    if value.dtype.kind == "f" and dtype.kind != "f":
        return _truncated(value, dtype)
    is_index = value.op == "cast" and value.operands[0].op == "index"
    return node("cast", dtype, value.operands[0] if is_index and value.dtype == INT64 else value)


def _truncated(value: Node, dtype: Dtype) -> Node:
    """Cast a float to an integer, with this machine's NumPy's answers where C defines none."""
    # NumPy wraps -1.0 to 255, where a GPU's direct conversion would give 0.
    signed = np.dtype(np.int32 if dtype.itemsize < 4 or dtype == np.int32 else np.int64)
    limit = 2.0 ** (8 * signed.itemsize - 1)
    with np.errstate(invalid="ignore"):
        if_nan, if_low, if_high = (
            constant(np.array(special, value.dtype).astype(dtype), dtype)
            for special in (np.nan, -np.inf, np.inf)
        )
    if dtype == np.uint64:
        if_high = select(value < 2 * limit, node("cast", dtype, value), if_high)
    beyond = if_nan if if_low is if_nan else select(value < 0, if_low, if_nan)
    beyond = beyond if if_high is beyond else select(value > 0, if_high, beyond)
    return select(math("fabs", value) < limit, cast(node("cast", signed, value), dtype), beyond)


def walk(roots: Iterable[Node], always: bool = False) -> list[Node]:
    """List the nodes, operands first. With `always`, leave out what is only conditionally run."""
    seen: dict[Node, None] = {}
    pending = [(root, False) for root in reversed([*roots])]
    while pending:
        current, is_ready = pending.pop()
        if is_ready:
            seen[current] = None
        elif current not in seen:
            operands = current.operands
            if always and current.op in ("region", "loop", "let"):
                half = len(operands) // 2
                operands = operands[half:] if current.op == "region" else operands[:half]
            pending += [(current, True), *((operand, False) for operand in reversed(operands))]
    return [*seen]
