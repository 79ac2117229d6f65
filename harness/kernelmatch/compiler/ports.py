"""Goes from a function and its example arguments to the text of its ports."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from kernelmatch.compiler import numpy_ops as numpy_ops
from kernelmatch.compiler.codegen.guards import guard_function
from kernelmatch.compiler.codegen.layout import Lines, fitted, indented, paragraphs
from kernelmatch.compiler.codegen.libraries import WRITERS, PycudaWriter
from kernelmatch.compiler.codegen.library_calls import library_calls_in
from kernelmatch.compiler.codegen.numba_language import numpy_type
from kernelmatch.compiler.codegen.port_writer import MAX_WRITTEN_TABLE, PortWriter
from kernelmatch.compiler.codegen.subject import PortSubject
from kernelmatch.compiler.ir.statements import HostStep, Loop, all_statements
from kernelmatch.compiler.ir.values import names_in
from kernelmatch.compiler.kernels.kernel import FusedKernel, axis_symbols
from kernelmatch.compiler.refusal import TOO_LONG, Refusal, UnportableDtypeError, UnportableError
from kernelmatch.compiler.scheduling.steps import ControlFlow, Step, buffers_in
from kernelmatch.compiler.tracing.numbers import source_of
from kernelmatch.compiler.tracing.trace import explained, trace
from kernelmatch.core.arrays import Array


@dataclass(frozen=True)
class Ports:
    """A function's ports, and what tracing has shown about the function."""

    text: str
    """This goes at the end of a plug-in that imports `np` and `km`, and defines the operation."""
    refused: dict[str, str]
    """This gives the reason for each backend that has no port."""
    by_rows: bool = False
    step_counts: tuple[str, ...] = ()
    globals_name: str = ""
    globals: dict[str, Array] = field(default_factory=dict)
    """The text expects these large constant arrays in a dict named `globals_name`."""
    free_axes: tuple[frozenset[str], ...] = ()
    """For each axis of each input, the free lengths that it follows. A fixed one has none."""
    fixed_parameters: frozenset[str] = frozenset()
    has_host_loop: bool = False
    """Whether a loop of the function's stays on the host, and launches kernels again."""
    has_computed_lengths: bool = False
    """Whether the length of a result is worked out from the data, as that of `x[x > 0]` is."""


def write_ports(
    function: Callable[..., Any],
    arguments: Mapping[str, Any],
    operation: str,
    backends: Collection[str] = (),
) -> Ports:
    """Write the ports, by default for all libraries. Arrays are inputs, and the rest parameters.

    Raises UnportableError, with the user's line, if the function cannot be traced.
    """
    writers = [writer for writer in WRITERS if not backends or writer.backend in backends]
    try:
        subject, _, parts = subject_and_parts(function, arguments, operation, writers)
    except UnportableDtypeError as error:
        return Ports("", {writer.backend: str(error) for writer in writers})
    except (Refusal, RecursionError) as error:
        raise explained(function, error) from None
    known = subject.recording.known
    output_lengths = [length for output in subject.schedule.outputs for length in output.shape]
    return Ports(
        "\n".join(fitted(paragraphs(*parts, gap=2))) + "\n",
        {},
        _goes_by_rows(subject),
        subject.trace.step_counts,
        f"{subject.stem}_globals",
        large_tables(subject),
        tuple(frozenset(length.names) for length in known.axes.values()),
        frozenset(known.parameters[name] for name in known.fixed),
        _has_users_loop(subject.schedule.steps),
        any(length.names & subject.recording.computed_names for length in output_lengths),
    )


def subject_and_parts(
    function: Callable[..., Any],
    arguments: Mapping[str, Any],
    operation: str,
    writers: Sequence[type[PortWriter]],
    unrolls: bool = True,
) -> tuple[PortSubject, bool, list[Lines]]:
    """Return the subject, whether ints may stand for floats, and the paragraphs of the ports."""
    try:
        subject = PortSubject(operation, trace(function, arguments, unrolls))
        _require_kernel(subject)
        takes_either = _takes_either(function, arguments, subject)
        return subject, takes_either, _parts(subject, writers, takes_either)
    except (Refusal, RecursionError, UnportableError) as error:
        is_too_long = isinstance(error, RecursionError) or TOO_LONG in str(error)
        if not (unrolls and is_too_long):
            raise
    # Nested loops that are each short enough to unroll may be too long together.
    return subject_and_parts(function, arguments, operation, writers, unrolls=False)


def host_steps_in(subject: PortSubject) -> list[HostStep]:
    return [s for s in all_statements(subject.trace.program.body) if type(s) is HostStep]


