"""Has the host look for a kernel's failed check wherever it waits for the device anyway."""

from kernelmatch.compiler.ir.statements import HostStep, Loop, Read
from kernelmatch.compiler.kernels import expressions as expr
from kernelmatch.compiler.kernels.expressions import DeviceBuffer, Element
from kernelmatch.compiler.kernels.kernel import FusedKernel
from kernelmatch.compiler.scheduling.steps import (
    ControlFlow,
    HostStatement,
    Launch,
    RaiseFault,
    Step,
    all_steps,
)


def with_fault_checks(steps: list[Step], status: DeviceBuffer) -> list[Step]:
    """Clear the status first, and read it before each download and at the end."""
    if not _may_fail(steps):
        return steps
    clearing = FusedKernel((), 0, [(Element(status, ()), expr.constant(0, status.dtype))])
    is_unchecked = _insert_checks(steps, status, False)
    return [Launch(clearing), *steps, *([RaiseFault(status)] if is_unchecked else [])]


def _may_fail(steps: list[Step]) -> bool:
    return any(isinstance(step, Launch) and step.kernel.status for step in all_steps(steps))


def _insert_checks(steps: list[Step], status: DeviceBuffer, is_unchecked: bool) -> bool:
    """Return whether a failure may be unnoticed after the steps, given whether one may before."""
    for step in [*steps]:
        if isinstance(step, ControlFlow):
            is_unchecked |= isinstance(step.statement, Loop) and _may_fail([step])
            after = [_insert_checks(own, status, is_unchecked) for own in step.blocks]
            is_unchecked |= any(after)
        elif isinstance(step, HostStatement) and type(step.statement) in (Read, HostStep):
            if is_unchecked:
                steps.insert(steps.index(step), RaiseFault(status))
            is_unchecked = False
        else:
            is_unchecked |= _may_fail([step])
    return is_unchecked
