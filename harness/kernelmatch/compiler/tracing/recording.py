"""What a trace assumes and collects as it goes."""

from collections import ChainMap
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from kernelmatch.compiler.ir.index import Index, Shape, symbol
from kernelmatch.compiler.ir.intervals import Interval, is_never_negative, lower_bounds
from kernelmatch.compiler.ir.statements import Assign, Block, Require, Statement
from kernelmatch.compiler.ir.values import Value, names_in, next_order
from kernelmatch.compiler.naming import Namespace
from kernelmatch.compiler.refusal import TOO_LONG, Refusal, users_frame

MAX_UNROLLED = 32
MAX_CHANNELS = 4
"""An axis this short holds channels or coordinates, so a port may insist on its length."""
_MAX_VALUES, _MAX_VARIABLES = 20_000, 1000


class Retrace(BaseException):
    """Something was learnt about the arguments, so the trace starts again with that knowledge."""


@dataclass
class Knowledge:
    """What lasts from one attempt at a trace to the next."""

    axes: dict[str, Index]
    """Each axis of each input, in terms of those that are still free."""
    parameters: dict[str, str]
    """The function's name for each parameter, by the port's."""
    examples: dict[str, Any]
    fixed: set[str]
    """The parameters that the port takes at one value only."""
    peeled_loops: set[Hashable] = field(default_factory=set)
    unrolled_loops: set[Hashable] = field(default_factory=set)
    growing_lists: dict[Hashable, dict[Any, Any]] = field(default_factory=dict)
    """For each list that grows in a loop or a branch, its items' fields and any dtype that each is
    widened to. It has no fields if the port cannot keep it."""
    fixed_lists: dict[Hashable, Any] = field(default_factory=dict)
    """The lists whose items are assigned to, and any dtype that each is widened to."""
    ragged_lists: set[Hashable] = field(default_factory=set)
    """The growing lists whose items differ in their first length."""
    lists_read_in_loops: set[Hashable] = field(default_factory=set)
    """The growing lists that a loop both reads and appends to, which no array can replace."""
    tests_with_effects: set[Hashable] = field(default_factory=set)
    """The `while` loops whose conditions change an array or a variable."""
    equal_shapes: set[tuple[Shape, Shape]] = field(default_factory=set)
    """A variable that is used has had both shapes of each pair, so a call must make them equal."""
    packed_selections: set[int] = field(default_factory=set)
    """The lines that make an `x[mask]` which a later loop or branch needs packed."""
    varying_variables: set[Hashable] = field(default_factory=set)
    """The variables that control flow gives other lengths, or may leave as None, by their names."""
    doubtful_variables: set[Hashable] = field(default_factory=set)
    """Those that are to join them if nothing else gives a trace."""
    followed_branches: set[int] = field(default_factory=set)
    """The lines of the branches of which a port has only the side that the examples take."""
    unrolls_short_loops: bool = True

    @property
    def free_axes(self) -> list[str]:
        return [name for name, length in self.axes.items() if length == symbol(name)]


class SliceBounds(NamedTuple):
    """A slice as the user wrote it, and the length that the trace took it to have."""

    axis_length: Index
    written: tuple[Index | None, Index | None, int]
    length: Index

    def is_empty_at(self, values: dict[str, int]) -> bool:
        """Return whether it is empty for NumPy and the kernel alike, whatever its bounds."""
        *bounds, step = self.written
        indices = (self.axis_length, self.length, *filter(None, bounds))
        if not all(index.names <= values.keys() for index in indices):
            return False
        start, stop = (bound.at(values) if bound else None for bound in bounds)
        selected = range(self.axis_length.at(values))[start:stop:step]
        return self.length.at(values) <= 0 and not selected


@dataclass
class Guards:
    """What a call's lengths and parameters must satisfy, which is checked before any kernel."""

    bounds: list[tuple[Index, SliceBounds | None]] = field(default_factory=list)
    """None of these may be negative, unless its slice is empty."""
    conditions: dict[str, None] = field(default_factory=dict)
    derived: dict[str, str] = field(default_factory=dict)
    """The names of lengths that are not polynomials, by their Python expressions."""
    fallible: dict[str, None] = field(default_factory=dict)
    """Python expressions that may raise, whether or not they are used."""

    def copy(self) -> "Guards":
        return Guards([*self.bounds], {**self.conditions}, {**self.derived}, {**self.fallible})


