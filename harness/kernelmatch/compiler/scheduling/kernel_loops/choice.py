"""Chooses the loops that run inside kernels, by estimating each way of running them.

The unit of time is one thread's work on one element.
"""

import math
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from kernelmatch.compiler.ir.dead_code import uses_of, uses_of_phi
from kernelmatch.compiler.ir.index import ONE, Index, Shape, size_of, symbol
from kernelmatch.compiler.ir.statements import (
    Assign,
    Block,
    Fetch,
    KernelLoop,
    Loop,
    Phi,
    Program,
    Read,
    Statement,
    all_statements,
)
from kernelmatch.compiler.ir.values import Op, Value, upstream
from kernelmatch.compiler.kernels.expressions import DeviceBuffer
from kernelmatch.compiler.kernels.statements import For
from kernelmatch.compiler.refusal import Refusal
from kernelmatch.compiler.scheduling.accesses import AccessRules
from kernelmatch.compiler.scheduling.kernel_loops.dependence import is_overwritten
from kernelmatch.compiler.scheduling.kernel_loops.nest import LoopNest, NoKernelLoopError, is_few
from kernelmatch.compiler.scheduling.kernel_loops.parallel import SharedLoop, share
from kernelmatch.compiler.scheduling.kernel_loops.python_numbers import dtype_of
from kernelmatch.compiler.scheduling.kernel_loops.thread_code import thread_code
from kernelmatch.compiler.scheduling.kernel_loops.thread_values import LoopContext
from kernelmatch.compiler.scheduling.sinking import can_sink
from kernelmatch.compiler.tracing.recording import MAX_CHANNELS, MAX_UNROLLED, Recording

_LAUNCH, _THREADS = 300, 2**15
_TYPICAL_LENGTH = 1024
"""Smaller examples are scaled up to this, since the port must also suit the sizes that matter."""
_UNKNOWN_LENGTH = 64
_MAX_HOST_ITERATIONS = 20_000
"""A loop that launches kernels for single elements takes seconds for this many."""


class _Option(NamedTuple):
    """The best way to run a loop. It has no statement if the loop stays with the host."""

    time: float
    statement: KernelLoop | None = None
    obstacle: str = ""
    """This is what keeps a loop that works on little at a time out of a kernel."""
    is_over_elements: bool = False


def move_loops_into_kernels(program: Program, rules: AccessRules, recording: Recording) -> None:
    """Replace each loop that is best run by one launch with a KernelLoop."""
    statements = [*all_statements(program.body)]
    uses = [use for statement in statements for use in uses_of(statement)]
    uses += [use for s in statements for phi in getattr(s, "phis", ()) for use in uses_of_phi(phi)]
    uses += [*program.outputs.values(), *program.updates.values()]
    used = set(upstream(use for use in uses if isinstance(use, Value)))
    _LoopChooser(rules, recording, used).rewrite(program.body, 1)


