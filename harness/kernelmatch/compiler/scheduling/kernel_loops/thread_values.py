"""Gives a loop's immutable values the variables and the memory of one thread.

A value is computed where it is used, and an update overwrites the array that it starts from. If a
later use then finds its elements gone, the code is written again with a copy made beforehand.
"""

from collections.abc import Callable, Iterable, Mapping
from itertools import count, product
from typing import Any, NamedTuple

from kernelmatch.compiler.ir.index import ONE, ZERO, Index, Shape, flat_index, size_of, symbol
from kernelmatch.compiler.ir.statements import Read
from kernelmatch.compiler.ir.values import Dtype, Op, Value
from kernelmatch.compiler.ir.window import Window, broadcast_index
from kernelmatch.compiler.kernels import expressions as expr
from kernelmatch.compiler.kernels import statements as tree
from kernelmatch.compiler.kernels.expressions import DeviceBuffer, Element, Node
from kernelmatch.compiler.kernels.loop_kernel import WORKER
from kernelmatch.compiler.kernels.statements import Body
from kernelmatch.compiler.scheduling.accesses import AccessRules
from kernelmatch.compiler.scheduling.kernel_loops.dependence import conflicts
from kernelmatch.compiler.scheduling.kernel_loops.nest import LoopNest, NoKernelLoopError, is_few
from kernelmatch.compiler.scheduling.kernel_loops.python_numbers import PythonTranslator
from kernelmatch.compiler.scheduling.lowering import Lowering


class LoopContext(NamedTuple):
    """What a loop's code needs from the program around it."""

    rules: AccessRules
    examples: Mapping[str, Any]
    buffer_of: Callable[[Value], DeviceBuffer | None]
    """This gives the buffer of a value from outside, or None if it is to be computed."""
    private_buffer: Callable[[Value], DeviceBuffer]
    """This makes a buffer that has room for the value once for each worker."""


class ArrayPlace(NamedTuple):
    """The memory of an array: a buffer, and the position of this worker's part of it."""

    buffer: DeviceBuffer
    prefix: Shape = ()

    def at(self, index: Shape) -> Element:
        return Element(self.buffer, (*self.prefix, *index))


class StaleReadError(Exception):
    """Elements were needed after they had been overwritten. Copying `culprit` would avoid that."""

    def __init__(self, culprit: Value) -> None:
        self.culprit, self.order = culprit, culprit.order


class ThreadValues:
    """Where a thread holds its values. Those in `copied` get variables or memory of their own."""

    def __init__(self, nest: LoopNest, context: LoopContext, copied: set[Value]) -> None:
        self.nest, self.context, self.copied = nest, context, copied
        self.numbers = PythonTranslator(context.examples, context.rules.faults)
        self.registers: dict[Value, list[Node]] = {}
        self.places: dict[Value, ArrayPlace] = {}
        self.overwritten: dict[Value, Value] = {}
        """For each array that has lost its memory, the one that took it over."""
        self.labels: dict[Node, tuple[str, int]] = {}
        self.private: list[DeviceBuffer] = []
        self._numbering = count()

    def variable(self, wish: str, dtype: Dtype) -> Node:
        """Return a variable, which gets its name when the function is written."""
        parts = [expr.variable(f"@{next(self._numbering)}", own) for own in expr.part_dtypes(dtype)]
        self.labels.update((part, (wish or "value", 0)) for part in parts)
        return expr.from_parts(*parts)

    def elements(self, value: Value) -> list[Node]:
        lowering = _ThreadLowering(self)
        return [lowering.element(value, index) for index in all_indices(value.shape)]

    def define(self, value: Value) -> Body:
        """Return what the thread does at the point where the function made the value."""
        if value.is_stored:
            return []
        if self.nest.is_in_registers(value):
            is_held = value in self.copied or self._is_worth_variables(value)
            return self._into_variables(value) if is_held else []
        if value.op is Op.UPDATE:
            old, new = value.operands
            body = self.take_over(value, old, self.nest.loop_depth_of(value))
            return [*body, *self._stores(value, self.places[value], value.detail, new)]
        is_held = value in self.copied or self._is_worth_memory(value)
        return self.copy(value, value) if is_held else []

    def _is_worth_variables(self, value: Value) -> bool:
        if value.op in (Op.NUMBER, Op.INDEX):
            return False
        (user, *others), depth = self.nest.users[value], self.nest.loop_depth_of(value)
        is_spread = isinstance(user, Value) and not is_few(user.shape)
        is_repeated = is_spread or self.nest.loop_depth_of(user) > depth
        if isinstance(user, Value) and user.op is Op.UPDATE and is_few(user.detail.shape):
            is_repeated = False
        return bool(others) or is_repeated or isinstance(user, Read)

    def _is_worth_memory(self, value: Value) -> bool:
        """Return whether it is a reduction whose elements would each be needed many times."""
        size = size_of(value.shape)
        if value.op is not Op.REDUCE or size.names & self.nest.names:
            return False
        while True:
            user, *others = self.nest.users[value]
            if others or not isinstance(user, Value) or user.op in (Op.UPDATE, Op.REDUCE):
                return bool(others)
            if size_of(user.shape) != size:
                return len(user.shape) > len(value.shape) or user.op is Op.MAP
            value = user

    def _into_variables(self, value: Value) -> Body:
        nodes = self.elements(value)
        source = value.operands[0].name if value.op is Op.MOVE else ""
        wish = value.name or (source and f"{source}_here")
        self.registers[value] = held = [
            node if node.op in ("variable", "constant") else self.variable(wish, node.dtype)
            for node in nodes
        ]
        return declared(held, nodes, value.line)

    def new_place(self, value: Value) -> ArrayPlace:
        if size_of(value.shape).names & self.nest.names:
            raise NoKernelLoopError("a temporary array whose size changes")
        self.private.append(self.context.private_buffer(value))
        return ArrayPlace(self.private[-1], (WORKER,))

    def copy(self, value: Value, source: Value | None) -> Body:
        """Give the value new memory, with the source's elements."""
        place = self.new_place(value)
        body = self._stores(value, place, Window.whole(value.shape), source)
        self.places[value] = place
        return body

    def can_give_up(self, value: Value | None, loop_depth: int) -> bool:
        """Return whether it has memory, and no later iteration at this depth reads it again."""
        return value in self.places and self.nest.loop_depth_of(value) >= loop_depth

    def take_over(self, value: Value, old: Value | None, loop_depth: int) -> Body:
        """Give the value memory with the old one's elements, the same memory if that can be."""
        if old is None or value in self.copied or not self.can_give_up(old, loop_depth):
            return self.copy(value, old)
        self.require_current(old)
        self.places[value] = self.places[old]
        return []

    def require_current(self, value: Value) -> None:
        if value in self.overwritten:
            raise StaleReadError(self.overwritten[value])

    def overwrite(self, place: ArrayPlace, writer: Value) -> None:
        """Note that the memory holds the writer from now on, and nothing else."""
        for value, own in self.places.items():
            if own == place and value is not writer:
                self.overwritten.setdefault(value, writer)

    def hand_over(self, writer: Value, place: ArrayPlace, source: Value | None) -> Body:
        """Have the source end up in the memory, unless it is there already."""
        if source is None or (self.places.get(source) == place and source not in self.overwritten):
            return []
        return self._stores(writer, place, Window.whole(source.shape), source)

    def _stores(self, writer: Value, place: ArrayPlace, window: Window, new: Value | None) -> Body:
        lowering = _ThreadLowering(self)

        def store(index: Shape) -> tree.Store:
            node = lowering.element(new, index) if new else expr.constant(0, writer.dtype)
            return tree.Store(place.at(window.outward(index)), node.parts, writer.line)

        if is_few(window.shape):
            body: Body = [tree.Simultaneous(tuple(map(store, all_indices(window.shape))))]
        else:
            index = [
                ZERO if n == ONE else symbol(f"@{next(self._numbering)}") for n in window.shape
            ]
            body = [store(tuple(index))]
            for position, length in zip(index[::-1], window.shape[::-1], strict=True):
                if position != ZERO:
                    body = [loop := tree.For(str(position), ZERO, length, body)]
                    if new and conflicts(loop):
                        raise StaleReadError(new)
        self.overwrite(place, writer)
        return body