def _has_users_loop(steps: list[Step]) -> bool:
    return any(
        (isinstance(step.statement, Loop) and step.statement.is_users)
        or any(map(_has_users_loop, step.blocks))
        for step in steps
        if isinstance(step, ControlFlow)
    )


def _require_kernel(subject: PortSubject) -> None:
    """Refuse a function whose kernels would only hand arrays to its host steps and back."""
    has_work = subject.has_kernel_work or library_calls_in(subject)
    if (steps := host_steps_in(subject)) and not has_work:
        raise UnportableError(
            f"{steps[0].label}, has no port, and nothing else is left for a kernel"
        )


def _tables(subject: PortSubject) -> dict[str, Array]:
    used = buffers_in(subject.schedule.steps)
    return {
        buffer.name: table for buffer, table in subject.schedule.tables.items() if buffer in used
    }


def large_tables(subject: PortSubject) -> dict[str, Array]:
    return {k: table for k, table in _tables(subject).items() if table.size > MAX_WRITTEN_TABLE}


def _parts(
    subject: PortSubject, kinds: Sequence[type[PortWriter]], takes_either: bool
) -> list[Lines]:
    writers = [kind(subject) for kind in kinds]
    numbers, shared = shared_parts(subject, writers, takes_either)
    return [*shared, *(writer.text(numbers) for writer in writers)]


def shared_parts(
    subject: PortSubject, writers: Sequence[PortWriter], takes_either: bool
) -> tuple[list[str], list[Lines]]:
    """Return the numbers that the guard returns, and the text of the small tables and the guard."""
    known, used = subject.recording.known, set().union(*(w.numbers_used for w in writers))
    static = [*known.free_axes, *subject.recording.guards.derived.values(), *known.parameters]
    numbers = [name for name in static if name in used]
    guard = guard_function(subject, numbers, takes_either)
    small = [
        f'"{name}": np.array({source_of(table.tolist())}, {numpy_type(table.dtype)}),'
        for name, table in _tables(subject).items()
        if table.size <= MAX_WRITTEN_TABLE
    ]
    tables = [f"{subject.stem}_tables = {{", *indented(small), "}"] if small else []
    return numbers, [tables, guard]


def _takes_either(
    function: Callable[..., Any], arguments: Mapping[str, Any], subject: PortSubject
) -> bool:
    """Return whether the ports come out the same with ints for parameters as with floats."""
    known, integers = subject.recording.known, subject.recording.integer_parameters
    free = [
        own
        for name, own in known.parameters.items()
        if type(arguments[own]) in (int, float) and name not in known.fixed | integers
    ]
    if host_steps_in(subject):  # Tracing again would repeat their work, and dtypes may differ.
        return not free

    def text(own: PortSubject) -> list[Lines]:
        return _parts(own, [PycudaWriter], True)

    for kind in int, float:
        if all(type(arguments[name]) is kind for name in free):
            continue
        # These are distinct and above zero, so that dividing by one, or by a difference, works.
        others = {name: kind(position) for position, name in enumerate(free, 2)}
        try:
            other = PortSubject(
                subject.operation,
                trace(function, {**arguments, **others}, known.unrolls_short_loops),
            )
            if text(other) != text(subject):
                return False
        except (Refusal, UnportableError):
            return False
    return True


def _goes_by_rows(subject: PortSubject) -> bool:
    """Return whether each row of an image comes from that row of the inputs, in every call."""
    schedule, guards = subject.schedule, subject.recording.guards
    if len(schedule.steps) != 1 or not schedule.kernels or schedule.tables:
        return False
    (kernel,) = schedule.kernels
    assert isinstance(kernel, FusedKernel)
    if guards.conditions or subject.recording.known.fixed or kernel.reductions:
        return False
    if len(kernel.shape) != 2 or kernel.written_buffers != schedule.outputs[:1]:
        return False
    here, height = axis_symbols(kernel.shape), kernel.shape[0].names | {"row"}
    numbers = [node.detail[0] for node in kernel.nodes if node.op == "number"]
    indices = [index for node in kernel.nodes if node.op != "load" for index in node.indices]
    return (
        schedule.outputs[0].shape == kernel.shape
        and not height & names_in(" ".join([*guards.derived, *guards.fallible, *numbers]))
        and not any(index.names & height for index in indices)
        and all(here in {*pairwise(load.detail[0].position)} for load in kernel.loads)
        and all(kernel.shape in {*pairwise(buffer.shape)} for buffer in schedule.inputs)
    )
