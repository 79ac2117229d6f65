"""The host's steps for a loop that runs in a kernel."""

from collections.abc import Callable, Mapping
from itertools import islice
from typing import Any

from kernelmatch.compiler.ir.index import ONE, ZERO, Shape, size_of, symbol
from kernelmatch.compiler.ir.statements import Assign, KernelLoop
from kernelmatch.compiler.ir.values import Dtype, Value
from kernelmatch.compiler.kernels import expressions as expr
from kernelmatch.compiler.kernels import statements as tree
from kernelmatch.compiler.kernels.expressions import DeviceBuffer, Element
from kernelmatch.compiler.kernels.kernel import (
    MAX_REDUCTIONS,
    FusedKernel,
    KernelReduction,
    axis_symbols,
)
from kernelmatch.compiler.kernels.loop_kernel import WORKER, LoopKernel, count_of
from kernelmatch.compiler.kernels.reducers import Reducer
from kernelmatch.compiler.scheduling.accesses import AccessRules
from kernelmatch.compiler.scheduling.kernel_loops.nest import LoopNest
from kernelmatch.compiler.scheduling.kernel_loops.parallel import SharedLoop, share
from kernelmatch.compiler.scheduling.kernel_loops.thread_code import CarriedNumber, thread_code
from kernelmatch.compiler.scheduling.kernel_loops.thread_values import LoopContext
from kernelmatch.compiler.scheduling.steps import HostStatement, Launch, Step

_MAX_PRIVATE_ELEMENTS = 2**25
"""There are fewer workers if their temporary arrays would together be larger than this."""


def loop_steps(
    statement: KernelLoop,
    rules: AccessRules,
    examples: Mapping[str, Any],
    buffer_of: Callable[[Value], DeviceBuffer | None],
    scratch: Callable[[str, Shape, Dtype], DeviceBuffer],
) -> list[Step]:
    """Return the launch, with the choice of its workers before it and its reductions after it."""
    nest, workers = LoopNest(statement.loop), symbol(statement.workers)

    def private_buffer(value: Value) -> DeviceBuffer:
        return scratch(value.name or "temporary", (workers, *value.shape), value.dtype)

    code = thread_code(statement, nest, LoopContext(rules, examples, buffer_of, private_buffer))
    loop = share(code, rules.faults.status)
    before: tree.Body = []
    after: tree.Body = []
    reductions = []
    for number in code.carried:
        first, target = number.initial, number.target
        if number in loop.reducers:
            partials = scratch("subtotals", (workers,), number.variable.dtype)
            reducer = Reducer(loop.reducers[number], partials.dtype)
            terms = expr.load(partials, axis_symbols(partials.shape)).parts
            reductions.append(KernelReduction(reducer, target, terms))
            first, target = _first_of_worker(number, reducer), Element(partials, (WORKER,))
        pairs = zip(number.variable.parts, first.parts, strict=True)
        before += [tree.Declare(own.detail, own.dtype, part) for own, part in pairs]
        if number in loop.reducers or not loop.levels:
            after.append(tree.Store(target, number.variable.parts))
    lines = {item.line for item in (*nest.statements, *nest.values)} - {0}  # type: ignore[attr-defined]
    kernel = LoopKernel(
        loop.levels,
        before,
        loop.body,
        after,
        statement.workers,
        code.labels,
        lines,
        statement.line,
        "" if loop.levels else statement.obstacle,
        rules.faults.status,
    )
    started = {buffer_of(phi.target) for phi in statement.phis if phi.first}
    steps = [
        HostStatement(Assign(statement.workers, _worker_count(loop, code.private))),
        Launch(kernel, [buffer for buffer in kernel.written_buffers if buffer in started]),
    ]
    left = iter(reductions)
    while some := [*islice(left, MAX_REDUCTIONS // 2)]:
        steps.append(Launch(FusedKernel((workers,), 0, [], some, lines=lines)))
    return steps


def _first_of_worker(number: CarriedNumber, reducer: Reducer) -> expr.Node:
    """A sum or a product takes in its first value once. Repeating it does not change an extreme."""
    if reducer.name not in ("add", "multiply"):
        return number.initial
    return expr.select(expr.holds(-WORKER), number.initial, expr.from_parts(*reducer.initial))


def _worker_count(loop: SharedLoop, private: list[DeviceBuffer]) -> str:
    if not loop.levels:
        return "1"
    limits = [" * ".join(map(count_of, loop.levels)), "max_workers"]
    if private:
        size = sum((size_of(buffer.shape[1:]) for buffer in private), ZERO) + ONE
        limits.append(f"{_MAX_PRIVATE_ELEMENTS} // {size.grouped}")
    return f"max(1, min({', '.join(limits)}))"
