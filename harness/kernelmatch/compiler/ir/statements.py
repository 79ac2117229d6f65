"""Statements: the control flow and the effects, which the host runs in order.

The host's numbers are Python expressions over its variables. Those start as the lengths and the
parameters, and statements define more.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from kernelmatch.compiler.ir.index import Index, Shape
from kernelmatch.compiler.ir.intervals import Interval
from kernelmatch.compiler.ir.values import Value


@dataclass(eq=False, kw_only=True)
class Statement:
    """Something that happens at one point of a program."""

    line: int = 0
    order: int = 0
    """The values of its block with a higher `order` were made after it, and may rely on it."""

    @property
    def blocks(self) -> Sequence["Block"]:
        return ()


Block = list[Statement]


@dataclass(eq=False)
class Assign(Statement):
    """Sets a variable."""

    name: str
    source: str
    may_raise: bool = True
    """If it may, it is run even where nothing uses the variable."""


@dataclass(eq=False)
class Read(Statement):
    """Downloads an array with no axes into a variable, as a NumPy scalar."""

    name: str
    value: Value


@dataclass(eq=False)
class Require(Statement):
    """Declines the call unless a condition holds that the trace assumed."""

    condition: str
    bound: Index | None = None
    """If the condition is that an index is not negative, this is the index."""
    need: str = ""
    """This says it in the user's terms, where the condition would not."""


@dataclass(eq=False)
class Raise(Statement):
    """Fails where the function raises."""

    message: str


@dataclass(eq=False)
class Append(Statement):
    """Adds a copy of an array to a variable that is a list. The copy stays on the device."""

    name: str
    value: Value


@dataclass(eq=False)
class Fetch(Statement):
    """Gives an array of a list. `source` is Python that takes it from there."""

    source: str
    result: Value


class HostResult(NamedTuple):
    """One thing that a host step gives."""

    source: str
    """Python that takes it from `result`, or from an argument that the call wrote to."""
    target: Value | str
    """An array, or the name of a variable."""


@dataclass(eq=False)
class HostStep(Statement):
    """A call that has no kernel, and runs in NumPy."""

    label: str
    arrays: dict[str, Value]
    """These are downloaded, under the names that `call` uses."""
    call: str
    """A Python statement, which may assign to `result`."""
    module: str
    """The module that `call` needs imported, apart from NumPy."""
    results: list[HostResult]
    written: frozenset[str] = frozenset()
    """The arrays that the call writes to."""
    variables: frozenset[str] = frozenset()
    """The host's variables that `call` reads."""
    lengths: frozenset[str] = frozenset()
    """The variables that it sets to the lengths of its results."""
    has_effect: bool = False
    """Whether it must run even if nothing uses its results, as a draw from a generator must."""


@dataclass(eq=False, kw_only=True)
class LibraryCall(HostStep):
    """A host step that a backend may run on the device. Its one result has a known shape."""

    routine: str
    """Its name in `backends/routines/in_numpy.py`."""
    shapes: list[Shape]
    """The shapes in which the routine sees its result and then each of `arrays`."""
    options: dict[str, str]
    """Python for each of the routine's keyword arguments."""
    inlined: Value | None = None
    """A pure value that equals the result, for a kernel to compute in place of the call."""

    @property
    def result(self) -> Value:
        ((_, target),) = self.results
        assert isinstance(target, Value)
        return target


@dataclass(eq=False)
class Phi:
    """An array or a number that comes from one of two places, as control flow decides.

    For a branch those are its two sides. For a loop they are the code before it and the previous
    iteration. An array is a Value and a number is Python source. None means that it is not set.
    """

    target: Any
    first: Any
    second: Any = None
    argument: Value | None = None
    """An array that a loop carries is this inside the loop, and `target` after it."""

    @property
    def is_array(self) -> bool:
        return isinstance(self.target, Value)


@dataclass(eq=False)
class Branch(Statement):
    """Runs one of two blocks."""

    condition: str
    then: Block
    otherwise: Block
    phis: list[Phi]

    @property
    def blocks(self) -> Sequence[Block]:
        return self.then, self.otherwise


class Range(NamedTuple):
    """The variable that a `for` loop counts with, and the arguments of its `range`."""

    counter: str
    start: Index
    stop: Index
    step: Index
    is_rising: bool = True

    @property
    def interval(self) -> Interval:
        if self.is_rising:
            return Interval(self.start, self.stop - 1)
        return Interval(self.stop + 1, self.start)

    def __str__(self) -> str:
        limits = [self.start, self.stop, self.step]
        if self.step == Index.of(1):
            limits = limits[:2] if self.start != Index.of(0) else limits[1:2]
        return f"range({', '.join(map(str, limits))})"


@dataclass(eq=False)
class Loop(Statement):
    """A `for` over a range, or else a `while` whose condition follows the `header` block."""

    range: Range | None
    header: Block = field(default_factory=list)
    condition: str = "True"
    body: Block = field(default_factory=list)
    phis: list[Phi] = field(default_factory=list)
    stop: str = "False"
    """The loop ends if this holds once an iteration has handed on its values."""
    is_users: bool = True
    """Otherwise the compiler wrote it, for a scan or the like."""
    obstacle: str = ""
    """If it works on little at a time, and yet stays with the host, this is what it has in it."""

    @property
    def blocks(self) -> Sequence[Block]:
        return self.header, self.body


@dataclass(eq=False)
class KernelLoop(Statement):
    """A loop that one launch runs, with all that is in it. Scheduling puts it in a loop's place."""

    loop: Loop
    phis: list[Phi]
    """These have what the loop starts from, and the arrays that it gives."""
    numbers: dict[str, Value]
    """The array that receives the last value of each number that the loop carries."""
    inputs: list[Value]
    variables: frozenset[str]
    """The host's variables that it reads."""
    unused: frozenset[Value] = frozenset()
    """The arrays that it gives, and that nothing uses."""
    workers: str = ""
    """The host's variable for the number of threads that share the iterations."""
    obstacle: str = ""
    """If a loop of the user's runs in one thread, this says why."""


@dataclass
class Program:
    """A traced function."""

    inputs: list[Value]
    body: Block
    outputs: dict[str, Value]
    is_tuple: bool
    updates: dict[Value, Value]
    """The final value of each input that the function writes to."""
    handed_back: dict[str, str]
    """An output here is an updated input whenever its condition holds, and then no output."""
    returned: list[str] = field(default_factory=list)
    """Python for each item that the function returns, from the outputs and the updated inputs."""


def all_statements(block: Block) -> Iterator[Statement]:
    for statement in block:
        yield statement
        for inner in statement.blocks:
            yield from all_statements(inner)
