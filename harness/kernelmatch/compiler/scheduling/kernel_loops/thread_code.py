"""Turns a loop's statements, which the host would run, into statements for one thread."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from kernelmatch.compiler.ir import statements as ir
from kernelmatch.compiler.ir.values import BOOL, KernelFault, Op, Value
from kernelmatch.compiler.kernels import expressions as expr
from kernelmatch.compiler.kernels import statements as tree
from kernelmatch.compiler.kernels.body import set_status
from kernelmatch.compiler.kernels.expressions import DeviceBuffer, Element, Node
from kernelmatch.compiler.kernels.statements import Body
from kernelmatch.compiler.scheduling.kernel_loops.nest import LoopNest, NoKernelLoopError
from kernelmatch.compiler.scheduling.kernel_loops.python_numbers import dtype_of
from kernelmatch.compiler.scheduling.kernel_loops.thread_values import (
    ArrayPlace,
    LoopContext,
    StaleReadError,
    ThreadValues,
    all_indices,
    assigned,
    declared,
)


class CarriedNumber(NamedTuple):
    """A number that the outermost loop hands from one iteration to the next."""

    variable: Node
    initial: Node
    target: Element
    is_needed: bool
    """Whether anything after the loop uses it."""
    line: int


@dataclass
class ThreadCode:
    """A loop as one statement of a thread's, and the numbers that it carries."""

    loop: tree.For | tree.Forever
    carried: list[CarriedNumber]
    private: list[DeviceBuffer]
    labels: dict[Node, tuple[str, int]]
    """The user's name and line for each node that has one."""


@dataclass
class _Side:
    """One side of a branch: its statements, and what it hands on."""

    body: Body
    overwritten: dict[Value, Value]
    numbers: list[Node]


def thread_code(statement: ir.KernelLoop, nest: LoopNest, context: LoopContext) -> ThreadCode:
    """Write the code, or raise NoKernelLoopError."""
    copied: set[Value] = set()
    while True:
        try:
            return _ThreadWriter(ThreadValues(nest, context, copied)).write(statement)
        except StaleReadError as stale:
            if stale.culprit in copied:
                raise NoKernelLoopError("arrays that take each other's places") from None
            copied.add(stale.culprit)


