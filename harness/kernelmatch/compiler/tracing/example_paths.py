"""Follows the examples through a branch whose two sides cannot be merged."""

from kernelmatch.compiler.ir.interpreter import Interpreter
from kernelmatch.compiler.ir.statements import HostStep, Program, all_statements
from kernelmatch.compiler.ir.values import Op
from kernelmatch.compiler.tracing.numbers import HostNumber
from kernelmatch.compiler.tracing.recording import RECORDING


def can_follow_examples() -> bool:
    """Return whether the code so far can be run here, without advancing a random generator."""
    recording = RECORDING.get()
    return not recording.scope.depth and not any(
        isinstance(step, HostStep) and step.has_effect
        for step in all_statements(recording.scope.block)
    )


def side_of_examples(condition: HostNumber) -> bool:
    """Return whether the condition holds on the examples, and decline calls on which it differs."""
    recording = RECORDING.get()
    inputs = {v: array for v, array in recording.example_arrays.items() if v.op is Op.INPUT}
    interpreter = Interpreter(inputs, recording.examples)
    interpreter.run(Program([*inputs], recording.scope.block, {}, False, {}, {}))
    holds = bool(eval(condition.source, interpreter.variables))
    need = "the side of this branch that its examples take, since the other gives another type"
    recording.require_that((condition if holds else condition.negation()).source, need=need)
    return holds
