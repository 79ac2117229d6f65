"""`km.apply` on arrays that are on a device already, and stay there."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from kernelmatch.applying.error_attribution import reference_errors
from kernelmatch.applying.implementation_choice import (
    ChosenImplementation,
    ImplementationPreference,
    choose_for_plan,
)
from kernelmatch.applying.kernel_executor import kernel_executor_for
from kernelmatch.backends import backend_class, backend_class_of, open_backend, to_library_of
from kernelmatch.backends.abilities.interop import library_of
from kernelmatch.backends.base import Backend, DeviceArray
from kernelmatch.core.arrays import Array, is_c_ordered, to_native
from kernelmatch.core.call_signature import ArraySpec
from kernelmatch.core.errors import KernelmatchError, UnavailableError
from kernelmatch.core.libraries import BACKENDS
from kernelmatch.core.selection import is_selected
from kernelmatch.core.units import format_size
from kernelmatch.plugins.catalog import Catalog
from kernelmatch.verification.derived_parameters import derive_parameters_lazily
from kernelmatch.verification.transfers.staged import is_widened_on_device
from kernelmatch.workloads.binding import BoundInput
from kernelmatch.workloads.jobs import Job, JobList

_DLPACK_HOSTS = (1, 3, 11)
"""The CPU, and host memory that CUDA or ROCm has pinned."""


def is_on_device(value: object) -> bool:
    """On any vendor's, whether or not a library here can use it."""
    if isinstance(value, np.ndarray | type):
        return False
    if (own := backend_class_of(value)) and own.interop_class.is_always_on_device:
        return True
    if not hasattr(value, "__dlpack_device__"):
        return hasattr(value, "__cuda_array_interface__")
    try:
        return value.__dlpack_device__()[0] not in _DLPACK_HOSTS
    except (BufferError, ValueError):  # DLPack has no name for it, as with a TPU or several cards.
        return True


def require_writable(target: object) -> None:
    if is_on_device(target):
        own = backend_class_of(target)
        is_read_only = _interface_of(target).get("data", (0, False))[1]
        if not is_read_only and (own is None or own.has_mutable_arrays):
            return
    elif isinstance(target, np.ndarray) and target.flags.writeable:
        return
    raise KernelmatchError(
        "out must be an array that can be written to, or a tuple of them; leave it out to get a "
        "new array"
    )


def _interface_of(array: object) -> dict[str, Any]:
    """Empty if it has no CUDA array interface."""
    try:
        return dict(getattr(array, "__cuda_array_interface__", {}))
    except (RuntimeError, KeyError) as error:
        raise KernelmatchError(
            f"this array of {library_of(array)} cannot be used on its device ({error}); give a "
            "plain numeric one"
        ) from None


def downloaded(value: Any) -> Any:
    """The values of an array on a device. Anything else is returned as it is."""
    if not is_on_device(value):
        return value
    for name in _able_to_borrow(value):
        with suppress(UnavailableError):
            backend = open_backend(
                name, backend_class(name).interop_class.device_of(value)
            ).interop.backend_for(value)
            backend.activate()
            return backend.to_host(_borrowed(backend, "an input", value))
    raise KernelmatchError(
        f"no library here can use this array of {library_of(value)}; give a NumPy array"
    )


def _able_to_borrow(array: Any) -> list[str]:
    """The array's own library comes first."""
    able = [name for name in BACKENDS if backend_class(name).interop_class.can_borrow(array)]
    library = library_of(array)
    return sorted(able, key=lambda n: (not n.startswith(library), backend_class(n).usual_rank))


def host_placeholder(value: Any) -> Any:
    """For an array on a device: one of its shape and dtype, which takes no memory."""
    if isinstance(value, list | tuple) and any(map(is_on_device, value)):
        raise KernelmatchError("these frames are on a device; give the stack as one array")
    if not is_on_device(value):
        return value
    dtype = _interface_of(value).get("typestr") or str(value.dtype).rpartition(".")[2]
    try:
        return np.broadcast_to(np.zeros((), dtype), tuple(value.shape))
    except TypeError:
        raise KernelmatchError(f"NumPy has no dtype {dtype}; cast the array to float32") from None


def choice_where_they_lie(
    catalog: Catalog, plan: JobList, wish: ImplementationPreference, arrays: Sequence[Any]
) -> ChosenImplementation:
    """The arrays' own library, unless it has no kernel or another is asked for."""
    first = next(filter(is_on_device, arrays))
    offered = {each.backend for each in catalog.implementations_of(plan.requested.name)}
    able = [name for name in _able_to_borrow(first) if name in offered]
    if wish.implementation:
        own = [
            x.backend
            for x in catalog.implementations_of(plan.requested.name)
            if is_selected(x.id, (), [wish.implementation])
        ]
        able = [name for name in able if name in own]
    for name in (each for each in able if wish.backend in (None, each)):
        with suppress(UnavailableError):
            device = wish.device or backend_class(name).interop_class.device_of(first)
            choice = choose_for_plan(catalog, plan, replace(wish, backend=name, device=device))
            return replace(choice, backend=choice.backend.interop.backend_for(first))
    raise KernelmatchError(
        f"{wish.backend or wish.implementation or 'no library here'} "
        f"{'cannot' if wish.backend or wish.implementation else 'can'} run "
        f"{plan.requested.name} on an "
        f"array of {library_of(first)} on its device; give a NumPy array"
        + f", or choose from {', '.join(able)}"
        * bool(able and wish.backend)
    )