class _ThreadWriter:
    """One attempt at a thread's code."""

    def __init__(self, values: ThreadValues) -> None:
        self._values, self._nest, self._numbers = values, values.nest, values.numbers
        self._examples = values.context.examples

    def write(self, statement: ir.KernelLoop) -> ThreadCode:
        values, carried = self._values, []
        for phi in statement.loop.phis:
            result = phi.target if phi.is_array else statement.numbers[phi.target]
            buffer = values.context.buffer_of(result)
            assert buffer
            if phi.argument and not self._nest.is_in_registers(result):
                values.places[phi.argument] = ArrayPlace(buffer)
                continue
            for variable, index in zip(
                self._variables(phi), all_indices(result.shape), strict=True
            ):
                first = expr.load(buffer, index)
                if not phi.is_array:
                    source = "0" if phi.first == "None" else phi.first
                    if source in self._examples:  # The host may not have set it yet either.
                        source = f"0 if {source} is None else {source}"
                    first = expr.host_number(source, buffer.dtype, f"first_{phi.target}")
                carried.append(
                    CarriedNumber(
                        variable,
                        first,
                        Element(buffer, index),
                        result not in statement.unused,
                        self._nest.line_setting(phi),
                    )
                )
        return ThreadCode(self._repeated(statement.loop), carried, values.private, values.labels)

    def _host_variable(self, name: str) -> Node:
        """Return the thread's variable for one of the host's. An index may have an int's name."""
        dtype = dtype_of(self._examples[name])
        own = (
            self._values.variable(name, dtype) if dtype.kind == "c" else expr.variable(name, dtype)
        )
        self._numbers.variables[name] = own
        return own

    def _variables(self, *phis: ir.Phi) -> list[Node]:
        """Make the variables of the numbers and the small arrays that control flow hands on."""
        values, made = self._values, []
        for phi in phis:
            if not phi.is_array:
                made.append(self._host_variable(phi.target))
                continue
            target = phi.target
            own = [values.variable(target.name, target.dtype) for _ in all_indices(target.shape)]
            values.registers.update(dict.fromkeys(filter(None, (target, phi.argument)), own))
            made += own
        return made

    def _incoming(self, phis: list[ir.Phi], side: str, line: int) -> list[Node]:
        nodes = []
        for phi in phis:
            source, target = getattr(phi, side), phi.target
            if not phi.is_array:
                nodes.append(
                    self._numbers.translate(source, dtype_of(self._examples[target]), line)
                )
            elif source is None:
                nodes += [expr.constant(0, target.dtype) for _ in all_indices(target.shape)]
            else:
                nodes += self._values.elements(source)
        return nodes

    def _split(self, phis: list[ir.Phi]) -> tuple[list[ir.Phi], list[ir.Phi]]:
        """Return those that go in variables, and those that go in memory."""
        large = [p for p in phis if p.is_array and not self._nest.is_in_registers(p.target)]
        return [phi for phi in phis if phi not in large], large

    def _block(self, block: ir.Block) -> Body:
        items: list[Any] = [*(value for value in self._nest.values if value.block is block), *block]
        body: Body = []
        for item in sorted(items, key=lambda item: item.order):
            body += self._values.define(item) if isinstance(item, Value) else self._statement(item)
        return body

    def _statement(self, statement: ir.Statement) -> Body:
        line = statement.line
        match statement:
            case ir.Assign(name, source):
                node = self._numbers.translate(source, dtype_of(self._examples[name]), line)
                return declared([self._host_variable(name)], [node], line)
            case ir.Read(name, value):
                (self._numbers.variables[name],) = self._values.elements(value)
                return []
            case ir.Require(condition, bound, need):
                is_broken = expr.holds(bound.negated) if bound else ~self._test(condition, line)
                fault = KernelFault(f"the port needs {need or condition}, line {line}", True)
                return [tree.If(is_broken, self._failure(fault))]
            case ir.Raise(message):
                return self._failure(KernelFault(message))
            case ir.Branch():
                return self._branch(statement)
            case ir.Loop():
                return self._inner_loop(statement)
            case ir.LibraryCall(inlined=Value()):
                return []
            case ir.HostStep(label):
                raise NoKernelLoopError(label.partition(",")[0])
        raise NoKernelLoopError("a list that grows")

    def _test(self, condition: str, line: int) -> Node:
        return self._numbers.translate(condition, BOOL, line)

    def _failure(self, fault: KernelFault) -> Body:
        faults = self._values.context.rules.faults
        return [set_status(faults.status, faults.code_of(fault)), tree.Jump("return")]

    def _branch(self, branch: ir.Branch) -> Body:
        values, (small, large) = self._values, self._split(branch.phis)
        condition, before, sides = self._test(branch.condition, branch.line), values.overwritten, []
        for block, name in zip(branch.blocks, ("first", "second"), strict=True):
            values.overwritten = dict(before)
            body = self._block(block)
            sides.append(_Side(body, values.overwritten, self._incoming(small, name, branch.line)))
        variables, (then, otherwise) = self._variables(*small), sides
        nodes = expr.walk([*then.numbers, *otherwise.numbers])
        is_cheap = not any(node.op in ("load", "checked", "loop") for node in nodes)
        if is_cheap and not (then.body or otherwise.body or large):
            values.overwritten = before
            chosen = map(partial(expr.select, condition), then.numbers, otherwise.numbers)
            return declared(variables, chosen, branch.line)
        places = self._common_places(large)
        for side, name in zip(sides, ("first", "second"), strict=True):
            values.overwritten = side.overwritten
            side.body += assigned(variables, side.numbers)
            for phi, place in places.items():
                side.body += values.hand_over(phi.target, place, getattr(phi, name))
        values.overwritten = then.overwritten | otherwise.overwritten
        for phi, place in places.items():
            values.overwrite(place, phi.target)
            values.places[phi.target] = place
        zeros = declared(variables, (own.like(0) for own in variables), is_placeholder=True)
        return [*zeros, tree.If(condition, then.body, otherwise.body)]

    def _common_places(self, phis: list[ir.Phi]) -> dict[ir.Phi, ArrayPlace]:
        """Choose the memory for each array that either side of a branch gives."""
        values, places = self._values, dict[ir.Phi, ArrayPlace]()
        for phi in phis:
            depth = self._nest.loop_depth_of(phi.target)
            sources = () if phi.target in values.copied else (phi.first, phi.second)
            held = (values.places[own] for own in sources if values.can_give_up(own, depth))
            free = (place for place in held if place not in places.values())
            places[phi] = next(free, None) or values.new_place(phi.target)
        return places

    def _inner_loop(self, loop: ir.Loop) -> Body:
        values, (small, large) = self._values, self._split(loop.phis)
        firsts = self._incoming(small, "first", loop.line)
        body, depth = declared(self._variables(*small), firsts), self._nest.loop_depth_of(loop) - 1
        # Copies come first, while the arrays that the others will take over are still there.
        for phi in sorted(
            large,
            key=lambda p: p.argument not in values.copied and values.can_give_up(p.first, depth),
        ):
            assert phi.argument
            body += values.take_over(phi.argument, phi.first, depth)
            values.overwrite(values.places[phi.argument], phi.argument)
        return [*body, self._repeated(loop)]

    def _repeated(self, loop: ir.Loop) -> tree.For | tree.Forever:
        """Write a loop whose variables and memory have their first values."""
        values, (small, large) = self._values, self._split(loop.phis)
        places = {phi: values.places[phi.argument] for phi in large if phi.argument}
        variables: list[Node] = []
        for phi in small:
            is_array, name = phi.is_array, phi.target
            variables += values.registers[name] if is_array else [self._numbers.variables[name]]
        self._numbers.counters.update(loop.range[:1] if loop.range else ())
        body = self._block(loop.header)
        if loop.condition != "True":
            body.append(tree.If(~self._test(loop.condition, loop.line), [tree.Jump("break")]))
        body += self._block(loop.body)
        body += self._next_iteration(places, variables, self._incoming(small, "second", loop.line))
        if loop.stop != "False":
            body.append(tree.If(self._test(loop.stop, loop.line), [tree.Jump("break")]))
        for phi, place in places.items():
            values.overwrite(place, phi.target)
            values.places[phi.target] = place
        if not loop.range:
            return tree.Forever(body, loop.line)
        counter, start, stop, step, is_rising = loop.range
        kind: Any = "serial" if is_rising else "falling"
        return tree.For(counter, start, stop, body, step, kind, loop.line)

    def _next_iteration(
        self, places: dict[ir.Phi, ArrayPlace], variables: list[Node], nodes: list[Node]
    ) -> Body:
        """Hand on all that a loop carries as if at once, by way of copies where that takes them."""
        values, moving = self._values, dict[ir.Phi, Value]()
        for phi, place in places.items():
            if values.places.get(phi.second) == place:
                values.require_current(phi.second)
            elif phi.second:
                moving[phi] = phi.second
        if not moving:
            return assigned(variables, nodes)
        held = [values.variable("next", node.dtype) for node in nodes]
        body = declared(held, nodes)
        for phi, source in [*moving.items()][1:]:
            moving[phi] = Value(Op.RESULT, source.shape, source.dtype, name=source.name)
            body += values.copy(moving[phi], source)
        for phi, source in moving.items():
            body += values.hand_over(source, places[phi], source)
        return [*body, *assigned(variables, held)]
