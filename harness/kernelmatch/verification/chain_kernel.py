"""The kernel of a chain: its stages' kernels in turn, with what they hand on kept on the device."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from kernelmatch.backends.base import Backend
from kernelmatch.backends.facilities import DeviceArray
from kernelmatch.core.arrays import Array
from kernelmatch.core.call_signature import Form, Spec
from kernelmatch.core.definitions import Link
from kernelmatch.verification.buffers import Buffers, Call, Compiled
from kernelmatch.verification.chain_stages import require_tied, with_derived
from kernelmatch.verification.output_shapes import follows_the_values, form_for
from kernelmatch.verification.transfers.staged import is_widened_on_device

_MOST_SHAPES = 2
"""A last band may be shorter than the others."""


class ChainKernel:
    def __init__(self, backend: Backend, stages: Sequence[tuple[Link, Backend, Compiled]]) -> None:
        self._steps = [_Step(backend, *each) for each in stages]

    def __call__(self, out: Any, *inputs: DeviceArray, **parameters: Any) -> None:
        results: Sequence[DeviceArray] = ()
        for step in self._steps:
            results = step.run(
                results, inputs, parameters, out if step is self._steps[-1] else None
            )

    def stages(self, out: Any, *inputs: DeviceArray, **parameters: Any) -> list[Callable[[], Any]]:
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


class _Room(Buffers):
    """What a stage keeps for inputs of one shape."""

    def __init__(self, backend: Backend, form: Form) -> None:
        super().__init__(backend, form)
        self._kept: dict[object, DeviceArray] = {}

    def array(self, role: object, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceArray:
        if role not in self._kept:
            self._kept[role] = self.backend.empty(shape, dtype)
        return self._kept[role]

    def frame(self, role: object, stack: DeviceArray, index: int) -> DeviceArray:
        """A view if that can be had, and otherwise a copy."""
        if (view := self.backend.frame(stack, index)) is not None:
            return view
        shape, _, dtype = self.backend.placement(stack)
        copy = self.array(role, shape[1:], dtype)
        self.backend.copy(copy, stack, index * copy.nbytes)
        return copy


class _Step:
    """`own` is not the chain's backend only where `via` has no kernel there."""

    def __init__(self, backend: Backend, link: Link, own: Backend, compiled: Compiled) -> None:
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
        link, backend, own = self._link, self._backend, self._link.own(parameters)
        given = [before[0] for _ in link.dtypes] if link.takes_planes else [*before]
        given += link.others(inputs)
        if self._is_away:
            given = [*map(self._chain_backend.to_host, given)]
        room = self._room(given, own)
        targets = None if out is None or self._is_away else out if type(out) is tuple else (out,)
        for place in range(len(link.dtypes) * link.takes_planes):
            given[place] = room.frame(("plane", place), given[place], place)
        if not link.is_mapped:
            results = self._call(room, given, own, targets)
        else:
            (spec,) = room.form.results
            shape = (given[0].shape[0], *spec.shape)
            results = targets or [room.array("stack", shape, spec.dtype)]
            for index in range(shape[0]):
                view = backend.frame(results[0], index)
                frame = [room.frame("frame", given[0], index), *given[1:]]
                (made,) = self._call(room, frame, own, None if view is None else [view])
                if view is None:
                    backend.put_frame(results[0], index, made)
        return [*map(self._chain_backend.to_device, results)] if self._is_away else results

    def _call(
        self,
        room: _Room,
        given: Sequence[DeviceArray],
        own: Mapping[str, Any],
        targets: Sequence[DeviceArray] | None,
    ) -> Sequence[DeviceArray]:
        backend, compiled, form = self._backend, self._compiled, room.form
        inputs = [self._fitted(room, place, array) for place, array in enumerate(given)]
        if self._link.derives_each_call:
            own = with_derived(self._link, [*map(backend.to_host, inputs)], own)
        if not (compiled.returns or form.updates or form.is_scalars):
            call = room.call_on(compiled, own, targets or room.outputs(form), inputs)
            call.run()
            return call.outputs
        room.feed(inputs)
        call = room.bind(compiled, own)
        call.run()
        results = self._as_arrays(room, call)
        for target, result in zip(targets or (), results, strict=False):
            backend.copy(target, result)
        return targets or results

    def _as_arrays(self, room: _Room, call: Call) -> Sequence[DeviceArray]:
        """Numbers that a kernel returned go back to the device, several as one array."""
        results: Sequence[Any] = call.results()
        if call.form.is_scalars:
            results = call.form.pack(call.read())
        arrays = [*results]
        for place, result in enumerate(results):
            if call.form.is_scalars or isinstance(result, np.generic):
                arrays[place] = room.array(("numbers", place), result.shape, result.dtype)
                self._backend.upload(arrays[place], np.asarray(result))
        return [np.ascontiguousarray(a) if type(a) is np.ndarray and a.ndim else a for a in arrays]

    def _fitted(self, room: _Room, place: int, array: DeviceArray) -> DeviceArray:
        """In the stage's own dtype, and a copy if the stage changes it."""
        backend, spec = self._backend, room.form.inputs[place]
        is_cast = place < len(self._link.dtypes) and backend.placement(array).dtype != spec.dtype
        if not is_cast and place not in room.form.updates:
            return array
        target = room.array(("input", place), spec.shape, spec.dtype)
        if not is_cast:
            backend.copy(target, array)
        elif (
            backend.has_lanes
            and is_widened_on_device(array.dtype, spec.dtype)
            and self._link.hole is None
        ):
            backend.widen(target, array)
        else:
            backend.upload(target, self._link.taken(place, backend.to_host(array)))
        return target

    def _room(self, given: Sequence[DeviceArray], own: Mapping[str, Any]) -> _Room:
        link = self._link
        key = *(tuple(each.shape) for each in given), repr(own)
        if key not in self.rooms or follows_the_values(link.operation):
            if len(self.rooms) >= _MOST_SHAPES:
                self.rooms.clear()
            specs = [self._spec(place, array) for place, array in enumerate(given)]
            require_tied(link, [each.shape for each in specs])
            arrays = [partial(self._on_host, place, a) for place, a in enumerate(given)]
            if link.derives_each_call:
                own = with_derived(link, [each() for each in arrays], own)
            form = form_for(link.operation, specs, lambda: [each() for each in arrays], own)
            self.rooms[key] = _Room(self._backend, form)
        return self.rooms[key]

    def _spec(self, place: int, array: DeviceArray) -> Spec:
        link = self._link
        shape, _, dtype = self._backend.placement(array)
        is_handed_on = place < len(link.dtypes)
        is_sliced = (is_handed_on and link.takes_planes) or (link.is_mapped and not place)
        dtype = link.dtypes[place] if is_handed_on else dtype
        return Spec(link.operation.input_names[place], shape[is_sliced:], dtype)

    def _on_host(self, place: int, array: DeviceArray) -> Array:
        """As the stage's first call gets it."""
        spec, backend = self._spec(place, array), self._backend
        if len(spec.shape) < len(array.shape):
            whole, array = array, backend.empty(spec.shape, backend.placement(array).dtype)
            backend.copy(array, whole, place * array.nbytes)
        backend.wait()
        values = backend.to_host(array)
        return self._link.taken(place, values) if place < len(self._link.dtypes) else values
