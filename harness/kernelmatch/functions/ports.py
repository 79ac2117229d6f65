"""Asking for a function's ports, where no trouble with them may stop the run."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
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
from kernelmatch.verification.halo import require_true_halo
from kernelmatch.verification.shape_inference import infer_shape_rule

HEADER = "import numpy as np\n\nimport kernelmatch as km\n"
_SECONDS_TO_TRACE = 10.0


class GeneratedPorts(NamedTuple):
    text: str
    implementations: list[Implementation]
    refused: Mapping[str, str]
    by_rows: bool = False


def generate_ports(study: FunctionInfo, function: Function, operation: str) -> GeneratedPorts:
    place = source_location(study.name, function)
    try:
        with cpu_time_limit(_SECONDS_TO_TRACE), np.errstate(all="ignore"):
            ports = write_ports(function, study.arguments.values, operation)
        return GeneratedPorts(
            ports.text, _declared_by(ports.text), dict(ports.refused), ports.by_rows
        )
    except UnportableError as error:
        why = str(error)
    except TooSlowError:
        why = f"{place} has too many steps to be traced, so it has no port"
    except Exception as error:
        why = f"{place} could not be traced, so it has no port: {describe_error(error)[0]}"
    return GeneratedPorts("", [], dict.fromkeys(PORTED_BACKENDS, why))


def with_by_rows_if_true(
    study: FunctionInfo, function: Function, ports: GeneratedPorts
) -> FunctionInfo:
    """What the trace shows is tried on the function too, since its user could not mend a claim."""
    if ports.by_rows and study.dims.is_image and not study.known_layout:
        claiming = replace(study, by_rows=True)
        with suppress(Exception):
            operation = claiming.operation(function)
            require_true_halo(operation, infer_shape_rule(operation), {})
            return claiming
    return study


def _declared_by(text: str) -> list[Implementation]:
    module = ModuleType("ports")
    exec(compile(f"{HEADER}\n{text}", "<ports>", "exec"), vars(module))
    return [each for each in definitions_in(module) if isinstance(each, Implementation)]
