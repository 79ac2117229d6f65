"""A studied function's definitions: its operation, its examples, and its way into each library."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial, update_wrapper
from pathlib import Path

from kernelmatch.backends import backend_class, open_backend
from kernelmatch.backends.numpy_adapter import by_name
from kernelmatch.core.definitions import Definition, Device, Implementation, Kernel
from kernelmatch.core.errors import Unsupported
from kernelmatch.core.identity import ImplementationId
from kernelmatch.core.libraries import BACKENDS
from kernelmatch.core.plain_functions import PlainFunction
from kernelmatch.functions.finding import Function, load_function
from kernelmatch.functions.study import FunctionStudy
from kernelmatch.workloads.storage import fetch_any

PORTED = "ported"


@dataclass(frozen=True)
class Handover:
    """What lies beside an adopted function's plug-in, with the large examples in mapped files."""

    source: PlainFunction
    study: FunctionStudy
    refused: Mapping[str, str]
    """Why a backend has no port."""
    device: str | None


def definitions_beside(plugin: str) -> list[Definition]:
    handover: Handover = fetch_any(Path(plugin).parent)
    function = load_function(handover.source)
    return definitions_for(handover.study, function, handover.refused, handover.device)


def definitions_for(
    study: FunctionStudy, function: Function, refused: Mapping[str, str], device: str | None
) -> list[Definition]:
    """All but the ports that were written."""
    return [
        study.operation(function),
        *study.datasets(),
        *(_route(each, study, function, device) for each in routes_of(study.name)),
        *(_refusal(ImplementationId(study.name, b, PORTED), why) for b, why in refused.items()),
    ]


def routes_of(operation: str) -> list[ImplementationId]:
    return [
        ImplementationId(operation, backend.name, route)
        for backend in map(backend_class, BACKENDS)
        for route in (backend.route, backend.serial_route)
        if route
    ]


def _route(
    name: ImplementationId, study: FunctionStudy, function: Function, chosen: str | None
) -> Implementation:
    dtypes = [each.dtype for each in study.behaviour.form.outputs]

    def build(device: Device) -> Kernel:
        backend = open_backend(name.backend, chosen)
        if name.name == backend.serial_route:
            adapt = partial(by_name, function) if study.is_direct else study.as_kernel
            return backend.take_serial(function, adapt, dtypes)
        if study.is_direct:
            return backend.take(function, dtypes)
        return backend.take_adapted(function, study.as_kernel, dtypes)

    # The report shows the wrapped function as the implementation's source.
    update_wrapper(build, function, assigned=(), updated=())
    return Implementation(*name[:3], build, returns=True)


def _refusal(name: ImplementationId, why: str) -> Implementation:
    def build(device: Device) -> Kernel:
        raise Unsupported(why)

    return Implementation(*name[:3], build, is_refusal=True)