class _ThreadLowering(Lowering):
    """The expressions of one statement."""

    widens_sums = True

    def __init__(self, values: ThreadValues) -> None:
        nest, (rules, _, buffer_of, _) = values.nest, values.context
        super().__init__(rules, lambda value: None if nest.is_inner(value) else buffer_of(value))
        self._values, self.labels = values, values.labels

    def element(self, value: Value, index: Shape) -> Node:
        values, nest = self._values, self._values.nest
        value, index = nest.inlined.get(value, value), broadcast_index(index, value.shape)
        if value in values.registers:
            return _picked(values.registers[value], flat_index(index, value.shape))
        if value in values.places:
            values.require_current(value)
            return expr.load(*values.places[value].at(index))
        if value.op is Op.NUMBER and value.variables & nest.names:
            return values.numbers.translate(value.detail, value.dtype, value.line)
        try:
            return super().element(value, index)
        except StaleReadError as stale:
            if value.order < stale.order:  # It could still be computed before the write.
                stale.culprit = value
            raise


def _picked(elements: list[Node], offset: Index) -> Node:
    if not offset.terms:  # An offset that is out of range is in a region that is never entered.
        return elements[offset.constant % len(elements)]
    result, position = elements[-1], expr.index_value(offset)
    for number, element in [*enumerate(elements[:-1])][::-1]:
        result = expr.select(position.compare("==", number), element, result)
    return result


def all_indices(shape: Shape) -> list[Shape]:
    return [*product(*([*map(Index.of, range(length.constant))] for length in shape))]


def _pairs(variables: Iterable[Node], nodes: Iterable[Node]) -> list[tuple[Node, Node]]:
    parts = (zip(a.parts, b.parts, strict=True) for a, b in zip(variables, nodes, strict=True))
    return [(variable, node) for pairs in parts for variable, node in pairs if variable is not node]


def declared(
    variables: Iterable[Node], nodes: Iterable[Node], line: int = 0, is_placeholder: bool = False
) -> Body:
    pairs = _pairs(variables, nodes)
    own = tuple(tree.Declare(v.detail, v.dtype, node, line, is_placeholder) for v, node in pairs)
    return [tree.Simultaneous(own)] if own else []


def assigned(variables: Iterable[Node], nodes: Iterable[Node]) -> Body:
    own = tuple(tree.SetVariable(*pair) for pair in _pairs(variables, nodes))
    return [tree.Simultaneous(own)] if own else []
