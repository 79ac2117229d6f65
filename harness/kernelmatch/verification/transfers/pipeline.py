"""Ordinary arrays in and out, as fast as can be: `apply` uses it, and `roundtrip_staged` times it.

While the device has one leg, the next is packed and the last is unpacked. A leg is a load, or
a band of its rows. Kernels are called from the caller's thread, on their usual stream.
"""

import math
from collections import deque
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelmatch.backends.base import Backend, DeviceArray
from kernelmatch.core.arrays import Array, HostInput
from kernelmatch.core.call_signature import ArraySpec, CallSignature
from kernelmatch.core.definitions import Operation
from kernelmatch.core.errors import Unsupported
from kernelmatch.verification.buffers import CompiledKernel, KernelBuffers, KernelCall
from kernelmatch.verification.halo import band_in_window, window_for
from kernelmatch.verification.shape_inference import shape_rule_of
from kernelmatch.verification.transfers.staged import is_widened_on_device, staged_transfers

CHUNK_BYTES = 16 << 20
MAX_DEVICE_CHUNKS = 4
"""More would add launches, and little overlap."""
CHUNKS_PER_LARGE_CHUNK = 8
"""Beyond a device's first two, and on the host, legs only keep buffers small."""
MAX_CHUNKS_IN_FLIGHT = 2
"""Those whose results may still be on their way when the next leg starts."""
_ROW_MULTIPLE = 64
"""Keeps the frames in a band of a stack aligned, whatever their width."""
_ALONE_FROM_BYTES = 1 << 30
"""A leg this large gets no second and third set of buffers."""
_MOST_SLOTS = 6


@dataclass(eq=False)
class PipelineTask:
    """One call's work. Its arrays must stay as they are until it `is_done`."""

    compiled: CompiledKernel
    signature: CallSignature
    arrays: Sequence[HostInput]
    parameters: Mapping[str, Any]
    setup_inputs: Collection[int] = ()
    """The places of the inputs that will come again, unchanged. They stay on the device."""
    results: Sequence[Array] | None = None
    """Where they go, as `form.packed()` has them. New arrays, unless they are given."""
    may_split: bool = True
    is_done: bool = False


class _Slot(KernelBuffers):
    """The buffers of one leg at a time."""

    def __init__(self, backend: Backend, form: CallSignature) -> None:
        super().__init__(backend, form)
        self._own: dict[tuple[int, np.dtype[Any]], DeviceArray] = {}

    def own(self, place: int, dtype: np.dtype[Any]) -> DeviceArray:
        if (place, dtype) not in self._own:
            self._own[place, dtype] = _unused(
                self.backend, self.signature.inputs[place].shape, dtype
            )
        return self._own[place, dtype]


@dataclass(eq=False)
class _Leg:
    load: PipelineTask
    band: slice | None
    """Of the result's rows; None for all."""
    window: slice
    """Of the inputs' rows, with the halo."""
    slot: _Slot
    is_last: bool
    results: Sequence[DeviceArray] = ()
    """Held until they have been copied."""
    fetched: int = 0


