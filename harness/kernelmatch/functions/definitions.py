"""Build the plug-in definitions of an analysed function, apart from its generated ports.

These are its operation, its examples as a dataset, and its as-is implementations. An as-is
implementation hands the unchanged NumPy code to a library, as `cupy/as_is` and `jax/jit` do.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import update_wrapper
from pathlib import Path
from typing import Any

from kernelmatch.backends import backend_class, open_backend
from kernelmatch.backends.abilities.numpy_compiler import RefusedError
from kernelmatch.backends.numba_shared.fingerprint import is_dispatcher
from kernelmatch.backends.numpy_swapper import NO_DRAWS
from kernelmatch.core.definitions import Definition, Device, Implementation, Kernel
from kernelmatch.core.errors import Unsupported
from kernelmatch.core.flat_function import FlatFunction, users_function
from kernelmatch.core.ids import ImplementationId
from kernelmatch.core.libraries import BACKENDS, BASELINE_BACKEND, PORTED_BACKENDS
from kernelmatch.core.plain_functions import PlainFunction
from kernelmatch.core.randomness.generators import generators_among
from kernelmatch.core.randomness.search import find_random_uses
from kernelmatch.functions.array_work import works_on_arrays
from kernelmatch.functions.function_info import FunctionInfo
from kernelmatch.functions.loading import Function, FunctionLoader, unpickle_if_flat
from kernelmatch.functions.ports import PORTED
from kernelmatch.functions.rivals import NamedRival, rival_implementations
from kernelmatch.functions.straight_code import straight_kernel
from kernelmatch.plugins.chains.implementations import SERIAL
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
    rivals: tuple[NamedRival, ...] = ()


def load_stored_definitions(plugin_file: str) -> list[Definition]:
    """Return the definitions of the StoredFunction beside this file. Generated plug-ins call it."""
    stored: StoredFunction = load_mapped(Path(plugin_file).parent)
    info, loader = stored.info, FunctionLoader()
    function = unpickle_if_flat(stored.pickled_flat, loader.load(stored.plain))
    implementations = unported_implementations(info, function, stored.refused_ports, stored.device)
    implementations += rival_implementations(stored.rivals, info, function, loader, stored.device)
    return [info.operation(function), *info.datasets(), *implementations]


def unported_implementations(
    info: FunctionInfo, function: Function, refused_ports: Mapping[str, str], device: str | None
) -> list[Implementation]:
    """Return the as-is implementations, and for each refused port one that gives the reason."""
    as_is = [_as_is(name, info, function, device) for name in as_is_ids(info.name)]
    refusals = [_refusal(info.name, backend, reason) for backend, reason in refused_ports.items()]
    return as_is + refusals


def generated_ids(operation: str) -> list[ImplementationId]:
    """Return every implementation that a plain function may get without the user writing it."""
    ported = (ImplementationId(operation, backend, PORTED) for backend in PORTED_BACKENDS)
    return [*as_is_ids(operation), *ported]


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
        if not isinstance(flat, FlatFunction):
            return info.as_kernel(compiled)
        return straight_kernel(
            info,
            flat,
            compiled,
            binds_methods=name.backend != BASELINE_BACKEND,
            has_checks=name.backend not in _BYTECODE_COMPILERS,
        )

    def build(device: Device) -> Kernel:
        backend = open_backend(name.backend, device_name)
        assert backend.numpy_compiler is not None
        adapt = None if info.has_kernel_signature and flat is own_code else to_kernel
        is_serial = name.name == backend.serial_name
        if name.backend == BASELINE_BACKEND:
            return backend.numpy_compiler.compile(own_code, dtypes, adapt)
        is_numba = bool(backend.serial_name)
        if is_dispatcher(own_code) and not is_numba:
            raise RefusedError(
                f"{info.name} is compiled by Numba, which {name.backend} cannot call; to try its "
                f"Python code there, name {info.name}.py_func"
            )
        _require_numpys_draws(name, info, function, is_numba)
        if not (is_numba or info.arguments.arrays):
            _require_array_work(to_kernel(own_code), info)
        kernel = backend.numpy_compiler.compile(own_code, dtypes, adapt, serial=is_serial)
        return kernel if is_numba else _without_generators(kernel, info)

    # This makes reports show the user's function as the implementation's source.
    update_wrapper(build, own_code, assigned=(), updated=())
    return Implementation(name.operation, name.backend, name.name, build, returns=True)


def _require_numpys_draws(
    name: ImplementationId, info: FunctionInfo, function: Function, is_numba: bool
) -> None:
    """Refuse a library that would draw other numbers than NumPy, or only while it compiles.

    Only Numba can draw from NumPy's generators, and only from one that is an argument.
    """
    uses = find_random_uses(function, info.arguments.values)
    # The other libraries are given stand-ins, which refuse a draw in any branch that is taken.
    keeps_numpy = is_numba or name.backend in _BYTECODE_COMPILERS
    if (keeps_numpy and (uses.generators or uses.seeds)) or (info.behaviour.draws and not is_numba):
        raise RefusedError(
            f"{info.name} draws random numbers, and unchanged in {name.backend} it would not get "
            "NumPy's" + ("; pass it a np.random.Generator" if is_numba else "")
        )
    if info.behaviour.draws and name.name != SERIAL and "prange" in uses.names:
        raise RefusedError("threads would draw from one generator, in no fixed order")


def _without_generators(kernel: Kernel, info: FunctionInfo) -> Kernel:
    """Replace the generators that the examples left unused, since other values may use them."""
    unused = dict.fromkeys(generators_among(info.arguments.values), NO_DRAWS)

    def call(*arrays: Any, **parameters: Any) -> Any:
        return kernel(*arrays, **parameters | unused)

    return call if unused else kernel


def _require_array_work(kernel: Kernel, info: FunctionInfo) -> None:
    if not works_on_arrays(_without_generators(kernel, info), info.arguments.values):
        raise RefusedError(
            f"{info.name} takes no array, and computes in Python more than on whole arrays, so "
            "its work would not be done on the device"
        )


def _refusal(operation: str, backend: str, reason: str) -> Implementation:
    def build(device: Device) -> Kernel:
        raise Unsupported(reason)

    return Implementation(operation, backend, PORTED, build, is_refusal=True)
