"""Which elements of its operands an element of a value needs, and what a kernel iterates over."""

import copy
from collections.abc import Iterable, Iterator
from itertools import count, product
from typing import NamedTuple

from kernelmatch.compiler.ir.index import ONE, ZERO, Index, Shape, size_of, symbol
from kernelmatch.compiler.ir.statements import Loop
from kernelmatch.compiler.ir.values import Op, Value, gathered, placed
from kernelmatch.compiler.ir.window import broadcast_index
from kernelmatch.compiler.kernels.faults import FaultTable
from kernelmatch.compiler.kernels.kernel import MAX_REDUCTIONS, MAX_RESULTS, axis_symbols
from kernelmatch.compiler.tracing.recording import MAX_CHANNELS, MAX_UNROLLED

Access = tuple[Value, Shape]
GATHERED = "@at"


class Domain(NamedTuple):
    """The box that a kernel's threads cover. It reduces along all but the first `kept` axes."""

    shape: Shape
    kept: int


class Iteration(NamedTuple):
    """How a kernel computes a stored value."""

    domain: Domain
    source: Value
    """What is evaluated: the value itself, the operand that it reduces, or the part that is new."""
    indices: list[tuple[Shape, Shape]]
    """For each result of one thread, its index in the value and its index in the source."""


class AccessRules:
    """The choices that decide how every value of a program is evaluated."""

    def __init__(self, values: Iterable[Value]) -> None:
        self.unrolled_lengths = {*range(2, MAX_CHANNELS + 1), *_lengths_taken_apart(values)}
        self.sunk: dict[Value, Loop] = {}
        """The arguments and results of the loops that run inside kernels."""
        self.faults = FaultTable()

    def with_other_faults(self) -> "AccessRules":
        """Return rules for a trial, whose faults will not be the port's."""
        rules = copy.copy(self)
        rules.faults = FaultTable()
        return rules

    def is_unrolled(self, length: Index) -> bool:
        return not length.terms and length.constant in self.unrolled_lengths

    def is_short_reduction(self, value: Value) -> bool:
        terms = size_of(reduced_lengths(value))
        return not terms.terms and 0 < terms.constant <= MAX_UNROLLED

    def needs_own_kernel(self, value: Value) -> bool:
        """Return whether threads must share a reduction. One thread can do the others alone."""
        if value.op is not Op.REDUCE or self.is_short_reduction(value):
            return False
        axes = value.detail[1]
        has_many_results = any(n != ONE and not self.is_unrolled(n) for n in value.shape)
        return not (has_many_results and axes == tuple(range(len(axes))))

    def iteration(self, value: Value, in_place: bool = False) -> Iteration:
        parts = 2 if value.dtype.kind == "c" else 1
        if in_place:
            shape, indices = self._split(value.detail.shape, MAX_RESULTS // parts, 0)
            pairs = [(value.detail.outward(index), index) for index in indices]
            return Iteration(Domain(shape, len(shape)), value.operands[1], pairs)
        if not self.needs_own_kernel(value):
            shape, indices = self._split(value.shape, MAX_RESULTS // parts, 0)
            return Iteration(Domain(shape, len(shape)), value, [(i, i) for i in indices])
        parts = 2 if value.detail[0].startswith("arg") else parts
        reduced = reduced_lengths(value)
        long = tuple(length for length in reduced if length != ONE)
        shape, indices = self._split(value.shape, MAX_REDUCTIONS // parts, len(long))
        symbols = iter(axis_symbols(shape + long)[len(shape) :])
        inner = tuple(ZERO if length == ONE else next(symbols) for length in reduced)
        pairs = [(index, operand_index(value, index, inner)) for index in indices]
        return Iteration(Domain(shape + long, len(shape)), value.operands[0], pairs)

    def _split(self, shape: Shape, most: int, later_axes: int) -> tuple[Shape, list[Shape]]:
        """Return the lengths that threads cover, and the indices that one thread takes."""
        unrolled, results = set(), 1
        for axis in sorted(range(len(shape)), key=lambda axis: shape[axis].constant):
            length = shape[axis]
            if length == ONE or (self.is_unrolled(length) and results * length.constant <= most):
                unrolled.add(axis)
                results *= length.constant
        long = tuple(length for axis, length in enumerate(shape) if axis not in unrolled)
        symbols = iter(axis_symbols(long + (ONE,) * later_axes))
        choices = [
            [*map(Index.of, range(length.constant))] if axis in unrolled else [next(symbols)]
            for axis, length in enumerate(shape)
        ]
        return long, [*product(*choices)]

    def sources(self, value: Value) -> list[Value]:
        """Return a value's operands, or all that its loop takes in if that runs inside a kernel."""
        if value.op is Op.RESULT and value in self.sunk:
            phis = self.sunk[value].phis
            return [source for phi in phis for source in (phi.first, phi.second) if source]
        return [*value.operands]

    def needed_for(self, root: Value) -> set[Value]:
        """Return the value and all that kernels compute it from."""
        found, pending = set(), [root]
        while pending:
            if (value := pending.pop()) not in found:
                found.add(value)
                pending += self.sources(value)
        return found

    def operands_at(self, value: Value, index: Shape) -> list[Access]:
        """Return the elements that this element is computed from, if it is not loaded."""
        if value.op is Op.MOVE:
            return [(value.operands[0], tuple(placed(own, index) for own in value.detail))]
        if value.op is Op.GATHER:
            positions = [(own, broadcast_index(index, own.shape)) for own in value.operands[1:]]
            symbols = {str(gathered(n)): symbol(position_name(*p)) for n, p in enumerate(positions)}
            place = tuple(placed(own, index).substituted(symbols) for own in value.detail)
            return [(value.operands[0], place), *positions]
        if value.op is Op.UPDATE:
            old, new = value.operands
            inner, bounds = value.detail.inward(index, value.shape)
            if any(bound.negated.holds() for bound in bounds):
                return [(old, index)]
            return [(new, inner), (old, index)] if bounds else [(new, inner)]
        if value.op is Op.REDUCE:
            inner_indices = self.reduced_positions(value, index)
            return [(value.operands[0], operand_index(value, index, i)) for i in inner_indices]
        if value.op is Op.RESULT:
            return [(source, index) for source in self.sources(value)]
        return [(operand, broadcast_index(index, operand.shape)) for operand in value.operands]

    def reduced_positions(self, value: Value, index: Shape) -> list[Shape]:
        """Return each position along the reduced axes, or the counters of loops over them."""
        lengths = reduced_lengths(value)
        if self.is_short_reduction(value):
            return [*product(*([*map(Index.of, range(n.constant))] for n in lengths))]
        taken = {name for position in index for name in position.names}
        names = (name for number in count() if (name := f"@layer{number}") not in taken)
        return [tuple(symbol(next(names), length) for length in lengths)]


def position_name(positions: Value, index: Shape) -> str:
    """Return the symbol for an element of an index array."""
    return f"{GATHERED}{positions.order}[{', '.join(map(str, index))}]"


def reduced_lengths(value: Value) -> Shape:
    return tuple(value.operands[0].shape[axis] for axis in value.detail[1])


def operand_index(value: Value, index: Shape, reduced: Shape) -> Shape:
    """Interleave a reduction's own index with positions along the axes that it removes."""
    outer, inner, axes = iter(index), iter(reduced), value.detail[1]
    return tuple(next(inner if axis in axes else outer) for axis in range(len(index) + len(axes)))


def _lengths_taken_apart(values: Iterable[Value]) -> Iterator[int]:
    """Yield the constant lengths of axes that the program treats position by position."""
    for value in values:
        pairs: Iterable[tuple[Index, Index]] = ()
        if value.op is Op.UPDATE:
            pairs = zip(value.shape, value.detail.origin, strict=True)
            pairs = [(length, start) for length, start in pairs if start != ZERO]
        elif value.op is Op.REDUCE:
            pairs = [(length, ZERO) for length in reduced_lengths(value)]
        for length, position in pairs:
            if not (length.terms or position.terms) and 1 < length.constant <= MAX_RESULTS:
                yield length.constant
