"""Writes one library's port for a module that runs without the harness.

It has the kernels and the host's code of a plug-in's port, but allocates and returns its results.
The names that a plug-in takes from `km` are defined in the module itself.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kernelmatch.backends.routines.base import Routines
from kernelmatch.backends.routines.cuda import CudaRoutines
from kernelmatch.compiler.codegen.layout import (
    Lines,
    as_tuple,
    fitted,
    indented,
    paragraphs,
    quoted,
    without_prefix,
)
from kernelmatch.compiler.codegen.libraries import WRITERS
from kernelmatch.compiler.codegen.library_calls import library_calls_in
from kernelmatch.compiler.codegen.subject import PortSubject
from kernelmatch.compiler.ports import host_steps_in, large_tables, shared_parts, subject_and_parts
from kernelmatch.compiler.tracing.trace import trace
from kernelmatch.core.arrays import Array
from kernelmatch.core.errors import KernelmatchError


@dataclass(frozen=True)
class StandalonePort:
    """The top-level definitions of a port, and what the module around them must provide."""

    definitions: list[str]
    imports: Lines
    guard_name: str
    """This function takes the inputs and then the parameters, and returns the port's numbers."""
    builder_name: str
    """This one takes a device. Its result takes the inputs and then those numbers."""
    tuned: list[str]
    """The module must define these, such as `threads`."""
    globals_name: str
    globals: dict[str, Array]
    on_host: list[str]
    """The calls that always run in NumPy."""
    names: set[str]


def write_standalone_port(
    function: Callable[..., Any],
    arguments: Mapping[str, Any],
    name: str,
    backend: str,
    routines: Routines,
    result_forms: Sequence[str],
    taken: Collection[str] = (),
) -> StandalonePort:
    """Write the port of a function that `write_ports` takes.

    Each result is returned in its form, which is Python with `{}` for the array on the device.
    `routines` shows which library calls can run on this machine's device.
    """
    (kind,) = (writer for writer in WRITERS if writer.backend == backend)
    first, takes_either, _ = subject_and_parts(function, arguments, name, [kind])
    traced = trace(function, arguments, first.recording.known.unrolls_short_loops)
    subject = PortSubject(name, traced, is_standalone=True, taken=taken)
    writer = kind(subject)
    numbers, shared = shared_parts(subject, [writer], takes_either)

    formals = [*(buffer.name for buffer in subject.schedule.inputs), *numbers]
    if len(result_forms) != len(traced.program.returned):
        raise KernelmatchError(
            f"{name} has a list of numbers among its results that no port can make; "
            "turn it into an array or a tuple"
        )
    pairs = zip(result_forms, traced.program.returned, strict=True)
    results = [form.format(source) for form, source in pairs]
    body = writer.builder_body(
        [f"def kernel({', '.join(formals)}):"], [f"return {as_tuple(results)}"]
    )
    builder = [
        f"def {writer.builder_name}(device):",
        *indented(paragraphs(_opening_library(subject, routines), body)),
    ]
    kernels = writer.kernel_source() if writer.elements else []
    parts = [
        [without_prefix(line, "km.") for line in part] for part in (*shared, builder, *kernels)
    ]
    others, library = writer.imports_for([line for part in parts for line in part])
    lacking = (call for call in library_calls_in(subject) if routines.lacking_library(call.routine))
    return StandalonePort(
        ["\n".join(fitted(part)) for part in parts if part],
        others + library,
        f"{subject.stem}_numbers",
        writer.builder_name,
        writer.tuned(),
        f"{subject.stem}_globals",
        large_tables(subject),
        [*dict.fromkeys(step.label for step in (*host_steps_in(subject), *lacking))],
        set(subject.recording.namespace.taken),
    )


def _opening_library(subject: PortSubject, routines: Routines) -> Lines:
    """A routine that was verified on the device must not move to the host on another machine."""
    used = dict.fromkeys(call.routine for call in library_calls_in(subject))
    if not used:
        return []
    stream = ", device.stream_handle" if isinstance(routines, CudaRoutines) else ""
    needed = [quoted(routine) for routine in used if not routines.lacking_library(routine)]
    opening = [f"library = {type(routines).__name__}(device{stream})"]
    return [*opening, f"library.require({', '.join(needed)})"] if stream and needed else opening