class TransferPipeline:
    def __init__(self, backend: Backend, operation: Operation) -> None:
        self._backend, self._transfers = backend, staged_transfers(backend)
        self._layout, self._is_chain = shape_rule_of(operation), bool(operation.stages)
        is_divisible = self._layout.can_split_rows and not operation.updates
        self._reach = operation.halo_rows if is_divisible else None
        self._on_their_way: deque[_Leg] = deque()
        self._idle: list[_Slot] = []
        self._resident: dict[object, tuple[Array, DeviceArray]] = {}

    def submit(self, load: PipelineTask) -> None:
        """Start on a load. It is done after `finish`, or a few more loads."""
        bands = self._bands(load)
        if bands and load.results is None:
            load.results = [self._new(load.signature.outputs[0])]
        try:
            parts: Sequence[slice | None] = bands if bands else (None,)
            for band in parts:
                leg = self._leg(load, band, is_last=band is parts[-1])
                self._send(leg)
                self._compute(leg)
                self._on_their_way.append(leg)
                is_alone = leg.slot.signature.nbytes >= _ALONE_FROM_BYTES
                self.finish(
                    0 if is_alone or self._backend.shares_host_memory else MAX_CHUNKS_IN_FLIGHT
                )
        except Unsupported:
            if not bands:
                raise
            load.compiled.takes_bands = False  # It may still take the whole.
            self.submit(load)

    def finish(self, but: int = 0) -> None:
        while len(self._on_their_way) > but:
            self._transfers.finish_downloads((leg := self._on_their_way.popleft()).fetched)
            self._idle.append(leg.slot)
            leg.load.is_done = leg.is_last

    def reset(self, most_bytes: int = 0) -> bool:
        """Give up what is unfinished, and forget the set-up inputs.

        It frees its buffers if they hold more than this, and returns whether it has any left.
        """
        self._transfers.abandon()
        if self._on_their_way:
            with suppress(Exception):  # The error that left them there says more.
                self._backend.synchronize()
        self._on_their_way.clear()
        self._resident.clear()
        for slot in self._idle:
            slot.drop_user_arrays()
        if sum(slot.signature.nbytes for slot in self._idle) > most_bytes:
            self._idle.clear()
        return bool(self._idle)

    def _bands(self, load: PipelineTask) -> list[slice]:
        """Empty unless it gains by going in several."""
        backend, form = self._backend, load.signature
        count = math.ceil(form.nbytes / CHUNK_BYTES)
        if self._reach is None or not (load.may_split and load.compiled.takes_bands) or count < 2:
            return []
        is_copied = self._is_chain or not all(map(_fits, load.arrays, form.inputs))
        if backend.staging is not None:
            count = min(max(2, count // CHUNKS_PER_LARGE_CHUNK), MAX_DEVICE_CHUNKS)
        elif backend.shares_host_memory and is_copied:
            count = math.ceil(count / CHUNKS_PER_LARGE_CHUNK)
        else:
            return []
        height = self._layout.size_of(load.arrays)[0]
        rows = _ROW_MULTIPLE * math.ceil(max(height / count, 4 * self._reach) / _ROW_MULTIPLE)
        bands = [slice(top, min(top + rows, height)) for top in range(0, height, rows)]
        return bands if len(bands) > 1 else []

    def _leg(self, load: PipelineTask, band: slice | None, is_last: bool) -> _Leg:
        form, window = load.signature, slice(None)
        if band:
            window = window_for(band, self._reach or 0, self._layout.size_of(load.arrays)[0])
            form = self._layout.with_height(form, window.stop - window.start)
        slot = next((each for each in self._idle if each.signature == form), None)
        if slot:
            self._idle.remove(slot)
        elif len(self._idle) >= _MOST_SLOTS or form.nbytes >= _ALONE_FROM_BYTES:
            self._idle.clear()
        return _Leg(load, band, window, slot or _Slot(self._backend, form), is_last)

    def _send(self, leg: _Leg) -> None:
        arrays = leg.load.arrays
        if leg.band:
            pairs = zip(self._layout.inputs, arrays, strict=True)
            arrays = [each.take_rows(array, leg.window) for each, array in pairs]
        leg.slot.set_inputs([self._input(leg, place, array) for place, array in enumerate(arrays)])

    def _input(self, leg: _Leg, place: int, array: HostInput) -> DeviceArray:
        backend, slot, spec = self._backend, leg.slot, leg.slot.signature.inputs[place]
        if place in slot.signature.updated_indices:
            target = self._new(spec) if backend.shares_host_memory else slot.own(place, spec.dtype)
        elif backend.shares_host_memory and _fits(array, spec):
            return array
        elif place in leg.load.setup_inputs and isinstance(array, np.ndarray):
            key = array.ctypes.data, array.shape, array.strides, array.dtype, spec.dtype
            if key in self._resident:
                return self._resident[key][1]
            target = _unused(backend, spec.shape, spec.dtype)
            self._resident[key] = array, target  # While it lives, no other array has its address.
        else:
            target = slot.own(place, spec.dtype)
        if backend.staging is not None and is_widened_on_device(array.dtype, spec.dtype):
            dtype = array.dtype.newbyteorder("=")
            self._transfers.upload(narrow := slot.own(place, dtype), array, dtype)
            backend.staging.widen(target, narrow)
        elif backend.widen_on_host and _is_plain_16_bit(array, spec):
            for frames in (
                zip(target, array, strict=True) if len(spec.shape) > 2 else [(target, array)]
            ):
                backend.widen_on_host(*frames)
        else:
            self._transfers.upload(target, array, spec.dtype)
        return target

    def _compute(self, leg: _Leg) -> None:
        backend, load, slot = self._backend, leg.load, leg.slot
        targets = load.results
        if leg.band and targets:
            targets = [self._layout.output.take_rows(targets[0], leg.band)]
        if backend.shares_host_memory and not (
            load.compiled.returns or slot.signature.returns_scalars
        ):
            given: Sequence[Any] = targets or [None] * len(slot.signature.outputs)
            pairs = zip(given, slot.signature.outputs, strict=False)
            slot.set_outputs(
                [each if _fits(each, spec) else self._new(spec) for each, spec in pairs]
            )
        with np.errstate(all="ignore"):
            call = slot.bind(load.compiled, load.parameters)
            call.run()
        if load.compiled.returns and targets is None:
            call.use_returned_shapes()
        if backend.shares_host_memory or slot.signature.returns_scalars:
            self._take(leg, call.signature.pack_scalars(call.read()), targets)
        else:
            self._fetch(leg, call, targets)
        leg.fetched = self._transfers.fetched

    def _take(self, leg: _Leg, got: Sequence[Array], targets: Sequence[Array] | None) -> None:
        """Results that are on the host."""
        if targets is None:
            leg.load.results = [*map(np.array, got)] if leg.slot.signature.returns_scalars else got
        for target, result in zip(targets or (), got, strict=False):
            if leg.band:
                result = self._layout.output.take_rows(result, band_in_window(leg.band, leg.window))
            if not np.may_share_memory(target, result):
                target[...] = result

    def _fetch(self, leg: _Leg, call: KernelCall, targets: Sequence[Array] | None) -> None:
        results = leg.results = call.results()
        if targets is None:
            targets = leg.load.results = [*map(self._new, call.signature.results)]
        if leg.band:
            shape, axis = call.signature.outputs[0].shape, self._layout.output.row_axis or 0
            plane, row = math.prod(shape[axis:]), math.prod(shape[axis + 1 :])
            skipped = band_in_window(leg.band, leg.window).start * row
            for number, index in enumerate(np.ndindex(shape[:axis])):
                self._transfers.download(targets[0][index], results[0], number * plane + skipped)
            return
        for target, result in zip(targets, results, strict=True):
            if isinstance(result, np.generic):
                # No copy shows that the kernel is done with its buffers.
                self._backend.synchronize()
                target[...] = result
            else:
                self._transfers.download(target, result)

    def _new(self, spec: ArraySpec) -> Array:
        self._transfers.prefault(new := spec.empty())
        return new


def _unused(backend: Backend, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceArray:
    """A pool may hand out what a running kernel has freed, and lanes do not wait for kernels."""
    backend.synchronize()
    return backend.empty(shape, dtype)


def _is_plain_16_bit(array: HostInput, spec: ArraySpec) -> bool:
    frames = array if len(spec.shape) > 2 else [array]
    is_plain = all(np.asarray(f).flags.c_contiguous and f.dtype == array.dtype for f in frames)
    return is_plain and array.dtype.isnative and is_widened_on_device(array.dtype, spec.dtype)


def _fits(array: HostInput | None, spec: ArraySpec) -> bool:
    """Whether a kernel on the host can take it as it is."""
    if not isinstance(array, np.ndarray) or (array.shape, array.dtype) != (spec.shape, spec.dtype):
        return False
    return array.flags.c_contiguous and array.flags.aligned and array.flags.writeable
