"""Turns one element of a value into an expression, inlining all that is not in a buffer."""

from collections.abc import Callable
from functools import reduce

from kernelmatch.compiler.ir.index import ZERO, Shape, flat_index, symbol
from kernelmatch.compiler.ir.statements import Loop
from kernelmatch.compiler.ir.values import BOOL, Op, Value, placed
from kernelmatch.compiler.ir.window import broadcast_index
from kernelmatch.compiler.kernels import expressions as expr
from kernelmatch.compiler.kernels.expressions import DeviceBuffer, Node, SerialLoop
from kernelmatch.compiler.kernels.reducers import Reducer
from kernelmatch.compiler.kernels.ufuncs import apply_meaning
from kernelmatch.compiler.scheduling.accesses import AccessRules, position_name, reduced_lengths


class Lowering:
    """The expressions of one kernel."""

    widens_sums = False
    """NumPy sums leading axes in order, as a kernel's own loops do, but others in pairs."""

    def __init__(
        self, rules: AccessRules, buffer_of: Callable[[Value], DeviceBuffer | None]
    ) -> None:
        """`buffer_of` gives the buffer to load a value from, or None if it is to be computed."""
        self._rules, self._buffer_of = rules, buffer_of
        self._nodes: dict[tuple[Value, Shape], Node] = {}
        self.labels: dict[Node, tuple[str, int]] = {}
        """The name and the line of each node that the user's code gave a name."""
        self.lines: set[int] = set()

    def element(self, value: Value, index: Shape) -> Node:
        index = broadcast_index(index, value.shape)
        if (value, index) in self._nodes:
            return self._nodes[value, index]
        if value.op is Op.CONSTANT and not any(position.terms for position in index):
            # A position beyond the table can only be in a region that is never entered.
            place = tuple(p.constant % n.constant for p, n in zip(index, value.shape, strict=True))
            result = expr.constant(value.detail[place], value.dtype)
        elif buffer := self._buffer_of(value):
            result = expr.load(buffer, index)
        else:
            result = self.computed(value, index)
        self._nodes[value, index] = result
        return result

    def computed(self, value: Value, index: Shape) -> Node:
        """Return the element's expression, even if the value has a buffer."""
        if value.op is Op.NUMBER:
            return self._number(value)
        if value.op is Op.INDEX:
            return expr.index_value(placed(value.detail, index))
        if value.op is Op.ARGUMENT:
            return _accumulator(value)
        operands = []
        for operand, own_index in self._rules.operands_at(value, index):
            operands.append(self.element(operand, own_index))  # A comprehension would add a frame.
        result = self._combined(value, index, operands)
        self.lines.add(value.line)
        self._label(result, value)
        return result

    def _label(self, node: Node, value: Value) -> None:
        endings = ("_real", "_imag") if value.dtype.kind == "c" else ("",)
        for part, ending in zip(node.parts, endings, strict=True):
            if value.name:
                self.labels.setdefault(part, (value.name + ending, value.line))

    def _combined(self, value: Value, index: Shape, operands: list[Node]) -> Node:
        if value.op is Op.REDUCE:
            return self._reduction(value, index, operands)
        if value.op is Op.RESULT:
            return self._loop_result(value, self._rules.sunk[value], index)
        if value.op is Op.CHECKED:
            return self._rules.faults.checked(operands[0], operands[1], value.detail)
        if value.op is Op.GATHER:
            names = (position_name(*access) for access in self._rules.operands_at(value, index)[1:])
            return reduce(_with_position, zip(names, operands[1:], strict=True), operands[0])
        if value.op is Op.UPDATE and len(operands) == 2:
            bounds = tuple(value.detail.inward(index, value.shape)[1])
            return expr.by_parts(
                lambda a, b: expr.node("region", a.dtype, a, b, detail=bounds), *operands
            )
        if value.op is not Op.MAP:
            return operands[0]
        if value.detail == "cast":
            return expr.cast(operands[0], value.dtype)
        return (
            expr.select(*operands)
            if value.detail == "where"
            else apply_meaning(value.detail, *operands)
        )

    def _number(self, value: Value) -> Node:
        source = value.detail
        if any(loop.range and loop.range.counter == source for loop in self._rules.sunk.values()):
            return expr.cast(expr.index_value(symbol(source)), value.dtype)
        return expr.host_number(source, value.dtype, value.name)

    def _reduction(self, value: Value, index: Shape, terms: list[Node]) -> Node:
        reducer, lengths = Reducer(value.detail[0], terms[0].dtype), reduced_lengths(value)
        positions = self._rules.reduced_positions(value, index)
        states = [
            reducer.state(term, expr.index_value(flat_index(position, lengths)))
            for term, position in zip(terms, positions, strict=True)
        ]
        if self._rules.is_short_reduction(value):
            return reducer.result(reduce(reducer.combined, states))

        reducer = reducer.widened() if self.widens_sums else reducer
        states[0] = tuple(
            expr.cast(a, b.dtype) for a, b in zip(states[0], reducer.initial, strict=True)
        )

        def looped(counters: Shape, initial: tuple[Node, ...]) -> tuple[Node, ...]:
            if not counters:
                return reducer.combined(initial, states[0])
            (counter,), length = counters[0].names, lengths[-len(counters)]
            own = tuple(
                expr.variable(f"{counter} {n}", part.dtype) for n, part in enumerate(initial)
            )
            return _serial_loop(
                SerialLoop(counter, ZERO, length, own), initial, looped(counters[1:], own)
            )

        return expr.cast(reducer.result(looped(positions[0], reducer.initial)), value.dtype)

    def _loop_result(self, value: Value, loop: Loop, index: Shape) -> Node:
        assert loop.range
        carried: list[Node] = []
        initial: list[Node] = []
        updates: list[Node] = []
        for phi in loop.phis:
            assert phi.argument
            accumulator = _accumulator(phi.argument)
            start = self.element(phi.first, index) if phi.first else accumulator.like(0)
            carried += accumulator.parts
            initial += start.parts
            updates += (self.element(phi.second, index) if phi.second else accumulator).parts
            self._label(accumulator, phi.argument)
        header = SerialLoop(*loop.range[:3], tuple(carried))
        results = dict(
            zip(carried, _serial_loop(header, tuple(initial), tuple(updates)), strict=True)
        )
        (own,) = (phi.argument for phi in loop.phis if phi.target is value and phi.argument)
        return expr.from_parts(*(results[part] for part in _accumulator(own).parts))


def _with_position(element: Node, binding: tuple[str, Node]) -> Node:
    name, position = binding
    return expr.by_parts(
        lambda part: expr.node("let", part.dtype, position, part, detail=name), element
    )


def _accumulator(argument: Value) -> Node:
    dtypes = enumerate(expr.part_dtypes(argument.dtype))
    return expr.from_parts(*(expr.variable(f"@{argument.order} {n}", own) for n, own in dtypes))


def _serial_loop(
    header: SerialLoop, initial: tuple[Node, ...], updates: tuple[Node, ...]
) -> tuple[Node, ...]:
    loop = expr.node("loop", BOOL, *initial, *updates, detail=header)
    return tuple(expr.node("result", part.dtype, loop, detail=n) for n, part in enumerate(initial))
