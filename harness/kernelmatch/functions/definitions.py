"""A studied function's definitions: its operation, its examples, and its way into each library."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import update_wrapper
from pathlib import Path

from kernelmatch.backends import backend_class, open_backend
from kernelmatch.core.definitions import Definition, Device, Implementation, Kernel
from kernelmatch.core.errors import Unsupported
from kernelmatch.core.ids import ImplementationId
from kernelmatch.core.libraries import BACKENDS
from kernelmatch.core.plain_functions import PlainFunction
from kernelmatch.functions.function_info import FunctionInfo
from kernelmatch.functions.loading import Function, load_function
from kernelmatch.workloads.problem_store import load_mapped

PORTED = "ported"


@dataclass(frozen=True)
class StoredFunction:
    """What lies beside an adopted function's plug-in, with the large examples in mapped files."""

    source: PlainFunction
    study: FunctionInfo
    refused: Mapping[str, str]
    """Why a backend has no port."""
    device: str | None


def load_stored_definitions(plugin: str) -> list[Definition]:
    handover: StoredFunction = load_mapped(Path(plugin).parent)
    function = load_function(handover.source)
    return function_definitions(handover.study, function, handover.refused, handover.device)


def function_definitions(
    study: FunctionInfo, function: Function, refused: Mapping[str, str], device: str | None
) -> list[Definition]:
    """All but the ports that were written."""
    return [
        study.operation(function),
        *study.datasets(),
        *(
            _route(each, study, function, device)
            for each in unported_implementation_ids(study.name)
        ),
        *(_refusal(ImplementationId(study.name, b, PORTED), why) for b, why in refused.items()),
    ]


def unported_implementation_ids(operation: str) -> list[ImplementationId]:
    return [
        ImplementationId(operation, backend.name, route)
        for backend in map(backend_class, BACKENDS)
        for route in (backend.as_is_name, backend.serial_name)
        if route
    ]


def _route(
    name: ImplementationId, study: FunctionInfo, function: Function, chosen: str | None
) -> Implementation:
    dtypes = [each.dtype for each in study.behaviour.signature.outputs]

    def build(device: Device) -> Kernel:
        backend = open_backend(name.backend, chosen)
        assert backend.numpy_compiler is not None
        adapt = None if study.has_kernel_signature else study.as_kernel
        is_serial = name.name == backend.serial_name
        return backend.numpy_compiler.compile(function, dtypes, adapt, serial=is_serial)

    # The report shows the wrapped function as the implementation's source.
    update_wrapper(build, function, assigned=(), updated=())
    return Implementation(*name[:3], build, returns=True)


def _refusal(name: ImplementationId, why: str) -> Implementation:
    def build(device: Device) -> Kernel:
        raise Unsupported(why)

    return Implementation(*name[:3], build, is_refusal=True)