class _LoopChooser:
    """The estimates for one program."""

    def __init__(self, rules: AccessRules, recording: Recording, used: set[Value]) -> None:
        self._rules, self._recording, self._used = rules, recording, used
        self._option, self._nest = cache(self._best_option), cache(LoopNest)
        static = {n: v for n, v in recording.examples.items() if n not in recording.runtime_names}
        lengths = {name: value for name, value in static.items() if type(value) is int}
        scale = max(1, _TYPICAL_LENGTH // max([1, *(lengths[n] for n in recording.known.axes)]))
        self._typical = {n: v * scale if v > MAX_CHANNELS else v for n, v in lengths.items()}

    def rewrite(self, block: Block, repeats: int) -> None:
        for statement in [*block]:
            inner_repeats = repeats
            if isinstance(statement, Loop):
                _, moved, obstacle, is_over_elements = self._option(statement)
                if moved:
                    position = block.index(statement)
                    block[position : position + 1] = self._with_results(moved)
                    continue
                inner_repeats *= self._example_iterations(statement)
                statement.obstacle = (
                    obstacle if statement.is_users and inner_repeats > MAX_UNROLLED else ""
                )
                if obstacle and is_over_elements and inner_repeats > _MAX_HOST_ITERATIONS:
                    what = f"a loop over single elements with {obstacle} in it"
                    raise Refusal(
                        what, "do that for whole arrays, outside the loop", line=statement.line
                    )
            for inner in statement.blocks:
                self.rewrite(inner, inner_repeats)

    def _example_iterations(self, loop: Loop) -> int:
        is_known = loop.range and not self._recording.is_runtime(_span(loop).names)
        return abs(self._recording.example(_span(loop))) if is_known else 1

    def _with_results(self, moved: KernelLoop) -> Iterator[Statement]:
        """Yield the statement, and those that give the host the numbers which the loop leaves."""
        recording = self._recording
        moved.workers = recording.new_variable("workers", 1)
        yield moved
        for name, value in moved.numbers.items():
            example, where = recording.examples[name], {"line": moved.line, "order": moved.order}
            read = recording.new_variable(f"{name}_read", value.dtype.type(1))
            is_python = type(example).__module__ == "builtins"
            yield Read(read, value, **where)
            yield Assign(name, f"{read}.item()" if is_python else read, False, **where)

    def _best_option(self, loop: Loop) -> _Option:
        nest, trips = self._nest(loop), self._trips(loop)
        on_host = trips * sum(self._host_time(block, nest) for block in loop.blocks)
        on_host += trips * sum(self._launch_time(shape) for shape in _handed_on(loop))
        shapes = [*map(_worked_on, nest.values)]
        has_arrays = any(size_of(shape).terms or not is_few(shape) for shape in shapes)
        is_indexed = loop.range and loop.range.counter in nest.variables
        is_sunk = can_sink(loop, self._rules) and not is_few(loop.phis[0].target.shape)
        if is_sunk or (has_arrays and not is_indexed):
            return _Option(on_host)
        try:
            statement = self._as_kernel_loop(nest)
            shared = self._shared(statement, nest)
        except NoKernelLoopError as error:
            is_copying = any(isinstance(own, Fetch) for own in nest.statements)
            is_small = bool(shapes) and max(map(self._elements, shapes)) < _THREADS
            obstacle = str(error) if is_small and not is_copying else ""
            return _Option(on_host, None, obstacle, not has_arrays)
        if not shared.levels and (has_arrays or not nest.values):
            return _Option(on_host)
        statement.obstacle = shared.obstacle if loop.is_users else ""
        threads = math.prod(self._length((own.stop - own.start), own.step) for own in shared.levels)
        in_kernel = _LAUNCH + self._work(loop, nest) / min(threads, _THREADS)
        return _Option(in_kernel, statement) if in_kernel < on_host else _Option(on_host)

    def _as_kernel_loop(self, nest: LoopNest) -> KernelLoop:
        loop, examples = nest.loop, self._recording.examples
        numbers = {
            phi.target: Value(Op.RESULT, (), dtype_of(examples[phi.target]), name=phi.target)
            for phi in loop.phis
            if not phi.is_array
        }
        phis = [Phi(phi.target, phi.first) for phi in loop.phis if phi.is_array]
        for phi in (phi for phi in loop.phis if phi.is_array):
            names = phi.target.name, *map(_name_before_updates, (phi.first, phi.second))
            phi.target.name = next(filter(None, names), "")
        phis += [Phi(value, None) for value in numbers.values()]
        unused = frozenset(phi.target for phi in loop.phis if phi.is_array) - self._used
        variables = frozenset(nest.variables - nest.names)
        return KernelLoop(
            loop, phis, numbers, nest.inputs, variables, unused, line=loop.line, order=loop.order
        )

    def _shared(self, statement: KernelLoop, nest: LoopNest) -> SharedLoop:
        """Write the loop as a trial, and drop the first values of the arrays that it fills."""

        @cache
        def buffer_of(value: Value) -> DeviceBuffer:
            return DeviceBuffer(value.name, value.shape, value.dtype)

        def private_buffer(value: Value) -> DeviceBuffer:
            return DeviceBuffer(value.name, (symbol("workers"), *value.shape), value.dtype)

        rules = self._rules.with_other_faults()
        context = LoopContext(rules, self._recording.examples, buffer_of, private_buffer)
        code = thread_code(statement, nest, context)
        for phi in statement.phis:
            if isinstance(code.loop, For) and is_overwritten(buffer_of(phi.target), code.loop):
                phi.first = None
        return share(code, rules.faults.status)

    def _length(self, length: Index, step: Index = ONE) -> float:
        unknown = dict.fromkeys((length.names | step.names) - self._typical.keys(), 1)
        count = length.at(self._typical | unknown) / (step.at(self._typical | unknown) or 1)
        return _UNKNOWN_LENGTH if unknown and count < 2 else max(1.0, float(count))

    def _trips(self, loop: Loop) -> float:
        if not loop.range:
            return _UNKNOWN_LENGTH
        counter, start, stop, step, _ = loop.range
        if (start + stop).names <= self._typical.keys():
            self._typical[counter] = int((start + stop).at(self._typical)) // 2
        return self._length(stop - start, step)

    def _elements(self, shape: Shape) -> float:
        return math.prod(map(self._length, shape))

    def _launch_time(self, shape: Shape) -> float:
        return _LAUNCH + self._elements(shape) / _THREADS

    def _host_time(self, block: Block, nest: LoopNest) -> float:
        time = sum(map(self._launch_time, _passes(block, nest)), 1.0)
        for statement in block:
            if isinstance(statement, Loop):
                time += self._option(statement).time
            else:
                time += sum(self._host_time(inner, nest) for inner in statement.blocks)
                time += 3 * _LAUNCH if isinstance(statement, Read) else 1
        return time

    def _work(self, statement: Statement, nest: LoopNest) -> float:
        """Estimate the time that one thread would take for the statement."""
        repeats = self._trips(statement) if isinstance(statement, Loop) else 1
        shapes = [shape for block in statement.blocks for shape in _passes(block, nest)]
        shapes += _handed_on(statement) if isinstance(statement, Loop) else ()
        inner = (own for block in statement.blocks for own in block if own.blocks)
        return repeats * (
            1 + sum(map(self._elements, shapes)) + sum(self._work(s, nest) for s in inner)
        )


def _name_before_updates(value: Value | None) -> str:
    while value and not value.name and value.op is Op.UPDATE:
        value = value.operands[0]
    return value.name if value else ""


def _span(loop: Loop) -> Index:
    assert loop.range
    return loop.range.stop - loop.range.start


def _worked_on(value: Value) -> Shape:
    """Return the shape of the elements that computing a value takes."""
    if value.op is Op.UPDATE:
        window_shape: Shape = value.detail.shape
        return window_shape
    return (
        () if value.is_stored else value.operands[0].shape if value.op is Op.REDUCE else value.shape
    )


def _passes(block: Block, nest: LoopNest) -> list[Shape]:
    """Return the shapes that the block goes over to write or to reduce them."""
    own = (v for v in nest.values if v.block is block and v.op in (Op.UPDATE, Op.REDUCE))
    return [*map(_worked_on, own)]


def _handed_on(loop: Loop) -> list[Shape]:
    """Return the shapes of the arrays that each iteration replaces whole."""
    seconds = (phi.second for phi in loop.phis if phi.is_array and phi.second)
    return [value.shape for value in seconds if not (value.is_stored or value.op is Op.UPDATE)]
