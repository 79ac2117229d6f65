"""The Python that runs a schedule: allocations, launches, loops, branches and host steps."""

import builtins
import re
from collections.abc import Iterator, Mapping
from typing import Protocol

from kernelmatch.compiler.codegen.guards import requiring
from kernelmatch.compiler.codegen.layout import Lines, as_tuple, assignment, indented, quoted
from kernelmatch.compiler.codegen.library_calls import calling_library
from kernelmatch.compiler.codegen.numba_language import numpy_type
from kernelmatch.compiler.codegen.subject import KernelWork, PortSubject
from kernelmatch.compiler.ir.index import size_of
from kernelmatch.compiler.ir.statements import (
    Append,
    Assign,
    Branch,
    Fetch,
    HostStep,
    LibraryCall,
    Loop,
    Raise,
    Read,
    Require,
    Statement,
)
from kernelmatch.compiler.ir.values import KernelFault, Value
from kernelmatch.compiler.kernels.expressions import DeviceBuffer
from kernelmatch.compiler.scheduling.steps import (
    ControlFlow,
    DeviceCopy,
    HostStatement,
    Launch,
    RaiseFault,
    Step,
    Swap,
    all_steps,
    buffers_in,
)

_LONGEST_COMMENT = 76


class LibraryCalls(Protocol):
    """How one library does what the host's code needs."""

    synchronize: str
    has_queue: bool

    def launch(self, element: KernelWork, renamed: Mapping[str, str]) -> Lines:
        """Run a kernel. `renamed` has Python for the arguments that go by other names."""

    def read(self, buffer: str) -> str:
        """Return Python for the one number in a buffer."""


class HostWriter:
    """Writes the body of a port's `kernel` function, after its guards."""

    def __init__(self, subject: PortSubject, library: LibraryCalls) -> None:
        self._subject, self._library = subject, library
        steps = all_steps(subject.schedule.steps)
        self._uploaded = {
            buffer
            for step in steps
            if isinstance(step, HostStatement) and not isinstance(step.statement, LibraryCall)
            for buffer in step.writes
        }

    def lines(self) -> Lines:
        steps = self._subject.schedule.steps
        lines = self._block(steps, set(self._uploaded), set())
        return lines if steps and _waits_for_launches(steps[-1]) else lines + self._queue("flush")

    def _queue(self, method: str) -> Lines:
        return [f"queue.{method}()"] if self._library.has_queue else []

    def _block(self, steps: list[Step], allocated: set[DeviceBuffer], defined: set[str]) -> Lines:
        """Write the steps. Each buffer is taken as early as its size is known, so outside loops."""
        lines, allocated, defined = [], set(allocated), set(defined)
        runtime_names = self._subject.recording.runtime_names
        for previous, step in zip([None, *steps], steps, strict=False):
            for buffer in buffers_in([step]):
                is_known = size_of(buffer.shape).names & runtime_names <= defined
                if buffer.is_scratch and is_known and buffer not in allocated:
                    allocated.add(buffer)
                    lines.append(self._allocation(buffer))
            if isinstance(step, HostStatement | ControlFlow):
                defined.update(_variables_set(step.statement))
            # With a flush before it, a loop's batches are the same each time that it runs.
            is_loop = isinstance(step, ControlFlow) and isinstance(step.statement, Loop)
            if (is_loop or _waits_for_launches(step)) and not _waits_for_launches(previous):
                lines += self._queue("flush")
            if isinstance(step, ControlFlow):
                first, second = self._inner_blocks(step, allocated, defined)
                second += self._queue("end_iteration") if is_loop else []
                lines += self._serial_note(step.statement)
                lines += _control_flow(step.statement, first, second)
            else:
                lines += self._step(step)
        return lines

    def _inner_blocks(
        self, step: ControlFlow, allocated: set[DeviceBuffer], defined: set[str]
    ) -> tuple[Lines, Lines]:
        first = self._block(step.first, allocated, defined)
        if isinstance(step.statement, Loop):  # The body sees what the header has set.
            defined = defined.union(*map(_variables_set, step.statement.header))
        return first, self._block(step.second, allocated, defined)

    def _length(self, buffer: DeviceBuffer) -> str:
        size = size_of(buffer.shape)
        return f"room_for({size})" if self._subject.recording.is_runtime(size.names) else str(size)

    def _allocation(self, buffer: DeviceBuffer) -> str:
        owner = self._subject.schedule.shared_memory.get(buffer, buffer)
        arguments = f'"{owner.name}", {self._length(buffer)}, {numpy_type(buffer.dtype)}'
        return f"{buffer.name} = scratch({arguments})"

    def _step(self, step: Step) -> Lines:
        if isinstance(step, Launch):
            element = self._subject.elements[step.kernel]
            return [*self._serial_note(step.kernel), *self._library.launch(element, {})]
        if isinstance(step, RaiseFault):
            return [f"raise_fault({self._library.read(step.status.name)})"]
        if isinstance(step, Swap):
            return [
                assignment(
                    *([buffer.name for buffer in side] for side in (step.writes, step.reads))
                )
            ]
        if isinstance(step, DeviceCopy):
            return [line for pair in step.sources.items() for line in self._copy(*pair)]
        assert isinstance(step, HostStatement)
        match step.statement:
            case Assign(name, source):
                return [f"{name} = {source}"]
            case Read(name, value):
                return [f"{name} = {self._library.read(step.buffers[value].name)}"]
            case Append(name, value):
                size, dtype = self._length(step.buffers[value]), numpy_type(value.dtype)
                item = DeviceBuffer(f"{name}[-1]", value.shape, value.dtype)
                allocation = f'{name}.append(list_item(("{name}", len({name})), {size}, {dtype}))'
                return [allocation, *self._copy(item, step.buffers[value])]
            case Fetch(source, result):
                return [f"{step.buffers[result].name} = {source}"]
            case LibraryCall():
                return calling_library(step.statement, step.buffers)
            case Require(condition, _, need):
                return requiring(condition, f"{need or condition}{_on_line(step.statement)}")
            case Raise(message):
                return [f"raise {self._error(KernelFault(message))}"]
        assert isinstance(step.statement, HostStep)
        work = self._host_step(step.statement, step.buffers)
        if self._subject.is_standalone:
            label = re.sub(r"[^ -~]", "_", step.statement.label)
            return [f"# This runs in NumPy: {label}."[:_LONGEST_COMMENT], *work]
        head = f"with km.host_step({quoted(step.statement.label)}):"
        return [*filter(None, [self._library.synchronize]), head, *indented(work)]

    def _serial_note(self, loop: object) -> Lines:
        reason = "" if self._subject.is_standalone else self._subject.serial_loops.get(loop)
        return [f"km.serial_loop({quoted(reason)})"] if reason else []

    def _error(self, fault: KernelFault) -> str:
        if fault.is_unsupported:
            return f"km.Unsupported({quoted(fault.message)})"
        if self._subject.is_standalone:
            return _built_in_error(fault.message)
        text = f"{self._subject.operation} cannot take these inputs and parameters: {fault.message}"
        return f"km.KernelmatchError({quoted(text)})"

    def fault_raiser(self) -> Lines:
        """Return the function that raises the error whose code a kernel has left in the status."""
        cases = [
            line
            for fault, code in self._subject.schedule.faults.items()
            for line in (f"if code == {code}:", f"    raise {self._error(fault)}")
        ]
        return ["def raise_fault(code):", *indented(cases)]

    def _copy(self, target: DeviceBuffer, source: DeviceBuffer) -> Lines:
        renamed = {
            "target": target.name,
            "source": source.name,
            "length": str(size_of(target.shape)),
        }
        return self._library.launch(self._subject.copiers[target.dtype], renamed)

    def _host_step(self, step: HostStep, buffers: Mapping[Value, DeviceBuffer]) -> Iterator[str]:
        for name, value in step.arrays.items():
            array = f"download({buffers[value].name}, {as_tuple(map(str, value.shape))})"
            yield f"{name} = {array}.copy()" if name in step.written else f"{name} = {array}"
        yield step.call
        for source, target in step.results:
            if not isinstance(target, Value):
                yield f"{target} = {source}"
                continue
            dtype = numpy_type(target.dtype)
            yield f"{buffers[target].name} = upload({source}, {len(target.shape)}, {dtype})"
            if target.variables & step.lengths:
                yield f"{as_tuple(map(str, target.shape))} = {source}.shape"