@dataclass
class TraceScope:
    """A block that is being recorded."""

    known_items: ChainMap[Hashable, Any] = field(default_factory=ChainMap)
    """The values and checks that this block or one around it has, so that none is made twice."""
    block: Block = field(default_factory=list)

    @property
    def depth(self) -> int:
        return len(self.known_items.maps) - 1

    def inner(self) -> "TraceScope":
        return TraceScope(self.known_items.new_child())


class Recording:
    """The state of one attempt at a trace."""

    def __init__(self, known: Knowledge, namespace: Namespace) -> None:
        self.known, self.namespace = known, namespace
        self.guards, self.scope = Guards(), TraceScope()
        self.examples = dict(known.examples)
        """Each variable's value. One that is only known at run time has a value of its type."""
        self.runtime_names: set[str] = set()
        self.computed_names: set[str] = set()
        """The variables among those that are no lengths of a host step's result."""
        self.example_arrays: dict[Value, Any] = {}
        """For each stored value, an array or another value that is typical of it."""
        self.all_contents: WeakKeyDictionary[Any, None] = WeakKeyDictionary()
        """The memory of each array that is still held, since every snapshot goes through all."""
        self.outside_containers: dict[int, Any] = {}
        """The globals, classes and other objects from outside the function, by their ids."""
        self.outside_items: dict[int, Any] = {}
        """What each of those held when the function first came to it."""
        self.values: list[Value] = []
        self.counters: dict[str, Interval] = {}
        """The counters of the loops around the code that is being traced, outermost first."""
        self.short_loops: dict[str, Hashable] = {}
        """The loops that could be unrolled, by their counters."""
        self.is_first_pass, self.sketches = False, 0
        """Whether the innermost loop's body is being traced for the first time, and how many loops
        have only been sketched. A pass that has a sketch in it is never kept."""
        self.failed_loops: list[tuple[Hashable, bool]] = []
        """The loops that an error left, innermost first, and whether each could be unrolled."""
        self.failed_branch = 0
        """The line of the branch whose sides left a variable that could not be used."""
        self.integer_parameters: set[str] = set()
        self.loop_limits: set[str] = set()
        self.insists_on_types = False
        """Whether a call is declined if a branch leaves a number narrower than the other would."""
        self.is_formatting = False
        """Whether the user's code is only making a message, so that numbers do not matter."""

    @contextmanager
    def inside(self, scope: TraceScope) -> Iterator[TraceScope]:
        outer, self.scope = self.scope, scope
        try:
            yield scope
        finally:
            self.scope = outer

    def checkpoint(self) -> tuple[Any, ...]:
        """Return what `roll_back` needs to forget all that is recorded from now on."""
        own_items, taken = dict(self.scope.known_items.maps[0]), [*self.namespace.taken]
        return self.guards.copy(), len(self.scope.block), own_items, taken, {*self.runtime_names}

    def roll_back(self, checkpoint: tuple[Any, ...]) -> None:
        self.guards, length, self.scope.known_items.maps[0], taken, self.runtime_names = checkpoint
        self.namespace.taken = dict.fromkeys(taken)
        self.computed_names &= self.runtime_names
        del self.scope.block[length:]

    def emit(self, statement: Statement) -> None:
        statement.line, statement.order = statement.line or current_line(), next_order()
        self.scope.block.append(statement)

    def add(self, value: Value) -> Value:
        """Note where a new value was made."""
        if len(self.values) > _MAX_VALUES:
            raise Refusal(TOO_LONG)
        value.line, value.depth, value.block = current_line(), self.scope.depth, self.scope.block
        self.values.append(value)
        return value

    def new_variable(self, wish: str, example: Any) -> str:
        """Name a variable whose value is only known at run time."""
        if len(self.runtime_names) > _MAX_VARIABLES:
            raise Refusal(TOO_LONG)
        name = self.namespace.fresh(wish)
        self.runtime_names.add(name)
        self.examples[name] = example
        return name

    def assign(self, wish: str, source: str, example: Any, may_raise: bool = True) -> str:
        """Have each call evaluate the source here, and return the variable that holds it."""
        key = "assign", source
        if key not in self.scope.known_items:
            self.scope.known_items[key] = self.new_variable(wish, example)
            self.emit(Assign(self.scope.known_items[key], source, may_raise))
        name: str = self.scope.known_items[key]
        self.computed_names.add(name)
        return name

    def is_runtime(self, names: Iterable[str]) -> bool:
        return not self.runtime_names.isdisjoint(names)

    def parameters_in(self, names: Iterable[str]) -> set[str]:
        """Return the parameters among these variables, and those that they were derived from."""
        found = set(names)
        for source, name in reversed(self.guards.derived.items()):
            found |= names_in(source) if name in found else set()
        return found & self.known.parameters.keys()

    def example(self, index: Index) -> int:
        return int(index.at(self.examples))

    def least_example(self, index: Index) -> int | None:
        """Return a value that it stays above throughout the examples' loops, if one is known."""
        static = self.examples.keys() - self.runtime_names
        positive = {name for name in static if isinstance(n := self.examples[name], int) and n >= 0}
        bounds = lower_bounds(index, self.counters, positive)
        return max((self.example(b) for b in bounds if b.names <= static), default=None)

    def proves(self, bound: Index) -> bool:
        """Return whether the ranges of the loops around here keep it from being negative."""
        bounds = lower_bounds(bound, self.counters, self.known.axes)
        return any(is_never_negative(least, self.known.axes) for least in bounds)

    def derive(self, source: str, example: int) -> Index:
        """Return a symbol for the integer that this Python gives."""
        if self.is_runtime(names_in(source)):
            return symbol(self.assign("extent", f"int({source})", example))
        if source not in self.guards.derived:
            self.guards.derived[source] = self.namespace.fresh("extent")
            self.examples[self.guards.derived[source]] = example
        return symbol(self.guards.derived[source])

    def require(
        self, bound: Index, unless_empty: SliceBounds | None = None, need: str = ""
    ) -> None:
        """Have each call check that the bound is not negative."""
        if self.is_runtime(bound.names):
            if not self.proves(bound):
                self.require_that(bound.as_condition(), bound, need)
        elif bound.terms:
            self.guards.bounds.append((bound, unless_empty))

    def require_that(self, condition: str, bound: Index | None = None, need: str = "") -> None:
        if not self.is_runtime(names_in(condition)):
            self.guards.conditions[condition] = None
        elif ("require", condition) not in self.scope.known_items:
            self.scope.known_items["require", condition] = True
            self.emit(Require(condition, bound, need))

    def equate(self, one: Index, other: Index) -> None:
        """Assume that two lengths are equal, or raise ValueError as NumPy would."""
        if one == other:
            return
        gap, axes = one - other, self.known.axes
        if self.example(gap) and not self.is_runtime(gap.names):
            raise ValueError(f"lengths {self.example(one)} and {self.example(other)} do not match")
        solvable = [name for name in axes if gap.slope(name) in (1, -1)]
        if solvable and gap.names <= axes.keys():
            name = solvable[-1]
            solution = {name: symbol(name) - gap * (gap.slope(name) or 1)}
            self.known.axes = {axis: old.substituted(solution) for axis, old in axes.items()}
            raise Retrace
        if gap.terms:
            self.require_that(f"{one} == {other}")

    def fix_length(self, length: Index) -> int:
        """Return a length's example, which the port then insists on."""
        if self.is_runtime(length.names):
            raise Refusal("using a length that changes as the function runs as a Python number")
        self.fix_parameters(length.names)
        if length.terms and self.example(length) > MAX_UNROLLED:
            raise Refusal(f"a loop or a Python number that follows a length over {MAX_UNROLLED}")
        self.equate(length, Index.of(self.example(length)))
        return self.example(length)

    def fix_if_short(self, length: Index) -> None:
        """Fix the length of an axis of channels, so that kernels can unroll it."""
        if length.names <= self.known.axes.keys() and self.example(length) <= MAX_CHANNELS:
            self.fix_length(length)

    def fix_parameters(self, names: Iterable[str]) -> None:
        if new := self.parameters_in(names) - self.known.fixed:
            self.known.fixed |= new
            raise Retrace

    def unroll_short_loops(self, names: Iterable[str], axis_length: Index | None = None) -> None:
        """Start again with these counters' loops unrolled, if they cover little of the axis."""
        short = (name for name in names if name in self.short_loops)
        spans = {
            name: self.example(self.counters[name].high - self.counters[name].low) for name in short
        }
        reach = self.example(axis_length) // 4 if axis_length else MAX_UNROLLED
        if loops := {self.short_loops[name] for name, span in spans.items() if span <= reach}:
            self.known.unrolled_loops |= loops
            raise Retrace


def current_line() -> int:
    frame = users_frame()
    return frame.f_lineno if frame else 0


RECORDING: ContextVar[Recording] = ContextVar("recording")
