"""The kernel of a chain: its stages' kernels in turn, with what they hand on kept on the device."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from kernelmatch.backends.base import Backend, DeviceArray
from kernelmatch.core.arrays import Array
from kernelmatch.core.call_signature import ArraySpec, CallSignature
from kernelmatch.core.definitions import ChainStage
from kernelmatch.verification.buffers import CompiledKernel, KernelBuffers, KernelCall
from kernelmatch.verification.chain_stages import require_matching_axes, with_derived_parameters
from kernelmatch.verification.output_shapes import shapes_depend_on_values, signature_for
from kernelmatch.verification.transfers.staged import is_widened_on_device

_MOST_SHAPES = 2
"""A last band may be shorter than the others."""


class ChainKernel:
    def __init__(
        self, backend: Backend, stages: Sequence[tuple[ChainStage, Backend, CompiledKernel]]
    ) -> None:
        self._steps = [_Step(backend, *each) for each in stages]

    def __call__(self, out: Any, *inputs: DeviceArray, **parameters: Any) -> None:
        results: Sequence[DeviceArray] = ()
        for step in self._steps:
            results = step.run(
                results, inputs, parameters, out if step is self._steps[-1] else None
            )

    def stage_calls(
        self, out: Any, *inputs: DeviceArray, **parameters: Any
    ) -> list[Callable[[], Any]]:
        """Calls that each repeat one stage."""
        results: Sequence[DeviceArray] = ()
        calls: list[Callable[[], Any]] = []
        for step in self._steps:
            target = out if step is self._steps[-1] else None
            calls.append(partial(step.run, results, inputs, parameters, target))
            results = calls[-1]()
        return calls

    def release(self) -> None:
        for step in self._steps:
            step.rooms.clear()


class _Room(KernelBuffers):
    """What a stage keeps for inputs of one shape."""

    def __init__(self, backend: Backend, form: CallSignature) -> None:
        super().__init__(backend, form)
        self._kept: dict[object, DeviceArray] = {}

    def array(self, role: object, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceArray:
        if role not in self._kept:
            self._kept[role] = self.backend.empty(shape, dtype)
        return self._kept[role]

    def frame(self, role: object, stack: DeviceArray, index: int) -> DeviceArray:
        """A view if that can be had, and otherwise a copy."""
        if (view := self.backend.views.frame_view(stack, index)) is not None:
            return view
        shape, _, dtype = self.backend.arrays.layout_of(stack)
        copy = self.array(role, shape[1:], dtype)
        self.backend.copy(copy, stack, index * copy.nbytes)
        return copy


class _Step:
    """`own` is not the chain's backend only where `via` has no kernel there."""

    def __init__(
        self, backend: Backend, link: ChainStage, own: Backend, compiled: CompiledKernel
    ) -> None:
        self._chain_backend, self._link, self._compiled = backend, link, compiled
        self._is_away = own is not backend and not backend.shares_host_memory
        self._backend = own
        self.rooms: dict[object, _Room] = {}

    def run(
        self,
        before: Sequence[DeviceArray],
        inputs: Sequence[DeviceArray],
        parameters: Mapping[str, Any],
        out: Any,
    ) -> Sequence[DeviceArray]:
        """Returns its results. The last stage puts them into `out`."""
        link, backend, own = self._link, self._backend, self._link.to_stage_parameters(parameters)
        given = [before[0] for _ in link.piped_dtypes] if link.takes_planes else [*before]
        given += link.extra_inputs(inputs)
        if self._is_away:
            given = [*map(self._chain_backend.to_host, given)]
        room = self._room(given, own)
        targets = None if out is None or self._is_away else out if type(out) is tuple else (out,)
        for place in range(len(link.piped_dtypes) * link.takes_planes):
            given[place] = room.frame(("plane", place), given[place], place)
        if not link.runs_per_frame:
            results = self._call(room, given, own, targets)
        else:
            (spec,) = room.signature.results
            shape = (given[0].shape[0], *spec.shape)
            results = targets or [room.array("stack", shape, spec.dtype)]
            for index in range(shape[0]):
                view = backend.views.frame_view(results[0], index)
                frame = [room.frame("frame", given[0], index), *given[1:]]
                (made,) = self._call(room, frame, own, None if view is None else [view])
                if view is None:
                    backend.views.write_frame(results[0], index, made)
        return [*map(self._chain_backend.to_device, results)] if self._is_away else results

    def _call(
        self,
        room: _Room,
        given: Sequence[DeviceArray],
        own: Mapping[str, Any],
        targets: Sequence[DeviceArray] | None,
    ) -> Sequence[DeviceArray]:
        backend, compiled, form = self._backend, self._compiled, room.signature
        inputs = [self._fitted(room, place, array) for place, array in enumerate(given)]
        if self._link.derives_each_call:
            own = with_derived_parameters(self._link, [*map(backend.to_host, inputs)], own)
        if not (compiled.returns or form.updated_indices or form.returns_scalars):
            call = room.bind_to_arrays(compiled, own, targets or room.outputs(form), inputs)
            call.run()
            return call.outputs
        room.set_inputs(inputs)
        call = room.bind(compiled, own)
        call.run()
        results = self._as_arrays(room, call)
        for target, result in zip(targets or (), results, strict=False):
            backend.copy(target, result)
        return targets or results

    def _as_arrays(self, room: _Room, call: KernelCall) -> Sequence[DeviceArray]:
        """Numbers that a kernel returned go back to the device, several as one array."""
        results: Sequence[Any] = call.results()
        if call.signature.returns_scalars:
            results = call.signature.pack_scalars(call.read())
        arrays = [*results]
        for place, result in enumerate(results):
            if call.signature.returns_scalars or isinstance(result, np.generic):
                arrays[place] = room.array(("numbers", place), result.shape, result.dtype)
                self._backend.upload(arrays[place], np.asarray(result))
        return [np.ascontiguousarray(a) if type(a) is np.ndarray and a.ndim else a for a in arrays]

    def _fitted(self, room: _Room, place: int, array: DeviceArray) -> DeviceArray:
        """In the stage's own dtype, and a copy if the stage changes it."""
        backend, spec = self._backend, room.signature.inputs[place]
        is_cast = (
            place < len(self._link.piped_dtypes)
            and backend.arrays.layout_of(array).dtype != spec.dtype
        )
        if not is_cast and place not in room.signature.updated_indices:
            return array
        target = room.array(("input", place), spec.shape, spec.dtype)
        if not is_cast:
            backend.copy(target, array)
        elif (
            backend.staging is not None
            and is_widened_on_device(array.dtype, spec.dtype)
            and self._link.piped_nodata is None
        ):
            backend.staging.widen(target, array)
        else:
            backend.upload(target, self._link.convert_piped(place, backend.to_host(array)))
        return target

    def _room(self, given: Sequence[DeviceArray], own: Mapping[str, Any]) -> _Room:
        link = self._link
        key = *(tuple(each.shape) for each in given), repr(own)
        if key not in self.rooms or shapes_depend_on_values(link.operation):
            if len(self.rooms) >= _MOST_SHAPES:
                self.rooms.clear()
            specs = [self._spec(place, array) for place, array in enumerate(given)]
            require_matching_axes(link, [each.shape for each in specs])
            arrays = [partial(self._on_host, place, a) for place, a in enumerate(given)]
            if link.derives_each_call:
                own = with_derived_parameters(link, [each() for each in arrays], own)
            form = signature_for(link.operation, specs, lambda: [each() for each in arrays], own)
            self.rooms[key] = _Room(self._backend, form)
        return self.rooms[key]

    def _spec(self, place: int, array: DeviceArray) -> ArraySpec:
        link = self._link
        shape, _, dtype = self._backend.arrays.layout_of(array)
        is_handed_on = place < len(link.piped_dtypes)
        is_sliced = (is_handed_on and link.takes_planes) or (link.runs_per_frame and not place)
        dtype = link.piped_dtypes[place] if is_handed_on else dtype
        return ArraySpec(link.operation.input_names[place], shape[is_sliced:], dtype)

    def _on_host(self, place: int, array: DeviceArray) -> Array:
        """As the stage's first call gets it."""
        spec, backend = self._spec(place, array), self._backend
        if len(spec.shape) < len(array.shape):
            whole, array = array, backend.empty(spec.shape, backend.arrays.layout_of(array).dtype)
            backend.copy(array, whole, place * array.nbytes)
        backend.synchronize()
        values = backend.to_host(array)
        return (
            self._link.convert_piped(place, values)
            if place < len(self._link.piped_dtypes)
            else values
        )