class _Downloadable:
    """Its values come to the host only if a shape or a derived parameter needs them."""

    def __init__(self, backend: Backend, array: DeviceArray) -> None:
        self._backend, self._array = backend, array
        self.shape, _, self.dtype = backend.arrays.layout_of(array)

    @cached_property
    def values(self) -> Array:
        return self._backend.to_host(self._array)

    def __getitem__(self, index: Any) -> Array:
        return np.asarray(self.values[index])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.values, dtype)


def apply_on_device(
    job: Job, choice: ChosenImplementation, given: Sequence[Any], out: Sequence[Any]
) -> Sequence[Any]:
    operation, backend, stage = choice.operation, choice.backend, kernel_executor_for(choice)
    stage.check_parameters(job.parameters)
    inputs = [
        _input(backend, feed, each, is_updated=feed.name in operation.updates)
        for feed, each in zip(job.inputs, given, strict=True)
    ]
    if any(
        part.name == backend.as_is_name
        for part in choice.implementation.parts or [choice.implementation]
    ):
        # Another library's kernels would add up a True that is stored as 255.
        inputs = [
            backend.to_device(to_native(backend.to_host(x))) if feed.rule.dtype == bool else x
            for feed, x in zip(job.inputs, inputs, strict=True)
        ]
    lazy: list[Any] = [_Downloadable(backend, each) for each in inputs]
    with reference_errors(operation):
        parameters = derive_parameters_lazily(operation, lambda n: lazy[n].values, job.parameters)
    assert parameters is not None
    form = stage.form_for(lazy, parameters)
    targets = [_borrowed(backend, "out", each) if is_on_device(each) else each for each in out]
    is_direct = (
        not (choice.implementation.returns or form.updated_indices or form.returns_scalars)
        and all(map(is_on_device, out))
        and [backend.arrays.layout_of(each)[::2] for each in targets]
        == [s[1:] for s in form.outputs]
        and not any(_overlap(backend, target, each) for target in targets for each in inputs)
    )
    call = stage.call_on_device(form, inputs, parameters, targets if is_direct else None)
    if is_direct:
        return out
    results: Sequence[Any] = call.results()
    if form.returns_scalars or any(isinstance(each, np.generic) for each in results):
        results = [
            backend.to_device(np.array(each)) for each in call.signature.pack_scalars(call.read())
        ]
    if not out:
        like = next(filter(is_on_device, given))
        return [to_library_of(like, backend.interop.export(result)) for result in results]
    require_room_in(
        operation.name, [_Downloadable(backend, r) for r in results], [*map(host_placeholder, out)]
    )
    for target, result in zip(targets, results, strict=True):
        if isinstance(target, np.ndarray):
            target[...] = backend.to_host(result)
        else:
            backend.copy(target, result)
    backend.synchronize()
    return out


def require_room_in(operation: str, results: Sequence[Any], out: Sequence[Any]) -> None:
    def described(arrays: Sequence[Any]) -> str:
        return " and ".join(f"{format_size(a.shape) or 'one'} {np.dtype(a.dtype)}" for a in arrays)

    if described(out) != described(results):
        raise KernelmatchError(
            f"out is {described(out)}, but {operation} gives {described(results)}; "
            "make it the same, or leave it out"
        )


def _input(backend: Backend, feed: BoundInput, given: Any, is_updated: bool) -> DeviceArray:
    spec = ArraySpec(feed.name, feed.shape, feed.rule.dtype)
    if not is_on_device(given):
        return backend.to_device(to_native(np.asarray(feed.first_array(), spec.dtype)))
    array = _borrowed(backend, spec.name, given)
    shape, _, dtype = backend.arrays.layout_of(array)
    staging = backend.staging
    is_narrow = staging is not None and dtype.isnative and is_widened_on_device(dtype, spec.dtype)
    if shape != spec.shape or (dtype != spec.dtype and not is_narrow):
        raise KernelmatchError(
            f"{spec.name} is {format_size(shape)} {dtype} on the device, where it is taken as it "
            f"is; make it {format_size(spec.shape)} {spec.dtype}"
        )
    if not (is_narrow or is_updated):
        return array
    own = backend.empty(spec.shape, spec.dtype)
    if staging and is_narrow:
        staging.widen(own, array)
    else:
        backend.copy(own, array)
    return own


def _borrowed(backend: Backend, name: str, given: Any) -> DeviceArray:
    array = backend.interop.borrow(given) if backend.interop.can_borrow(given) else None
    if array is None:
        raise KernelmatchError(
            f"{name} is not on {backend.device.name} with {backend.name}, as the others are; "
            "keep them all on one device, in one context"
        )
    if not backend.interop.is_aligned(array) or not is_c_ordered(backend.arrays.layout_of(array)):
        raise KernelmatchError(f"{name} is a slice or a strided view on the device; give a copy")
    backend.synchronize()  # For whatever still makes it, on any stream.
    return array


def _overlap(backend: Backend, one: DeviceArray, other: DeviceArray) -> bool:
    return backend.arrays.starts_in(one, other) or backend.arrays.starts_in(other, one)
