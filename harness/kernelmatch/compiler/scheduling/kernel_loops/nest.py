"""What a loop and all that is in it compute, and what they take from outside."""

from collections import defaultdict
from typing import Any

from kernelmatch.compiler.ir.dead_code import uses_of, uses_of_phi
from kernelmatch.compiler.ir.index import Shape, size_of
from kernelmatch.compiler.ir.statements import (
    Assign,
    Block,
    Branch,
    HostStep,
    LibraryCall,
    Loop,
    Phi,
    Read,
    Statement,
    all_statements,
)
from kernelmatch.compiler.ir.values import Op, Value, names_in

MAX_IN_REGISTERS = 16


class NoKernelLoopError(Exception):
    """A loop cannot run inside a kernel. The message says what in it is the cause."""


def is_few(shape: Shape) -> bool:
    size = size_of(shape)
    return not size.terms and size.constant <= MAX_IN_REGISTERS


class LoopNest:
    """A loop, with its statements and values at any depth."""

    def __init__(self, loop: Loop) -> None:
        self.loop, self.statements = loop, [*all_statements([loop])]
        self.phis: list[Phi] = [phi for s in self.statements for phi in getattr(s, "phis", ())]
        self.inlined: dict[Value, Value] = {}
        """The plain sum that stands for each product which a library would do."""
        for step in self.statements:
            if isinstance(step, LibraryCall) and step.inlined:
                self.inlined[step.result] = step.inlined
        self._depths: dict[Any, int] = {}
        """The number of loops around each statement and loop argument, and each block's id."""
        self._note_depths([loop], 0)
        self.names = {name for statement in self.statements for name in _names_set(statement)}
        """The variables that it sets, which are a thread's own."""
        self.users: dict[Value, list[Value | Statement]] = defaultdict(list)
        self.values: list[Value] = []
        self.inputs: list[Value] = []
        self.variables: set[str] = set()
        """All the variables that it reads."""
        self._survey()
        self._indexed = {
            v.shape for v in self.values if v.op is Op.UPDATE and v.detail.names & self.names
        }

    def _note_depths(self, block: Block, depth: int) -> None:
        for statement in block:
            self._depths[statement] = own = depth + isinstance(statement, Loop)
            self._depths.update((phi.argument, own) for phi in getattr(statement, "phis", ()))
            for inner in statement.blocks:
                self._depths[id(inner)] = own
                self._note_depths(inner, own)

    def _survey(self) -> None:
        pending: list[tuple[Any, Value | Statement]] = []
        for statement in self.statements:
            pending += (
                (u, statement) for u in uses_of(statement) if not isinstance(statement, HostStep)
            )
            for phi in getattr(statement, "phis", ()):
                is_handed_in = statement is self.loop and phi.is_array
                uses = [phi.second, *phi.target.variables] if is_handed_in else uses_of_phi(phi)
                pending += ((used, statement) for used in uses)
        while pending:
            used, user = pending.pop()
            if isinstance(used, str):
                self.variables.add(used)
            elif used is not None:
                value = self.inlined.get(used, used)
                self.users[value].append(user)
                if self.users[value][1:]:
                    continue
                self.variables |= value.variables
                (self.values if self.is_inner(value) else self.inputs).append(value)
                pending += ((o, value) for o in value.operands if self.is_inner(value))
        for values in self.values, self.inputs:
            values.sort(key=lambda value: value.order)

    def is_inner(self, value: Value) -> bool:
        if value.op is Op.ARGUMENT:
            return any(phi.argument is value for phi in self.phis)
        return value.op is not Op.CONSTANT and id(value.block) in self._depths

    def is_in_registers(self, value: Value) -> bool:
        """Return whether a thread holds each element in a variable, if it holds the value."""
        return is_few(value.shape) and value.shape not in self._indexed

    def line_setting(self, phi: Phi) -> int:
        """Return the line that gives a carried variable its next value, or else the loop's."""
        if phi.is_array:
            return int(getattr(phi.second, "line", 0)) or self.loop.line
        setters = (s for s in self.statements[1:] if names_in(phi.second) & {*_names_set(s)})
        return max((statement.line for statement in setters), default=self.loop.line)

    def loop_depth_of(self, item: Value | Statement) -> int:
        """Count the nest's loops around a value, or around what a statement takes."""
        is_in_block = isinstance(item, Value) and item.op is not Op.ARGUMENT
        return self._depths[id(item.block) if is_in_block else item]  # type: ignore[union-attr]


def _names_set(statement: Statement) -> list[str]:
    if isinstance(statement, Assign | Read):
        return [statement.name]
    if not isinstance(statement, Loop | Branch):
        return []
    counter = [statement.range.counter] if isinstance(statement, Loop) and statement.range else []
    return [*counter, *(phi.target for phi in statement.phis if not phi.is_array)]
