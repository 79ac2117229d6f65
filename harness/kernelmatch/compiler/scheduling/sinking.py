"""Moves a loop into a kernel if each element of what it carries depends on that element alone."""

from kernelmatch.compiler.ir.index import ONE, ZERO, Shape
from kernelmatch.compiler.ir.statements import Block, Loop, all_statements
from kernelmatch.compiler.ir.values import Op, Value
from kernelmatch.compiler.kernels.kernel import axis_symbols
from kernelmatch.compiler.scheduling.accesses import AccessRules

_MAX_ACCESSES = 2000


def sink_loops(block: Block, rules: AccessRules) -> None:
    """Take such loops out of the block and note them in the rules, innermost first."""
    for statement in [*block]:
        for inner in statement.blocks:
            sink_loops(inner, rules)
        if isinstance(statement, Loop) and can_sink(statement, rules):
            block.remove(statement)
            for phi in statement.phis:
                assert phi.argument
                rules.sunk[phi.target] = rules.sunk[phi.argument] = statement


def can_sink(loop: Loop, rules: AccessRules) -> bool:
    if not loop.range or loop.range.step != ONE or any(all_statements(loop.body)):
        return False
    if not all(phi.is_array for phi in loop.phis) or len({p.target.shape for p in loop.phis}) != 1:
        return False
    shape = loop.phis[0].target.shape
    own = tuple(
        ZERO if n == ONE else axis for n, axis in zip(shape, axis_symbols(shape), strict=True)
    )
    arguments, depth = {phi.argument for phi in loop.phis}, loop.phis[0].target.depth
    pending: list[tuple[Value, Shape]] = [(phi.second, own) for phi in loop.phis if phi.second]
    seen: set[tuple[Value, Shape]] = set()
    while pending and len(seen) < _MAX_ACCESSES:
        value, index = access = pending.pop()
        if access in seen or value.depth <= depth:
            continue
        seen.add(access)
        is_counted_on_host = value.op is Op.NUMBER and loop.range.counter in value.variables
        if is_counted_on_host and value.detail != loop.range.counter:
            return False
        if rules.needs_own_kernel(value) or (value in arguments and index != own):
            return False
        if value.op is Op.UPDATE and loop.range.counter in value.detail.names:
            return False  # Every thread would run every iteration, to write in one of them.
        if value.op is not Op.ARGUMENT:
            pending += rules.operands_at(value, index)
    return not pending
