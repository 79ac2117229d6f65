"""The intermediate form: stages, each of which evaluates expressions over a box of indices."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from kernelmatch.compiler.linear import ONE, ZERO, Lengths, Linear
from kernelmatch.compiler.refusal import Refusal, UnportableDtypeError

Dtype = np.dtype[Any]
BOOL: Dtype = np.dtype(bool)
LAYER = "layer"
"""The index of a fold."""


@dataclass(eq=False)
class Storage:
    """An array in the device's memory."""

    name: str
    shape: Lengths
    dtype: Dtype
    is_scratch: bool = False


@dataclass(frozen=True, eq=False)
class Node:
    """One value. Equal expressions are one object, and the operands of arithmetic share a dtype.

    | op       | operands                 | detail                                             |
    | constant |                          | its bytes                                          |
    | variable |                          | its name                                           |
    | load     |                          | (storage, index)                                   |
    | region   | inside, outside          | Linears, none of them negative inside              |
    | fold     | start, step              | the length of LAYER; `step` uses variable `folded` |
    | math     | one or two               | the name of C's function                           |
    | call     | any                      | a Routine                                          |
    | select   | condition, then, or else |                                                    |
    | cast, negate, ~, and C's binary operators                                                |

    `inside` and `step` may read out of bounds if they are evaluated anywhere else.
    """

    op: str
    dtype: Dtype
    operands: tuple["Node", ...]
    detail: Any

    @property
    def value(self) -> Any:
        """None unless it is a constant."""
        return np.frombuffer(self.detail, self.dtype)[0] if self.op == "constant" else None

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


_NODES: WeakValueDictionary[Any, Node] = WeakValueDictionary()


def portable(dtype: Any) -> Dtype:
    found: Dtype = np.dtype(dtype)
    if found.kind not in "biu" and found.name not in ("float32", "float64"):
        raise Refusal(f"the dtype {found}", UnportableDtypeError)
    return np.dtype(found.name)


def node(op: str, dtype: Dtype, *operands: Node, detail: Any = None) -> Node:
    return _NODES.setdefault((op, dtype, operands, detail), Node(op, dtype, operands, detail))


def constant(value: Any, dtype: Dtype) -> Node:
    return node("constant", dtype, detail=np.array(value, dtype).tobytes())


def variable(name: str, dtype: Dtype) -> Node:
    return node("variable", dtype, detail=name)


def load(storage: Storage, index: Lengths) -> Node:
    return node("load", storage.dtype, detail=(storage, index))


def math(name: str, *operands: Node) -> Node:
    return node("math", operands[0].dtype, *operands, detail=name)


def select(condition: Node, then: Any, otherwise: Node) -> Node:
    if condition.op == "constant":
        return otherwise.like(then) if condition.value else otherwise
    return node("select", otherwise.dtype, condition, otherwise.like(then), otherwise)


def cast(value: Node, dtype: Dtype) -> Node:
    if value.dtype == dtype:
        return value
    if value.op == "constant":
        return constant(value.value.astype(dtype), dtype)
    if dtype == BOOL:
        return value.compare("!=", 0)
    if value.dtype.kind == "f" and dtype.kind != "f":
        return _truncated(value, dtype)
    return node("cast", dtype, value)


def _truncated(value: Node, dtype: Dtype) -> Node:
    """A float as an integer, with this machine's NumPy's answers where C defines none."""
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
    """Operands first. With `always`, only those that are evaluated whenever the roots are."""
    seen: dict[Node, None] = {}
    pending = [(each, False) for each in reversed([*roots])]
    while pending:
        each, is_ready = pending.pop()
        if is_ready:
            seen[each] = None
        elif each not in seen:
            operands = each.operands
            if always and each.op in ("region", "fold"):
                operands = operands[1:] if each.op == "region" else operands[:1]
            pending += [(each, True), *((operand, False) for operand in reversed(operands))]
    return [*seen]


@dataclass(frozen=True, eq=False)
class Routine:
    """A function of numbers, for what NumPy means and a language's own operator does not."""

    name: str
    arguments: tuple[Node, ...]
    result: Node
    names: dict[Node, str]
    replaces: str = ""
    """A C function that means the same, and is called in its place where it is the faster."""


def axes_of(rank: int) -> tuple[str, ...]:
    leading = (f"axis{each}" for each in range(rank - 3))
    return ("i",) if rank == 1 else (*leading, *("plane", "row", "column")[max(0, 3 - rank) :])


def index_of(shape: Lengths) -> Lengths:
    axes = zip(axes_of(len(shape)), shape, strict=True)
    return tuple(ZERO if length == ONE else Linear.of(axis) for axis, length in axes)


@dataclass(eq=False)
class Sweep:
    """A stage. It stores each value at each index, or else reduces its one value to a number."""

    shape: Lengths
    targets: list[Storage]
    values: list[Node]
    reduction: str = ""
    """The ufunc's name."""
    check: str = ""
    """Python that the host then runs, with `{}` for each target's number. It raises where the
    function does."""

    @property
    def loads(self) -> list[Node]:
        return [each for each in walk(self.values) if each.op == "load"]

    def is_own(self, loaded: Node) -> bool:
        """Whether it reads the very element that the stage is at."""
        storage, index = loaded.detail
        return bool(storage.shape == self.shape and index == index_of(self.shape))


@dataclass
class Program:
    inputs: list[Storage]
    outputs: list[Storage]
    is_tuple: bool
    sweeps: list[Sweep]
    names: dict[Node, str] = field(default_factory=dict)
    """What the user called them."""
