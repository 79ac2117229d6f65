"""Removes the statements and the loop-carried values that nothing needs."""

from collections import defaultdict
from typing import Any

from kernelmatch.compiler.ir.statements import (
    Append,
    Assign,
    Block,
    Branch,
    Fetch,
    HostStep,
    KernelLoop,
    Loop,
    Phi,
    Program,
    Raise,
    Read,
    Require,
    Statement,
)
from kernelmatch.compiler.ir.values import Value, names_in


def remove_dead_code(program: Program) -> set[str]:
    """Prune the program in place, and return the names of the variables that it still uses."""
    needs: dict[Any, list[Any]] = defaultdict(list)
    pending: list[Any] = [*program.outputs.values(), *program.updates.values()]
    pending += names_in(" ".join(program.handed_back.values()))
    _collect_needs(program.body, None, needs, pending)
    live = set()
    while pending:
        item = pending.pop()
        if item is not None and item not in live:
            live.add(item)
            pending += needs[item]
            if isinstance(item, Value):
                pending += [*item.operands, *item.variables]
    _prune(program.body, live)
    return {item for item in live if isinstance(item, str)}


def _collect_needs(
    block: Block, parent: Statement | None, needs: dict[Any, list[Any]], effects: list[Any]
) -> None:
    """Note what each statement, value and variable needs, and list the statements with effects."""
    for statement in block:
        needs[statement] += [parent, *uses_of(statement)]
        for defined in _definitions(statement):
            needs[defined].append(statement)
        is_check = isinstance(statement, HostStep) and not statement.results
        is_check |= isinstance(statement, Assign) and statement.may_raise
        has_effect = isinstance(statement, HostStep) and statement.has_effect
        if is_check or has_effect or isinstance(statement, Require | Raise | KernelLoop):
            effects.append(statement)
        if isinstance(statement, Loop | Branch):
            for phi in statement.phis:
                needs[phi] += [statement, *uses_of_phi(phi)]
                needs[phi.target].append(phi)
                needs[phi.argument].append(phi)
        for inner in statement.blocks:
            _collect_needs(inner, statement, needs, effects)


def uses_of(statement: Statement) -> list[Any]:
    """Return the values and the variables that a statement reads, apart from blocks and phis."""
    match statement:
        case Assign() | Fetch():
            return [*names_in(statement.source)]
        case Read() | Append():
            return [statement.value]
        case Require() | Branch():
            return [*names_in(statement.condition)]
        case HostStep():
            return [*statement.arrays.values(), *statement.variables]
        case KernelLoop():
            firsts = [phi.first for phi in statement.phis]
            return [*statement.inputs, *statement.variables, *firsts]
        case Loop():
            return [*names_in(f"{statement.range or ''} {statement.condition} {statement.stop}")]
    return []


def _definitions(statement: Statement) -> list[Any]:
    if isinstance(statement, Assign | Read | Append):
        return [statement.name]
    if isinstance(statement, Fetch):
        return [statement.result]
    if not isinstance(statement, HostStep):
        return []
    return [*(result.target for result in statement.results), *statement.lengths]


def uses_of_phi(phi: Phi) -> list[Any]:
    if phi.is_array:
        return [phi.first, phi.second, *phi.target.variables]
    return [*names_in(f"{phi.first} {phi.second}")]


def _prune(block: Block, live: set[Any]) -> None:
    block[:] = [statement for statement in block if statement in live]
    for statement in block:
        if isinstance(statement, Loop | Branch):
            statement.phis = [phi for phi in statement.phis if phi in live]
        elif isinstance(statement, HostStep):
            lengths = live & statement.lengths
            statement.results = [
                result
                for result in statement.results
                if result.target in live or lengths & getattr(result.target, "variables", set())
            ]
        for inner in statement.blocks:
            _prune(inner, live)
