"""Turns a traced program into the host's steps."""

import math
from bisect import bisect
from collections import defaultdict
from collections.abc import Hashable, Iterator

from kernelmatch.compiler.ir.dead_code import remove_dead_code
from kernelmatch.compiler.ir.index import Shape
from kernelmatch.compiler.ir.statements import (
    Append,
    Assign,
    Block,
    Branch,
    Fetch,
    HostStep,
    KernelLoop,
    LibraryCall,
    Loop,
    Phi,
    Program,
    Read,
    Require,
    Statement,
    all_statements,
)
from kernelmatch.compiler.ir.values import Dtype, Op, Value, placeholders, upstream
from kernelmatch.compiler.kernels.expressions import DeviceBuffer
from kernelmatch.compiler.kernels.kernel import FusedKernel
from kernelmatch.compiler.naming import Namespace
from kernelmatch.compiler.refusal import TOO_LONG, Refusal
from kernelmatch.compiler.scheduling.accesses import AccessRules
from kernelmatch.compiler.scheduling.buffers import resolve_transfers, shared_memory
from kernelmatch.compiler.scheduling.fault_checks import with_fault_checks
from kernelmatch.compiler.scheduling.fusion import Fuser
from kernelmatch.compiler.scheduling.in_place import staged_parts
from kernelmatch.compiler.scheduling.kernel_loops.choice import move_loops_into_kernels
from kernelmatch.compiler.scheduling.kernel_loops.launches import loop_steps
from kernelmatch.compiler.scheduling.placement import Placement
from kernelmatch.compiler.scheduling.sinking import sink_loops
from kernelmatch.compiler.scheduling.steps import (
    ControlFlow,
    HostStatement,
    Launch,
    Schedule,
    Step,
    Transfer,
    all_steps,
)
from kernelmatch.compiler.tracing.numbers import sequence_source
from kernelmatch.compiler.tracing.recording import Recording
from kernelmatch.core.arrays import Array

_MAX_STEPS = 300
"""A port with more kernels or statements than this would take minutes to compile."""


def schedule(program: Program, recording: Recording, allocates_outputs: bool) -> Schedule:
    """Schedule the program, which loses the loops that move into kernels. Buffers get names."""
    move_loops_into_kernels(program, AccessRules(()), recording)
    remove_dead_code(program)
    values, namespace = upstream(_roots(program)), recording.namespace
    if sum(1 for _ in all_statements(program.body)) > _MAX_STEPS:
        raise Refusal(TOO_LONG)
    rules = AccessRules(values)
    sink_loops(program.body, rules)
    staged: set[Value] = set()
    while True:
        names = Namespace(namespace.taken)
        scheduler = _Scheduler(program, values, rules, names, recording, staged, allocates_outputs)
        steps = with_fault_checks(scheduler.steps(), rules.faults.status)
        resolve_transfers(steps)
        spoilt = {v for v in program.updates if _is_spoilt(scheduler.buffers[v], steps)} - staged
        if not spoilt:
            break
        staged |= spoilt
    namespace.taken = names.taken
    inputs = [scheduler.buffers[value] for value in program.inputs]
    buffers = inputs, scheduler.outputs, scheduler.tables, shared_memory(steps)
    return Schedule(steps, *buffers, rules.faults.codes, allocates_outputs)


def _roots(program: Program) -> Iterator[Value]:
    yield from (*program.outputs.values(), *program.updates.values())
    for statement in all_statements(program.body):
        yield from _taken_by_host(statement)
        yield from statement.inputs if isinstance(statement, KernelLoop) else ()
        for phi in _array_phis(statement):
            yield from filter(None, (phi.first, phi.second, phi.target, phi.argument))


def _taken_by_host(statement: Statement) -> list[Value]:
    if isinstance(statement, HostStep):
        return [*statement.arrays.values()]
    return [statement.value] if isinstance(statement, Read | Append) else []


def _array_phis(statement: Statement) -> list[Phi]:
    return [phi for phi in getattr(statement, "phis", ()) if phi.is_array]


def _shape_source(output: DeviceBuffer) -> str:
    return sequence_source((), [*map(str, output.shape)])


