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
        # A loop reads the flag that stops it before its first iteration.
        unset = [phi for phi in loop.phis if _began_unset(phi, firsts) and phi.target != loop.stop]
        if loop not in nested or not loop.range or not unset:
            continue
        span = (loop.range.stop - loop.range.start) * (1 if loop.range.is_rising else -1)
        if recording.is_runtime(span.names) or recording.example(span) < 1:
            continue
        read = _read_in(loop)
        for phi in unset:
            if (phi.argument or phi.target) not in read:
                recording.require(span - 1)
                phi.first = None if phi.is_array else "None"
                remove_dead_code(program)


def _loops_in(block: Block) -> list[Loop]:
    return [statement for statement in all_statements(block) if isinstance(statement, Loop)]


def _began_unset(phi: Phi, firsts: dict[Any, Any]) -> bool:
    """Return whether only loops have set this number, so that a call with no steps has none."""
    first = phi.first
    while first in firsts:
        first = firsts[first]
    is_number = not (phi.is_array and phi.target.shape)
    return is_number and phi.first in firsts and first in (None, "None")


def _read_in(loop: Loop) -> set[Any]:
    """Return the values and the variables that an iteration reads."""
    uses = [use for phi in loop.phis for use in uses_of_phi(Phi(phi.target, None, phi.second))]
    for statement in all_statements(loop.body):
        uses += uses_of(statement)
        uses += [use for phi in getattr(statement, "phis", ()) for use in uses_of_phi(phi)]
    values = upstream(use for use in uses if isinstance(use, Value))
    return {*uses, *values, *(name for value in values for name in value.variables)}