def _built_in_error(message: str) -> str:
    """Return Python for the error that the message starts with, if that is built in."""
    name, *rest = re.split(r"[:,] ", message, maxsplit=1)
    kind = getattr(builtins, name, None)
    is_built_in = isinstance(kind, type) and issubclass(kind, Exception)
    return f"{name}({quoted(''.join(rest))})" if is_built_in else f"ValueError({quoted(message)})"


def _waits_for_launches(step: Step | None) -> bool:
    is_on_host = isinstance(step, HostStatement) and isinstance(step.statement, Read | HostStep)
    return is_on_host or isinstance(step, RaiseFault)


def _on_line(statement: Statement) -> str:
    return f", line {statement.line}" if statement.line else ""


def _variables_set(statement: Statement) -> list[str]:
    if isinstance(statement, Assign | Read):
        return [statement.name]
    if isinstance(statement, HostStep):
        return [*statement.lengths, *(t for _, t in statement.results if isinstance(t, str))]
    if not isinstance(statement, Loop | Branch):
        return []
    counter = [statement.range.counter] if isinstance(statement, Loop) and statement.range else []
    return [*counter, *(phi.target for phi in statement.phis if not phi.is_array)]


def _numbers(statement: Loop | Branch, side: str) -> Lines:
    """Set the numbers that the statement hands on, all at once."""
    pairs = [(phi.target, getattr(phi, side)) for phi in statement.phis if not phi.is_array]
    pairs = [(target, source) for target, source in pairs if target != source]
    return [assignment(*zip(*pairs, strict=True))] if pairs else []


def _control_flow(statement: Loop | Branch, first: Lines, second: Lines) -> Lines:
    where = f"  # line {statement.line}" if statement.line else ""
    second = second + _numbers(statement, "second")
    if isinstance(statement, Branch):
        first, condition = first + _numbers(statement, "first"), statement.condition
        if not first:
            first, second, condition = second or ["pass"], [], f"not ({condition})"
        return [
            f"if {condition}:{where}",
            *indented(first),
            *(["else:", *indented(second)] if second else []),
        ]
    if statement.stop != "False":
        second += [f"if {statement.stop}:", "    break"]
    if statement.range:
        head = f"for {statement.range.counter} in {statement.range}:"
    elif first:
        head, second = (
            "while True:",
            [*first, f"if not ({statement.condition}):", "    break", *second],
        )
    else:
        head = f"while {statement.condition}:"
    return [*_numbers(statement, "first"), head + where, *indented(second or ["pass"])]