def _shape_check(output: DeviceBuffer) -> Step:
    name = output.name
    condition = f"{name}.shape == {_shape_source(output)} and {name}.dtype == np.{output.dtype}"
    return HostStatement(Require(condition))


def _allocation(output: DeviceBuffer) -> Step:
    source = f"device.empty({_shape_source(output)}, np.{output.dtype})"
    return HostStatement(Assign(output.name, source))


def _is_spoilt(buffer: DeviceBuffer, steps: list[Step]) -> bool:
    """Return whether an input is overwritten while another thread or a later step needs it."""
    is_written = False
    for step in all_steps(steps):
        if buffer in step.reads and is_written:
            return True
        if buffer in step.reads and buffer in step.writes:
            if not (isinstance(step, Launch) and isinstance(step.kernel, FusedKernel)):
                return True
            loaded = {load.detail[0] for load in step.kernel.loads}
            stored = {element for element, _ in step.kernel.stores}
            if any(element.buffer is buffer for element in loaded - stored):
                return True
        is_written |= buffer in step.writes
    return False


class _Scheduler:
    """One attempt at a schedule. The inputs in `staged` are updated by way of a scratch buffer."""

    def __init__(
        self,
        program: Program,
        values: list[Value],
        rules: AccessRules,
        namespace: Namespace,
        recording: Recording,
        staged: set[Value],
        allocates_outputs: bool,
    ) -> None:
        self._program, self._rules, self._namespace = program, rules, namespace
        self._runtime_names, self._examples = recording.runtime_names, recording.examples
        self._staged, self._allocates_outputs = staged, allocates_outputs
        self.buffers = {v: DeviceBuffer(v.name, v.shape, v.dtype) for v in program.inputs}
        self.outputs = [DeviceBuffer(name, v.shape, v.dtype) for name, v in program.outputs.items()]
        self.tables: dict[DeviceBuffer, Array] = {}
        self._positions: dict[Value, float] = {}
        """Where each delivery lies among the values and the statements of its block."""
        self._deliveries: dict[Hashable, dict[DeviceBuffer, Value]] = defaultdict(dict)
        """For each point at which values are handed on, the copy that each buffer is to get."""
        self._blocks: dict[int, tuple[Block, int]] = {}
        self._place_loop_outputs()
        self._survey(program.body, 0)
        self._deliver_results()

        self._in_place = {value for value in values if self._is_updated_in_place(value)}
        required = {v for s in all_statements(program.body) for v in _taken_by_host(s)}
        required |= {*self._positions, *self._in_place}
        required.update(program.outputs.values() if program.handed_back else ())
        required.update(value.operands[0] for value in self._in_place)
        required.update(staged_parts(self._in_place, values, {*_roots(program)}, rules))
        placement = Placement(rules, self._segment_of, self._loop_depth_of)
        for block, depth in self._blocks.values():
            for loop in (statement for statement in block if isinstance(statement, KernelLoop)):
                placement.note_uses_in_kernel_loop(loop.inputs, depth)
        stored = placement.choose([*values, *self._positions], required, self._in_place)
        if len(stored) > _MAX_STEPS:
            raise Refusal(TOO_LONG)
        self._stored = stored | {value for value in values if placement.is_loaded(value)}
        self._pending: dict[int, list[Value]] = defaultdict(list)
        self._transfers = {point: self._settle(point) for point in [*self._deliveries]}
        for value in sorted(stored & self._stored, key=lambda v: (self._position_of(v), v.order)):
            self._pending[id(value.block)].append(value)
        self._fuser = Fuser(rules, self._buffer_to_load, self._in_place, program.inputs)

    def steps(self) -> list[Step]:
        return self._block_steps(self._program.body)

    def _place_loop_outputs(self) -> None:
        """Let a loop in a kernel work in the output that it fills, which saves a copy."""
        program = self._program
        loops = (own for own in program.body if isinstance(own, KernelLoop))
        filled = {phi.target for loop in loops for phi in loop.phis}
        for buffer, value in zip(self.outputs, program.outputs.values(), strict=True):
            if value in filled and not (program.handed_back or self._is_dynamic(value)):
                self.buffers.setdefault(value, buffer)

    def _survey(self, block: Block, loop_depth: int) -> None:
        """Note the blocks that the host runs, and what their loops and branches hand on."""
        self._blocks[id(block)] = block, loop_depth
        for statement in block:
            for phi in _array_phis(statement):
                buffer = self._buffer_of(phi.target)
                if isinstance(statement, Branch):
                    self._deliver(id(statement.then), buffer, phi.first, statement.then)
                    self._deliver(id(statement.otherwise), buffer, phi.second, statement.otherwise)
                else:
                    self._deliver(statement, buffer, phi.first, block, statement.order - 0.5)
                if isinstance(statement, Loop) and phi.argument:
                    self.buffers[phi.argument] = buffer
                    self._deliver(id(statement.body), buffer, phi.second, statement.body)
            for inner in statement.blocks:
                self._survey(inner, loop_depth + isinstance(statement, Loop))

    def _deliver(
        self,
        point: Hashable,
        buffer: DeviceBuffer,
        value: Value | None,
        block: Block,
        latest: float = math.inf,
        is_early: bool = True,
    ) -> None:
        """Have a value reach a buffer. Computing it early lets it fuse with its neighbours."""
        if value:
            copy = Value(Op.MOVE, value.shape, value.dtype, (value,), placeholders(value.shape))
            copy.block, copy.line = block, value.line
            is_early &= value.block is block and not value.is_stored
            self._positions[copy] = value.order + 0.25 if is_early else latest
            self._deliveries[point][buffer] = copy

    def _deliver_results(self) -> None:
        program, body = self._program, self._program.body
        for buffer, value in zip(self.outputs, program.outputs.values(), strict=True):
            if not program.handed_back:
                self._deliver(id(body), buffer, value, body, is_early=not self._is_dynamic(value))
        for old, value in program.updates.items():
            self._deliver(id(body), self.buffers[old], value, body, is_early=False)

    def _is_dynamic(self, value: Value) -> bool:
        return any(length.names & self._runtime_names for length in value.shape)

    def _settle(self, point: Hashable) -> Transfer:
        """Give each copy a buffer to be computed into, unless its value has a buffer already."""
        sources, staged = {}, {self.buffers[value] for value in self._staged}
        is_iteration_end = any(
            isinstance(s, Loop) and id(s.body) == point for s in all_statements(self._program.body)
        )
        # Unlike a host step, a library call writes to whichever buffer it is given.
        borrowed = {s.result for s in self._program.body if isinstance(s, LibraryCall)}
        for target, copy in self._deliveries[point].items():
            (value,) = copy.operands
            if self.buffers.get(value) is target and target in self.outputs:
                self._stored.remove(copy)
            elif value in self._stored and not (target in staged and value.op is Op.INPUT):
                self._stored.remove(copy)
                is_fixed = value.is_stored and value not in borrowed
                is_free = not (is_fixed or value in self.buffers or value in self._in_place)
                if is_free and target in self.outputs and not self._is_dynamic(value):
                    self.buffers[value] = target
                else:
                    sources[target] = self._buffer_of(value)
            elif is_iteration_end or target in staged:
                name = self._namespace.fresh(f"{target.name.removesuffix('_now')}_next")
                self.buffers[copy] = DeviceBuffer(name, copy.shape, copy.dtype, is_scratch=True)
                sources[target] = self.buffers[copy]
            else:
                self.buffers[copy] = target
        return Transfer(sources)

    def _is_updated_in_place(self, value: Value) -> bool:
        """A loop that fills one row in each iteration must not copy all the others every time."""
        origin = value.detail.origin if value.op is Op.UPDATE else ()
        is_moving = any(position.names & self._runtime_names for position in origin)
        return is_moving and id(value.block) in self._blocks

    def _position_of(self, value: Value) -> float:
        return self._positions.get(value, value.order)

    def _segment_of(self, value: Value) -> Hashable:
        block, _ = self._blocks[id(value.block)]
        return id(block), bisect([statement.order for statement in block], self._position_of(value))

    def _loop_depth_of(self, value: Value) -> int | None:
        return self._blocks[id(value.block)][1] if id(value.block) in self._blocks else None

    def _scratch(self, value: Value) -> DeviceBuffer:
        wish = value.name or (value.detail[0] if value.op is Op.REDUCE else "temporary")
        return self._new_scratch("total" if wish == "add" else wish, value.shape, value.dtype)

    def _new_scratch(self, wish: str, shape: Shape, dtype: Dtype) -> DeviceBuffer:
        name = self._namespace.fresh(f"{wish}_now" if wish in self._namespace.taken else wish)
        return DeviceBuffer(name, shape, dtype, is_scratch=True)

    def _buffer_of(self, value: Value) -> DeviceBuffer:
        if value not in self.buffers and value.op is Op.CONSTANT:
            name = self._namespace.fresh(value.name or "table")
            self.buffers[value] = DeviceBuffer(name, value.shape, value.dtype)
            self.tables[self.buffers[value]] = value.detail
        if value not in self.buffers:
            self.buffers[value] = self._scratch(value)
        return self.buffers[value]

    def _buffer_to_load(self, value: Value) -> DeviceBuffer | None:
        return self._buffer_of(value) if value in self._stored or value.op is Op.CONSTANT else None

    def _block_steps(self, block: Block) -> list[Step]:
        pending, steps = self._pending[id(block)], []
        for statement in block:
            ready = [value for value in pending if self._position_of(value) < statement.order]
            pending = pending[len(ready) :]
            steps += [*self._launches(ready), *self._statement_steps(statement)]
        last = self._launches(pending)
        if block is self._program.body and self._program.handed_back:
            last += self._varying_outputs()
        elif block is self._program.body:
            pairs = zip(self.outputs, self._program.outputs.values(), strict=True)
            late = [buffer for buffer, value in pairs if self._is_dynamic(value)]
            if self._allocates_outputs:
                steps[:0] = [_allocation(buffer) for buffer in self.outputs if buffer not in late]
            steps += map(_allocation if self._allocates_outputs else _shape_check, late)
        return [*steps, *last, *self._transfer(id(block))]

    def _varying_outputs(self) -> Iterator[Step]:
        """Fill the outputs. The list `out` has none for an input that is handed back."""
        values = self._program.outputs.values()
        for position, (buffer, value) in enumerate(zip(self.outputs, values, strict=True)):
            steps = [HostStatement(Assign(buffer.name, "out.pop(0)")), _shape_check(buffer)]
            is_given = f"len(out) == {len(values) - position} or "
            if self._allocates_outputs:
                steps, is_given = [_allocation(buffer)], ""
            steps.append(Transfer({buffer: self._buffer_of(value)}))
            if condition := self._program.handed_back.get(buffer.name):
                steps = [ControlFlow(Branch(f"{is_given}not ({condition})", [], [], []), steps, [])]
            yield from steps

    def _transfer(self, point: Hashable) -> list[Step]:
        return [self._transfers[point]] if point in self._transfers else []

    def _statement_steps(self, statement: Statement) -> list[Step]:
        if isinstance(statement, Loop | Branch):
            inner = map(self._block_steps, statement.blocks)
            return [*self._transfer(statement), ControlFlow(statement, *inner)]
        if isinstance(statement, KernelLoop):
            context = self._rules, self._examples, self._buffer_to_load, self._new_scratch
            return [*self._transfer(statement), *loop_steps(statement, *context)]
        if isinstance(statement, Fetch):  # The list keeps its array, which must not be swapped.
            self._buffer_of(statement.result).is_scratch = False
            return [HostStatement(statement, {statement.result: self._buffer_of(statement.result)})]
        results = statement.results if isinstance(statement, HostStep) else []
        arrays = [*_taken_by_host(statement), *(t for _, t in results if isinstance(t, Value))]
        return [HostStatement(statement, {value: self._buffer_of(value) for value in arrays})]

    def _launches(self, values: list[Value]) -> list[Step]:
        def updates_needed(value: Value) -> tuple[int, bool]:
            """Put an update in place after all that can do without it, and so after its readers."""
            return len(self._in_place & self._rules.needed_for(value)), value not in self._in_place

        steps: list[Step] = []
        for group in self._fuser.groups(
            sorted(values, key=updates_needed) if self._in_place else values
        ):
            if group.in_place:
                (value,) = group.values
                steps.append(Transfer({self._buffer_of(value): self._buffer_of(value.operands[0])}))
            kernel = self._fuser.kernel(group.values)
            steps.append(Launch(kernel, kernel.written_buffers if group.in_place else ()))
        return steps
