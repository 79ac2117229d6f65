"""Ask the compiler for a function's ports. A failure becomes a reason, and never stops the run."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, BinaryIO, NamedTuple
from zipfile import ZipFile

import numpy as np

from kernelmatch.core.arrays import Array
from kernelmatch.core.definitions import Implementation
from kernelmatch.core.libraries import PORTED_BACKENDS
from kernelmatch.core.randomness.generators import GENERATORS_GLOBAL, Generators
from kernelmatch.core.randomness.reseeding import generators_used_by
from kernelmatch.core.tracebacks import describe_error
from kernelmatch.functions.function_info import FunctionInfo
from kernelmatch.functions.loading import Function, source_location
from kernelmatch.functions.timeout import TooSlowError, cpu_time_limit
from kernelmatch.functions.trace_facts import TraceFacts
from kernelmatch.plugins.loader import definitions_in

if TYPE_CHECKING:
    from kernelmatch.compiler import Ports

PORTED = "ported"
"""This is the name of every generated implementation."""
PORT_IMPORTS = "import numpy as np\n\nimport kernelmatch as km\n"
GLOBALS_SUFFIX = ".globals.npz"
_MAX_TRACE_SECONDS = 25.0
"""The trace function that enforces this makes the compiler about three times as slow."""


class GeneratedPorts(NamedTuple):
    """The source of a function's ports, and the implementations that it declares."""

    text: str
    implementations: list[Implementation]
    refused: Mapping[str, str]
    """This gives the reason for each backend that has no port."""
    by_rows: bool = False
    """Whether the trace shows that each row of the result needs only that row of the inputs."""
    facts: TraceFacts = TraceFacts()
    """The numeric parameters on which the end of a loop depends."""
    global_arrays: Mapping[str, Array] = {}
    """The function's globals that are too large to be written out in the text."""
    globals_name: str = ""

    def text_for_file(self) -> str:
        """Return the text, for a file that has the global arrays beside it if there are any."""
        if not self.global_arrays:
            return self.text
        path = f'__file__.removesuffix(".py") + "{GLOBALS_SUFFIX}"'
        return f"{self.globals_name} = dict(np.load({path}))\n\n\n{self.text}"

    def write(self, file: Path, header: str) -> None:
        file.write_text(header + self.text_for_file(), encoding="utf-8")
        if self.global_arrays:
            with file.with_suffix(GLOBALS_SUFFIX).open("wb") as stream:
                save_arrays(self.global_arrays, stream)


def save_arrays(arrays: Mapping[str, Array], stream: BinaryIO) -> None:
    """Write an .npz file. `np.savez` would mistake an array named `file` for its own argument."""
    with ZipFile(stream, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)


def generate_ports(
    info: FunctionInfo, function: Function, operation: str, backends: Sequence[str] = ()
) -> GeneratedPorts:
    """Trace the function on its examples, and write ports that implement the named operation."""
    # Every process of a run loads this module, and only one of them needs the compiler.
    from kernelmatch.compiler import UnportableError, write_ports

    location = source_location(info.name, function)
    try:
        with cpu_time_limit(_MAX_TRACE_SECONDS), np.errstate(all="ignore"):
            ports = write_ports(function, info.arguments.values, operation, backends)
        implementations = _implementations_in(ports)
        give_generators(implementations, generators_used_by(function, info.arguments.parameters))
        return GeneratedPorts(
            ports.text,
            implementations,
            dict(ports.refused),
            ports.by_rows,
            TraceFacts(
                ports.step_counts,
                ports.free_axes,
                ports.fixed_parameters,
                may_repeat_passes=ports.has_host_loop or not ports.text,
                has_computed_lengths=ports.has_computed_lengths,
            ),
            ports.globals,
            ports.globals_name,
        )
    except UnportableError as error:
        reason = str(error)
    except TooSlowError:
        reason = f"{location} has too many steps to be traced, so it has no port"
    except Exception as error:
        reason = f"{location} could not be traced, so it has no port: {describe_error(error)[0]}"
    return GeneratedPorts("", [], dict.fromkeys(backends or PORTED_BACKENDS, reason))


def give_generators(ports: Iterable[Implementation], generators: Generators | None) -> None:
    """Put the function's generators where the text of its ports looks for them."""
    for port in ports:
        port.build.__globals__[GENERATORS_GLOBAL] = generators


def _implementations_in(ports: "Ports") -> list[Implementation]:
    module = ModuleType("ports")
    vars(module)[ports.globals_name] = ports.globals
    exec(compile(f"{PORT_IMPORTS}\n{ports.text}", "<ports>", "exec"), vars(module))
    return [found for found in definitions_in(module) if isinstance(found, Implementation)]
