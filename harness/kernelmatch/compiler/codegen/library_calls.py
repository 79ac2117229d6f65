"""The lines by which a port hands a product, a transform, a sort or linear algebra to a library."""

from collections.abc import Mapping

from kernelmatch.compiler.codegen.layout import Lines, as_tuple, quoted
from kernelmatch.compiler.codegen.subject import PortSubject
from kernelmatch.compiler.ir.statements import LibraryCall, all_statements
from kernelmatch.compiler.ir.values import Value
from kernelmatch.compiler.kernels.expressions import DeviceBuffer


def library_calls_in(subject: PortSubject) -> list[LibraryCall]:
    return [s for s in all_statements(subject.trace.program.body) if isinstance(s, LibraryCall)]


def opening_library(subject: PortSubject, backend: str) -> Lines:
    """Return the builder's line that defines `library`, if the port needs that."""
    routines = [*dict.fromkeys(quoted(call.routine) for call in library_calls_in(subject))]
    only_work = "" if subject.has_kernel_work else f", only_work={as_tuple(routines)}"
    return [f'library = km.library_routines("{backend}", device{only_work})'] if routines else []


def calling_library(call: LibraryCall, buffers: Mapping[Value, DeviceBuffer]) -> Lines:
    pairs = zip((call.result, *call.arrays.values()), call.shapes, strict=True)
    arrays = [f"({buffers[value].name}, {as_tuple(map(str, shape))})" for value, shape in pairs]
    options = [f"{name}={source}" for name, source in call.options.items()]
    arguments = [quoted(call.routine), quoted(call.label), *arrays, *options]
    return [f"library.call({', '.join(arguments)})"]
