"""Array values, which are immutable and have no effects, so that they can be computed at will."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from kernelmatch.compiler.ir.index import ONE, ZERO, Index, Shape, symbol

Dtype = np.dtype[Any]
BOOL: Dtype = np.dtype(bool)
INT64: Dtype = np.dtype(np.int64)

next_order = count().__next__


class Op(Enum):
    """The kinds of value. Indices in a `detail` are in terms of `placeholders(value.shape)`."""

    INPUT = auto()
    """An array argument."""
    CONSTANT = auto()
    """The NumPy array in `detail`."""
    NUMBER = auto()
    """A number of the host's. `detail` is Python that gives it."""
    INDEX = auto()
    """Each element is the `Index` in `detail`, as an int64."""
    MAP = auto()
    """A function of broadcast operands. `detail` names a ufunc, or is cast, where or complex."""
    MOVE = auto()
    """Each element is the operand's at the index in `detail`."""
    GATHER = auto()
    """A MOVE whose index also has `gathered(n)`: the element of the nth operand after the first."""
    CHECKED = auto()
    """The first operand. Where the second is false, the call fails with the fault in `detail`."""
    UPDATE = auto()
    """The first operand, with the second broadcast into the `Window` in `detail`."""
    REDUCE = auto()
    """`detail` is a ufunc's name, argmin or argmax, and the sorted axes that it removes."""
    ARGUMENT = auto()
    """An array that a loop carries, at the start of an iteration."""
    RESULT = auto()
    """An array that a loop, a branch or a host step gives."""


class KernelFault(NamedTuple):
    """An error that is found on the device. If it is unsupported, NumPy may have an answer."""

    message: str
    is_unsupported: bool = False


@dataclass(eq=False)
class Value:
    """One array. An operand has the dtype of the ufunc's loop, so nothing is cast implicitly."""

    op: Op
    shape: Shape
    dtype: Dtype
    operands: tuple["Value", ...] = ()
    detail: Any = None
    name: str = ""
    """The variable that first held it in the user's code, if any."""
    line: int = 0
    depth: int = 0
    """The number of loops and branches around the code that made it."""
    block: Any = None
    """The list of statements that was being recorded when it was made."""
    order: int = field(default_factory=next_order, init=False)
    """Values are numbered as they are made, which puts each after all that it uses."""

    @property
    def is_stored(self) -> bool:
        """Whether it is in memory by its nature, and no kernel has to compute it."""
        return self.op in (Op.INPUT, Op.ARGUMENT, Op.RESULT)

    @property
    def variables(self) -> set[str]:
        """The host's variables that it uses, apart from those of its operands."""
        found = {name for length in self.shape for name in length.names}
        if self.op is Op.NUMBER:
            return found | names_in(self.detail)
        indices = self.detail if self.op in (Op.MOVE, Op.GATHER) else [self.detail]
        if self.op in (Op.MOVE, Op.GATHER, Op.INDEX, Op.UPDATE):
            found.update(name for index in indices for name in index.names if name[0] != "@")
        return found


def names_in(source: str) -> set[str]:
    """Return the names that a Python expression reads, leaving out attributes and strings."""
    without_strings = re.sub(r"'(?:\\.|[^'\\])*'|\"(?:\\.|[^\"\\])*\"", "", source)
    return set(re.findall(r"(?<![\w.])[A-Za-z_]\w*", without_strings))


def placeholders(shape: Shape) -> Shape:
    """Return the symbols that stand for an element's position along each axis."""
    return tuple(ZERO if n == ONE else symbol(f"@{axis}") for axis, n in enumerate(shape))


def gathered(number: int) -> Index:
    """Return the symbol that stands for the position in one of a gather's index arrays."""
    return symbol(f"@index{number}")


def placed(template: Index, index: Shape) -> Index:
    """Put an element's position in place of the placeholders."""
    return template.substituted({f"@{axis}": position for axis, position in enumerate(index)})


def upstream(
    roots: Iterable[Value], stops_at: Callable[[Value], bool] = lambda value: False
) -> list[Value]:
    """Return the roots and what they use, operands first, but nothing behind a stopping value."""
    found, pending = set(), [*roots]
    while pending:
        value = pending.pop()
        if value not in found:
            found.add(value)
            pending += () if stops_at(value) else value.operands
    return sorted(found, key=lambda value: value.order)
