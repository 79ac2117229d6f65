"""Ask the compiler for a function's ports. A failure becomes a reason, and never stops the run."""

from collections.abc import Mapping
from types import ModuleType
from typing import NamedTuple

import numpy as np

from kernelmatch.compiler import UnportableError, write_ports
from kernelmatch.core.definitions import Implementation
from kernelmatch.core.libraries import PORTED_BACKENDS
from kernelmatch.core.tracebacks import describe_error
from kernelmatch.functions.function_info import FunctionInfo
from kernelmatch.functions.loading import Function, source_location
from kernelmatch.functions.timeout import TooSlowError, cpu_time_limit
from kernelmatch.plugins.loader import definitions_in

PORTED = "ported"
"""This is the name of every generated implementation."""
PORT_IMPORTS = "import numpy as np\n\nimport kernelmatch as km\n"
_MAX_TRACE_SECONDS = 10.0


class GeneratedPorts(NamedTuple):
    """The source of a function's ports, and the implementations that it declares."""

    text: str
    implementations: list[Implementation]
    refused: Mapping[str, str]
    """This gives the reason for each backend that has no port."""
    by_rows: bool = False
    """Whether the trace shows that each row of the result needs only that row of the inputs."""
    step_counts: tuple[str, ...] = ()
    """The integer parameters that limit a loop, so that a smaller value makes a shorter call."""


def generate_ports(info: FunctionInfo, function: Function, operation: str) -> GeneratedPorts:
    """Trace the function on its examples, and write ports that implement the named operation."""
    location = source_location(info.name, function)
    try:
        with cpu_time_limit(_MAX_TRACE_SECONDS), np.errstate(all="ignore"):
            ports = write_ports(function, info.arguments.values, operation)
        implementations = _implementations_in(ports.text)
        return GeneratedPorts(
            ports.text, implementations, dict(ports.refused), ports.by_rows, ports.step_counts
        )
    except UnportableError as error:
        reason = str(error)
    except TooSlowError:
        reason = f"{location} has too many steps to be traced, so it has no port"
    except Exception as error:
        reason = f"{location} could not be traced, so it has no port: {describe_error(error)[0]}"
    return GeneratedPorts("", [], dict.fromkeys(PORTED_BACKENDS, reason))


def _implementations_in(source: str) -> list[Implementation]:
    module = ModuleType("ports")
    exec(compile(f"{PORT_IMPORTS}\n{source}", "<ports>", "exec"), vars(module))
    return [found for found in definitions_in(module) if isinstance(found, Implementation)]
