"""Run one call of `km.apply` on arrays that are on a device, and leave the results there."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from kernelmatch.applying.device_arrays import (
    backends_that_can_borrow,
    borrow,
    host_placeholder,
    is_on_device,
)
from kernelmatch.applying.error_attribution import reference_errors
from kernelmatch.applying.implementation_choice import (
    ChosenImplementation,
    ImplementationPreference,
    choose_for_plan,
)
from kernelmatch.applying.kernel_executor import kernel_executor_for
from kernelmatch.applying.out_arrays import require_matching_out
from kernelmatch.backends import backend_class, to_library_of
from kernelmatch.backends.abilities.interop import library_of
from kernelmatch.backends.base import Backend, DeviceArray
from kernelmatch.core.arrays import Array, to_native
from kernelmatch.core.call_signature import CallSignature
from kernelmatch.core.errors import KernelmatchError, UnavailableError
from kernelmatch.core.selection import is_selected
from kernelmatch.core.units import format_size
from kernelmatch.plugins.catalog import Catalog
from kernelmatch.verification.buffers import KernelCall
from kernelmatch.verification.derived_parameters import derive_parameters_lazily
from kernelmatch.verification.transfers.staged import is_widened_on_device
from kernelmatch.workloads.binding import BoundInput
from kernelmatch.workloads.jobs import Job, JobList


def choose_for_device_arrays(
    catalog: Catalog, plan: JobList, preference: ImplementationPreference, arrays: Sequence[Any]
) -> ChosenImplementation:
    """Choose the arrays' own library, unless it has no kernel or the user asked for another."""
    first = next(filter(is_on_device, arrays))
    offered = catalog.implementations_of(plan.requested.name)
    if preference.implementation:
        offered = [x for x in offered if is_selected(x.id, (), [preference.implementation])]
    with_kernel = {implementation.backend for implementation in offered}
    able = [name for name in backends_that_can_borrow(first) if name in with_kernel]
    for name in able:
        if preference.backend in (None, name):
            with suppress(UnavailableError):
                device = preference.device or backend_class(name).interop_class.device_of(first)
                narrowed = replace(preference, backend=name, device=device)
                choice = choose_for_plan(catalog, plan, narrowed)
                return replace(choice, backend=choice.backend.interop.backend_for(first))

    asked_for = preference.backend or preference.implementation
    subject = f"{asked_for} cannot" if asked_for else "no library here can"
    fix = "give a NumPy array"
    if able and preference.backend:
        fix += f", or choose from {', '.join(able)}"
    raise KernelmatchError(
        f"{subject} run {plan.requested.name} on an array of {library_of(first)} on its device; "
        f"{fix}"
    )


def apply_on_device(
    job: Job,
    choice: ChosenImplementation,
    arrays: Sequence[Any],
    out: Sequence[Any],
    notes: list[str],
) -> Sequence[Any]:
    """Run the kernel on the caller's arrays, and return `out` or arrays of the caller's library."""
    operation, backend, executor = choice.operation, choice.backend, kernel_executor_for(choice)
    executor.check_parameters(job.parameters)
    inputs = _kernel_inputs(job, choice, arrays)
    lazy: list[Any] = [_LazyHostCopy(backend, array) for array in inputs]
    with reference_errors(operation):
        parameters = derive_parameters_lazily(operation, lambda n: lazy[n].values, job.parameters)
    assert parameters is not None
    signature = executor.call_signature(lazy, parameters)

    def call_kernel(outputs: Sequence[DeviceArray] | None) -> KernelCall:
        call = executor.call_on_device(signature, inputs, parameters, outputs)
        notes.extend(executor.pop_cautions())
        return call

    targets = [borrow(backend, "out", array) if is_on_device(array) else array for array in out]
    if all(map(is_on_device, out)) and _can_write_directly(choice, signature, inputs, targets):
        call_kernel(targets)
        return out

    call = call_kernel(None)
    results: Sequence[Any] = call.results()
    if signature.returns_scalars or any(isinstance(result, np.generic) for result in results):
        packed = call.signature.pack_scalars(call.read())
        results = [backend.to_device(np.array(result)) for result in packed]
    if not out:
        first = next(filter(is_on_device, arrays))
        return [to_library_of(first, backend.interop.export(result)) for result in results]

    lazy_results = [_LazyHostCopy(backend, result) for result in results]
    require_matching_out(operation.name, lazy_results, [host_placeholder(array) for array in out])
    for target, result in zip(targets, results, strict=True):
        if isinstance(target, np.ndarray):
            target[...] = backend.to_host(result)
        else:
            backend.copy(target, result)
    backend.synchronize()
    return out


class _LazyHostCopy:
    """An array-like view of a device array, which downloads it only if its values are read."""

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


def _kernel_inputs(
    job: Job, choice: ChosenImplementation, arrays: Sequence[Any]
) -> list[DeviceArray]:
    backend = choice.backend
    inputs = [
        _kernel_input(backend, bound, array, is_updated=bound.name in choice.operation.updates)
        for bound, array in zip(job.inputs, arrays, strict=True)
    ]
    parts = choice.implementation.parts or [choice.implementation]
    if any(part.name == backend.as_is_name for part in parts):
        # Unlike NumPy, another library would count a True that is stored as 255 as 255.
        for index, bound in enumerate(job.inputs):
            if bound.rule.dtype == bool:
                inputs[index] = backend.to_device(to_native(backend.to_host(inputs[index])))
    return inputs


def _kernel_input(backend: Backend, bound: BoundInput, given: Any, is_updated: bool) -> DeviceArray:
    """Upload a host array. Borrow a device array, and copy it only to widen or to protect it."""
    needed_shape, needed_dtype = bound.shape, bound.rule.dtype
    if not is_on_device(given):
        return backend.to_device(to_native(np.asarray(bound.first_array(), needed_dtype)))
    array = borrow(backend, bound.name, given)
    shape, _, dtype = backend.arrays.layout_of(array)
    staging = backend.staging
    can_widen = staging is not None and dtype.isnative and is_widened_on_device(dtype, needed_dtype)
    if shape != needed_shape or (dtype != needed_dtype and not can_widen):
        raise KernelmatchError(
            f"{bound.name} is {format_size(shape)} {dtype} on the device, where it is taken as it "
            f"is; make it {format_size(needed_shape)} {needed_dtype}"
        )
    if not (can_widen or is_updated):
        return array
    copy = backend.empty(needed_shape, needed_dtype)
    if staging and can_widen:
        staging.widen(copy, array)
    else:
        backend.copy(copy, array)
    return copy


def _can_write_directly(
    choice: ChosenImplementation,
    signature: CallSignature,
    inputs: Sequence[DeviceArray],
    targets: Sequence[DeviceArray],
) -> bool:
    """Return whether the targets can be the kernel's outputs, which must overlap no input."""
    if choice.implementation.returns or signature.updated_indices or signature.returns_scalars:
        return False
    arrays = choice.backend.arrays
    given = [(shape, dtype) for shape, _, dtype in map(arrays.layout_of, targets)]
    if given != [(spec.shape, spec.dtype) for spec in signature.outputs]:
        return False
    return not any(
        arrays.starts_in(target, array) or arrays.starts_in(array, target)
        for target in targets
        for array in inputs
    )
