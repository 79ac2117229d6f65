"""Build the plug-in definitions of an analysed function, apart from its generated ports.

These are its operation, its examples as a dataset, and its as-is implementations. An as-is
implementation hands the unchanged NumPy code to a library, as `cupy/as_is` and `jax/jit` do.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import update_wrapper
from pathlib import Path

from kernelmatch.backends import backend_class, open_backend
from kernelmatch.core.definitions import Definition, Device, Implementation, Kernel
from kernelmatch.core.errors import Unsupported
from kernelmatch.core.flat_function import FlatFunction, users_function
from kernelmatch.core.ids import ImplementationId
from kernelmatch.core.libraries import BACKENDS, BASELINE_BACKEND
from kernelmatch.core.plain_functions import PlainFunction
from kernelmatch.functions.function_info import FunctionInfo
from kernelmatch.functions.loading import Function, load_function, unpickle_if_flat
from kernelmatch.functions.ports import PORTED
from kernelmatch.functions.straight_code import as_straight_code
from kernelmatch.workloads.problem_store import load_mapped

_BYTECODE_COMPILERS = ("torch",)
"""These refuse any branch on data, and would refuse our own checks of a flat function as well."""


@dataclass(frozen=True)
class StoredFunction:
    """The record saved beside a function's generated plug-in, which each worker loads again."""

    plain: PlainFunction
    info: FunctionInfo
    refused_ports: Mapping[str, str]
    device: str | None
    pickled_flat: bytes = b""


def load_stored_definitions(plugin_file: str) -> list[Definition]:
    """Return the definitions of the StoredFunction beside this file. Generated plug-ins call it."""
    stored: StoredFunction = load_mapped(Path(plugin_file).parent)
    info, function = stored.info, unpickle_if_flat(stored.pickled_flat, load_function(stored.plain))
    implementations = unported_implementations(info, function, stored.refused_ports, stored.device)
    return [info.operation(function), *info.datasets(), *implementations]


def unported_implementations(
    info: FunctionInfo, function: Function, refused_ports: Mapping[str, str], device: str | None
) -> list[Implementation]:
    """Return the as-is implementations, and for each refused port one that gives the reason."""
    as_is = [_as_is(name, info, function, device) for name in as_is_ids(info.name)]
    refusals = [_refusal(info.name, backend, reason) for backend, reason in refused_ports.items()]
    return as_is + refusals


def as_is_ids(operation: str) -> list[ImplementationId]:
    return [
        ImplementationId(operation, backend.name, name)
        for backend in map(backend_class, BACKENDS)
        for name in (backend.as_is_name, backend.serial_name)
        if name
    ]


def _as_is(
    name: ImplementationId, info: FunctionInfo, function: Function, device_name: str | None
) -> Implementation:
    dtypes = [spec.dtype for spec in info.behaviour.signature.outputs]
    flat, own_code = info.with_flat_results(function), users_function(function)

    def to_kernel(compiled: Function) -> Kernel:
        if isinstance(flat, FlatFunction):
            compiled = as_straight_code(
                flat,
                _in_call_order(info),
                compiled,
                binds_methods=name.backend != BASELINE_BACKEND,
                has_checks=name.backend not in _BYTECODE_COMPILERS,
            )
        return info.as_kernel(compiled)

    def build(device: Device) -> Kernel:
        backend = open_backend(name.backend, device_name)
        assert backend.numpy_compiler is not None
        adapt = None if info.has_kernel_signature and flat is own_code else to_kernel
        is_serial = name.name == backend.serial_name
        return backend.numpy_compiler.compile(own_code, dtypes, adapt, serial=is_serial)

    # This makes reports show the user's function as the implementation's source.
    update_wrapper(build, own_code, assigned=(), updated=())
    return Implementation(name.operation, name.backend, name.name, build, returns=True)


def _in_call_order(info: FunctionInfo) -> list[str]:
    return list(dict.fromkeys([*info.arguments.positional, *info.arguments.values]))


def _refusal(operation: str, backend: str, reason: str) -> Implementation:
    def build(device: Device) -> Kernel:
        raise Unsupported(reason)

    return Implementation(operation, backend, PORTED, build, is_refusal=True)
