"""Turn a user's other versions of a plain function into ordinary implementations of it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from kernelmatch.backends import open_backend
from kernelmatch.backends.abilities.numpy_compiler import (
    with_converted_results,
    with_parameters_by_name,
)
from kernelmatch.backends.base import Backend
from kernelmatch.backends.function_copier import package_name
from kernelmatch.backends.host import convert_host_result
from kernelmatch.core.call_log import note_cast
from kernelmatch.core.definitions import Device, Implementation, Kernel
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.flat_function import FlatFunction, users_function
from kernelmatch.core.ids import ImplementationId
from kernelmatch.core.libraries import BACKENDS, BASELINE_BACKEND, library_named
from kernelmatch.core.plain_functions import PlainFunction, Rival, claim_name
from kernelmatch.core.plugin_cwd import in_plugin_cwd
from kernelmatch.functions.flattening import flattened_arguments
from kernelmatch.functions.function_info import FunctionInfo
from kernelmatch.functions.loading import Function, FunctionLoader, with_absolute_path
from kernelmatch.functions.rival_arguments import UsualCall, called_like
from kernelmatch.functions.straight_code import straight_kernel
from kernelmatch.plugins.library_search import library_modules_used

_GPU_LIBRARIES = (
    *("cupy", "cupyx", "pycuda", "pyopencl", "numba.cuda", "torch", "jax"),
    *("cuda", "cudf", "taichi", "tensorflow", "triton", "warp"),
)


@dataclass(frozen=True)
class NamedRival:
    """A rival with the backend and the name that it runs under."""

    id: ImplementationId
    function: PlainFunction
    gpu_library: str
    """The GPU library that it calls by itself although it gets NumPy's arrays, if there is one."""
    settings: frozenset[str]
    """The names that the user set or varied."""


@in_plugin_cwd()
def name_rivals(
    rivals: Sequence[Rival],
    operation: str,
    taken: Sequence[ImplementationId],
    settings: Collection[str],
    loader: FunctionLoader,
) -> tuple[NamedRival, ...]:
    """Load each rival, to see what it is. One whose name is taken gets a number."""
    named: list[NamedRival] = []
    for rival in rivals:
        plain = with_absolute_path(rival.function)
        function = loader.load(plain)
        is_jitted = package_name(type(function)) == "numba"
        backend = "numba-cpu" if is_jitted and rival.backend == BASELINE_BACKEND else rival.backend
        others = (*taken, *(other.id for other in named))
        name = claim_name(plain.name, {own.name for own in others if own.backend == backend})
        gpu_library = _gpu_library_of(function) if library_named(backend).is_host else ""
        rival_id = ImplementationId(operation, backend, name)
        named.append(NamedRival(rival_id, plain, gpu_library, frozenset(settings)))
    return tuple(named)


def _gpu_library_of(function: Function) -> str:
    modules = library_modules_used(function)
    used = (name for name in _GPU_LIBRARIES for own in modules if f"{own}.".startswith(f"{name}."))
    return next(used, "")


def rival_implementations(
    rivals: Sequence[NamedRival],
    info: FunctionInfo,
    function: Function,
    loader: FunctionLoader,
    device: str | None,
) -> list[Implementation]:
    return [
        Implementation(
            *rival.id[:3],
            _RivalBuilder(rival, info, function, loader, device),
            returns=True,
            is_rival=True,
            gpu_library=rival.gpu_library,
        )
        for rival in rivals
    ]


@dataclass(frozen=True, eq=False)
class _RivalBuilder:
    """Builds a rival's kernel. It loads the rival late, since few workers need its library."""

    rival: NamedRival
    info: FunctionInfo
    function: Function
    loader: FunctionLoader
    device_name: str | None

    @property
    def __wrapped__(self) -> Function:
        """The rival itself, which reports show as the implementation's source."""
        with in_plugin_cwd():
            return self.loader.load(self.rival.function)

    def __call__(self, device: Device) -> Kernel:
        info, backend = self.info, open_backend(self.rival.id.backend, self.device_name)
        flat, own_code = info.with_flat_results(self.function), users_function(self.function)
        given = {*info.arguments.given, *flattened_arguments(self.function)}
        usual = UsualCall(info.name, own_code, info.arguments.values, given, self.rival.settings)
        call = called_like(usual, self.__wrapped__, self.rival.id.name)
        if info.behaviour.container is dict and flat is own_code:
            call = _with_results_by_key(call, info.behaviour.result_keys)
        if isinstance(flat, FlatFunction):
            kernel = straight_kernel(info, flat, call)
        elif info.has_kernel_signature:
            kernel = with_parameters_by_name(own_code, call)
        else:
            kernel = info.as_kernel(call)
        dtypes = [spec.dtype for spec in info.behaviour.signature.outputs]
        kernel = backend.settings.specialised_to_each_size(kernel)
        return with_converted_results(kernel, dtypes, partial(_convert_result, backend))


def _with_results_by_key(rival: Function, keys: Sequence[Any]) -> Function:
    """Results are compared in order, and the rival's dict may have another."""

    def call(*args: Any, **kwargs: Any) -> Any:
        returned = rival(*args, **kwargs)
        if not isinstance(returned, Mapping) or returned.keys() != set(keys):
            raise KernelmatchError(f"it must return a dict with the keys {list(keys)}")
        return tuple(returned[key] for key in keys)

    return call


def _convert_result(
    backend: Backend, result: Any, dtype: np.dtype[Any], inputs: Sequence[Any]
) -> Any:
    """Give a result the function's dtype, but only where that could not hide a wrong value."""
    on_host = backend.shares_host_memory
    if isinstance(result, np.generic) or (on_host and isinstance(result, np.ndarray | list)):
        own_dtype = np.asarray(result).dtype.newbyteorder("=")
    elif backend.arrays.is_array(result):
        own_dtype = backend.arrays.layout_of(result).dtype
    elif isinstance(result, np.ndarray):
        raise KernelmatchError(
            f"it returns a NumPy array, though it was given the arrays of {backend.name}; return "
            "one of those, or give the rival without a library if it does its own transfers"
        )
    elif on_host and (library := _library_of_array(result)):
        raise KernelmatchError(
            f"it returns an array of {library}, though it was given NumPy's; give it with its "
            f"library, as --rival {library}=FILE.py:NAME or rivals={{{library!r}: ...}}"
        )
    else:
        return result
    if own_dtype != dtype and _keeps_values(own_dtype, dtype):
        note_cast(own_dtype, dtype)
        own_dtype = dtype
        if not (on_host or isinstance(result, np.generic)):
            return backend.arrays.cast(result, dtype)
    return convert_host_result(result, own_dtype, inputs)


def _library_of_array(value: Any) -> str:
    package = package_name(type(value)).removesuffix("lib")  # JAX's arrays are jaxlib's.
    return package if package in BACKENDS else ""


def _keeps_values(source: np.dtype[Any], target: np.dtype[Any]) -> bool:
    """Rounding is left to the tolerance. Numba, for one, makes float64 of `float32_array * 0.5`."""
    return source.kind == target.kind in "fc" or np.can_cast(source, target)
