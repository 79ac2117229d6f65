"""Frees an inner loop's last values from those that the loop around it left before.

In `for k in range(limit): ...` followed by `out[i] = k`, the earlier `k` survives only if there
are no iterations. Handing it on for that case would keep the outer loop from running in parallel.
"""

from typing import Any

from kernelmatch.compiler.ir.dead_code import remove_dead_code, uses_of, uses_of_phi
from kernelmatch.compiler.ir.statements import Block, Loop, Phi, Program, all_statements
from kernelmatch.compiler.ir.values import Value, upstream
from kernelmatch.compiler.tracing.recording import RECORDING


def drop_overwritten_values(program: Program) -> None:
    """Have such loops start with the variable unset, and each call check that they have a step."""
    recording, loops = RECORDING.get(), _loops_in(program.body)
    nested = {inner for loop in loops for inner in _loops_in(loop.body)}
    phis = [phi for loop in loops for phi in loop.phis]
    firsts = {own: phi.first for phi in phis for own in (phi.target, phi.argument) if own}
    for loop in reversed(loops):
        origins = {phi: _origin(phi, firsts) for phi in loop.phis if _is_handed_in(phi, firsts)}
        if loop not in nested or not loop.range or "None" not in origins.values():
            continue
        span = (loop.range.stop - loop.range.start) * (1 if loop.range.is_rising else -1)
        if recording.is_runtime(span.names) or recording.example(span) < 1:
            continue
        read = _read_in(loop) | {loop.stop}
        unread = [phi for phi in origins if (phi.argument or phi.target) not in read]
        # Only where the variable began unset does a call with no steps have no use for it.
        if any(origins[phi] == "None" for phi in unread):
            recording.require(span - 1)
            for phi in unread:
                phi.first = None if phi.is_array else "None"
            remove_dead_code(program)


def _loops_in(block: Block) -> list[Loop]:
    return [statement for statement in all_statements(block) if isinstance(statement, Loop)]


def _is_handed_in(phi: Phi, firsts: dict[Any, Any]) -> bool:
    """Return whether it is a single number whose first value is carried by another loop."""
    return phi.first in firsts and not (phi.is_array and phi.target.shape)


def _origin(phi: Phi, firsts: dict[Any, Any]) -> Any:
    """Return what the variable held before any loop, which is "None" if it was unset."""
    first = phi.first
    while first in firsts:
        first = firsts[first]
    return "None" if first is None else first


def _read_in(loop: Loop) -> set[Any]:
    """Return the values and the variables that an iteration reads."""
    uses = [use for phi in loop.phis for use in uses_of_phi(Phi(phi.target, None, phi.second))]
    for statement in all_statements(loop.body):
        uses += uses_of(statement)
        uses += [use for phi in getattr(statement, "phis", ()) for use in uses_of_phi(phi)]
    values = upstream(use for use in uses if isinstance(use, Value))
    return {*uses, *values, *(name for value in values for name in value.variables)}
