"""Chooses the values that are stored. Every other value is computed again wherever it is used.

Values are visited from the last to the first, so all the uses of each are known when it is reached.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from typing import NamedTuple

from kernelmatch.compiler.ir.index import Shape, symbol
from kernelmatch.compiler.ir.values import Op, Value
from kernelmatch.compiler.kernels.kernel import axis_names
from kernelmatch.compiler.scheduling.accesses import GATHERED, AccessRules, Iteration

_MAX_REPEATED_WORK = 64
"""A GPU does about this many operations in the time that storing and loading an element takes."""
_MAX_WORK_IN_LOOP = 8
"""A value from outside a loop is stored once and then only loaded, which pays sooner."""
_MAX_REGIONS = 24
"""Updates that read each other, as those of edges and corners do, double the code at each step."""
_LOAD_WORK, _DIVISION_WORK, _FUNCTION_WORK, _LOOP_WORK = 2, 8, 20, 1000
_CHEAP_FUNCTIONS = """cast where complex real imag add subtract multiply negative positive absolute
    square conjugate sign less less_equal greater greater_equal equal not_equal logical_and
    logical_or logical_xor logical_not bitwise_and bitwise_or bitwise_xor invert left_shift
    right_shift minimum maximum fmin fmax isnan isinf isfinite"""


class Use(NamedTuple):
    """An element that a kernel needs. Uses with equal `kernel` will probably be fused."""

    kernel: Hashable
    rank: int
    loop_depth: int
    position: Shape
    regions: tuple[tuple[Value, Shape], ...] = ()
    """The updates in whose windows it is needed. The code for each window is written apart."""


def _is_table_entry(use: Use) -> bool:
    """Return whether every thread needs the same elements, as it does a filter's weights."""
    axes = set(axis_names(use.rank))
    return bool(axes) and not any(position.names & axes for position in use.position)


class Placement:
    """Finds the values that are worth storing, given those that have to be."""

    def __init__(
        self,
        rules: AccessRules,
        segment_of: Callable[[Value], Hashable],
        loop_depth_of: Callable[[Value], int | None],
    ) -> None:
        """`loop_depth_of` counts the host's loops around a value, or is None inside a kernel's."""
        self._rules, self._segment_of, self._loop_depth_of = rules, segment_of, loop_depth_of
        self._uses: dict[Value, set[Use]] = defaultdict(set)
        self._levels: dict[Value, int] = {}

    def is_loaded(self, value: Value) -> bool:
        return value.is_stored and value not in self._rules.sunk

    def note_uses_in_kernel_loop(self, values: list[Value], loop_depth: int) -> None:
        """Say that a loop in a kernel reads any of their elements, any number of times."""
        for value in values:
            position = tuple(symbol(f"@anywhere{axis}") for axis in range(len(value.shape)))
            self._uses[value].add(Use(None, 0, loop_depth + 1, position))

    def choose(self, values: list[Value], required: set[Value], in_place: set[Value]) -> set[Value]:
        """Return the values to store. `values` lists operands first."""
        rules = self._rules
        for value in values:
            below = (self._levels[source] for source in rules.sources(value))
            self._levels[value] = max(below, default=0) + rules.needs_own_kernel(value)
        stored = set()
        for value in reversed(values):
            uses = self._uses.pop(value, set())
            if self.is_loaded(value) or value.op in (Op.CONSTANT, Op.ARGUMENT):
                continue
            if value in required or (uses and self._is_worth_storing(value, uses, required)):
                stored.add(value)
                iteration = rules.iteration(value, value in in_place)
                uses = self._own_uses(value, iteration)
                if iteration.source is not value:
                    self._uses[iteration.source] |= uses
                    continue
            for use in uses:
                accesses = rules.operands_at(value, use.position)
                for number, (operand, index) in enumerate(accesses):
                    is_region = value.op is Op.UPDATE and number < len(accesses) - 1
                    regions = (*use.regions, (value, use.position)) if is_region else use.regions
                    self._uses[operand].add(use._replace(position=index, regions=regions))
        return stored

    def _own_uses(self, value: Value, iteration: Iteration) -> set[Use]:
        shape, level = iteration.domain.shape, self._levels[iteration.source]
        kernel, depth = (self._segment_of(value), shape, level), self._loop_depth_of(value) or 0
        return {Use(kernel, len(shape), depth, index) for _, index in iteration.indices}

    def _is_worth_storing(self, value: Value, uses: set[Use], required: set[Value]) -> bool:
        depth = self._loop_depth_of(value)
        if depth is None:
            return False
        if self._rules.needs_own_kernel(value):
            return True
        if value.op is Op.MOVE:  # Storing its operand does as much good, with fewer elements.
            return False
        if value.op is Op.UPDATE and sum(bool(use.regions) for use in uses) > _MAX_REGIONS:
            return True
        work, uses = self._work(value, required), {use._replace(regions=()) for use in uses}
        names = (name for use in uses for position in use.position for name in position.names)
        is_gathered = any(name.startswith(GATHERED) for name in names)
        if work > _MAX_WORK_IN_LOOP and (is_gathered or any(u.loop_depth > depth for u in uses)):
            return True
        if work > _MAX_WORK_IN_LOOP and value.shape and all(map(_is_table_entry, uses)):
            return True
        if any(map(self._is_repeated, uses)):
            return work > _MAX_REPEATED_WORK
        # The positions of an unrolled axis are different elements, and so no repeats.
        is_unrolled = [*map(self._rules.is_unrolled, value.shape)]
        groups = Counter(
            tuple(
                p for p, flag in zip(use.position, is_unrolled, strict=True) if flag and not p.terms
            )
            for use in uses
        )
        return (max(groups.values()) - 1) * work > _MAX_REPEATED_WORK

    def _is_repeated(self, use: Use) -> bool:
        """Return whether many threads, or many iterations of a thread's loop, need one element."""
        counters = {loop.range.counter for loop in self._rules.sunk.values() if loop.range}
        axes = set(axis_names(use.rank))
        is_sliding = any(p.names & axes and p.names & counters for p in use.position)
        return is_sliding or not axes <= {
            name for position in use.position for name in position.names
        }

    def _work(self, root: Value, required: set[Value]) -> int:
        """Estimate the operations for one element, up to a little beyond what matters."""
        work, seen, pending = 0, set(), [root]
        while pending and work <= _MAX_REPEATED_WORK:
            value = pending.pop()
            if value in seen:
                continue
            is_loaded = self.is_loaded(value) or value in required
            if value is not root and (is_loaded or self._rules.needs_own_kernel(value)):
                work += _LOAD_WORK if value.shape else 0
                continue
            seen.add(value)
            work += self._own_work(value)
            pending += value.operands
        return work

    def _own_work(self, value: Value) -> int:
        if value.op is Op.REDUCE and self._rules.is_short_reduction(value):
            return (_LOAD_WORK + 1) * len(self._rules.reduced_positions(value, ()))
        if value.op in (Op.REDUCE, Op.RESULT):
            return _LOOP_WORK
        if value.op is not Op.MAP:
            return int(value.op in (Op.UPDATE, Op.GATHER, Op.CHECKED))
        is_multiplied = value.detail == "power" and value.operands[1].op is Op.CONSTANT
        if value.detail in _CHEAP_FUNCTIONS.split():
            return 1
        return (
            _DIVISION_WORK
            if is_multiplied or value.detail in ("divide", "sqrt")
            else _FUNCTION_WORK
        )
