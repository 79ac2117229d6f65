"""What a trace assumes and collects as it goes."""

from collections.abc import Iterable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple

from kernelmatch.compiler.graph import Dtype, Node, Sweep
from kernelmatch.compiler.linear import Linear
from kernelmatch.compiler.naming import Namespace
from kernelmatch.compiler.refusal import Refusal

MOST_UNROLLED = 32


class Retrace(BaseException):
    """Something was learnt about the arguments, so the trace starts again with that knowledge."""


@dataclass
class Knowledge:
    """It lasts from one attempt to the next."""

    axes: dict[str, Linear]
    """Each axis of each input, in terms of those that are still free."""
    examples: dict[str, int]
    fixed: set[str]
    """Parameters."""


class Cut(NamedTuple):
    """A slice as the user wrote it, and as the trace took it."""

    length: Linear
    written: tuple[Linear | None, Linear | None, int]
    kept: Linear

    def is_empty_at(self, values: dict[str, int]) -> bool:
        """For NumPy and for the kernel alike, so that its bounds do not matter."""
        *bounds, step = self.written
        if any(name not in values for each in (self.length, self.kept) for name in each.names):
            return False
        if any(name not in values for each in bounds if each for name in each.names):
            return False
        start, stop = (each.at(values) if each else None for each in bounds)
        return self.kept.at(values) <= 0 and not range(self.length.at(values))[start:stop:step]


@dataclass
class Recording:
    known: Knowledge
    namespace: Namespace
    bounds: list[tuple[Linear, Cut | None]] = field(default_factory=list)
    """None may be negative, unless its slice is empty."""
    conditions: dict[str, None] = field(default_factory=dict)
    """Python expressions that must be true."""
    derived: dict[str, str] = field(default_factory=dict)
    """The names of lengths that are not linear, by their Python expressions."""
    numbers: dict[tuple[str, Dtype], str] = field(default_factory=dict)
    """The names of the kernels' scalar arguments, by their Python expressions."""
    fallible: dict[str, None] = field(default_factory=dict)
    """Python expressions of parameters and lengths that may raise, whether or not they are used."""
    sweeps: list[Sweep] = field(default_factory=list)
    names: dict[Node, str] = field(default_factory=dict)
    steps: int = 0

    def example(self, length: Linear) -> int:
        return length.at(self.known.examples)

    def require(self, not_negative: Linear, unless_empty: Cut | None = None) -> None:
        self.bounds.append((not_negative, unless_empty))

    def derive(self, source: str, example: int) -> Linear:
        if source not in self.derived:
            self.derived[source] = self.namespace.fresh("extent")
            self.known.examples[self.derived[source]] = example
        return Linear.of(self.derived[source])

    def equate(self, one: Linear, other: Linear) -> None:
        gap, axes = one - other, self.known.axes
        if self.example(gap):
            raise ValueError(f"lengths {self.example(one)} and {self.example(other)} do not match")
        solvable = [name for name in axes if abs(gap.factor(name)) == 1]
        if solvable and all(name in axes for name in gap.names):
            name = solvable[-1]
            value = Linear.of(name) - gap * gap.factor(name)
            self.known.axes = {axis: each.replacing(name, value) for axis, each in axes.items()}
            raise Retrace
        if gap.terms:
            self.conditions[f"{one} == {other}"] = None

    def fix_length(self, length: Linear) -> int:
        if length.terms and self.example(length) > MOST_UNROLLED:
            raise Refusal(f"a loop or a Python number that follows a length over {MOST_UNROLLED}")
        self.equate(length, Linear.of(self.example(length)))
        return self.example(length)

    def fix_parameters(self, names: Iterable[str]) -> None:
        if new := set(names) - self.known.fixed:
            self.known.fixed |= new
            raise Retrace


RECORDING: ContextVar[Recording] = ContextVar("recording")
