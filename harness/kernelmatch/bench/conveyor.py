"""Ordinary arrays in and out, as fast as can be: `apply` uses it, and `roundtrip_staged` times it.

While one leg is computed, the next goes up and the last comes down. A leg is a load, or a band of
its rows. Kernels are called from the caller's thread, on their usual stream.
"""

import math
from collections import deque
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import wait
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kernelmatch.backends.base import Backend, DeviceArray
from kernelmatch.base.arrays import Array, Held
from kernelmatch.base.errors import Unsupported
from kernelmatch.base.recycling import recycled
from kernelmatch.bench.buffers import Buffers, Call, Compiled
from kernelmatch.bench.transfers import Copies, is_widened_on_device, transfers_of
from kernelmatch.model.definitions import Operation
from kernelmatch.model.form import Form, Spec
from kernelmatch.operations.layout import cached_layout
from kernelmatch.operations.reach import window_for, within

LEG_BYTES = 16 << 20
MOST_DEVICE_LEGS = 4
"""More would add launches, and little overlap."""
HOST_LEGS_IN_ONE = 8
"""Nothing overlaps on the host. Legs only keep a chain's own arrays small."""
LEGS_AHEAD = 1
_ROW_MULTIPLE = 64
"""Keeps the frames in a band of a stack aligned, whatever their width."""
_ALONE_FROM_BYTES = 1 << 30
"""A leg this large gets no second and third set of buffers."""
_MOST_SLOTS = 6


@dataclass(eq=False)
class Load:
    """One call's work. Its arrays must stay as they are until it `is_done`."""

    compiled: Compiled
    form: Form
    arrays: Sequence[Held]
    parameters: Mapping[str, Any]
    setup: Collection[int] = ()
    """The places of the inputs that will come again, unchanged. They stay on the device."""
    results: Sequence[Array] | None = None
    """Where they go, as `form.packed()` has them. New arrays, unless they are given."""
    may_split: bool = True
    is_done: bool = False


class _Slot(Buffers):
    """The buffers of one leg at a time."""

    def __init__(self, backend: Backend, form: Form) -> None:
        super().__init__(backend, form)
        self._own: dict[tuple[int, np.dtype[Any]], DeviceArray] = {}

    def own(self, place: int, dtype: np.dtype[Any]) -> DeviceArray:
        if (place, dtype) not in self._own:
            self._own[place, dtype] = _unused(self.backend, self.form.inputs[place].shape, dtype)
        return self._own[place, dtype]


@dataclass(eq=False)
class _Leg:
    load: Load
    band: slice | None
    """Of the result's rows; None for all."""
    kept: slice
    """Where that lies in the leg's own result, which has the halo too."""
    slot: _Slot
    is_last: bool
    copies: Copies = field(default_factory=list)
    results: Sequence[DeviceArray] = ()
    """Held here until they have been copied, and freed by this thread."""
    narrow: list[tuple[DeviceArray, DeviceArray]] = field(default_factory=list)


class Conveyor:
    def __init__(self, backend: Backend, operation: Operation) -> None:
        self._backend = backend
        self._layout = layout = cached_layout(operation)
        self._transfers, self._is_chain = transfers_of(backend), bool(operation.links)
        is_divisible = layout.is_divisible and not operation.updates
        self._reach = operation.reach if is_divisible else None
        self._going_up: deque[_Leg] = deque()
        self._coming_down: deque[_Leg] = deque()
        self._unfinished: deque[Load] = deque()
        self._idle: list[_Slot] = []
        self._resident: dict[object, tuple[Array, DeviceArray]] = {}

    def carry(self, load: Load | None, finish: bool = False) -> None:
        """Start on a load, and go on with those before it; with `finish`, until all are done."""
        try:
            if load:
                self._start(load)
            while finish and self._going_up:
                self._compute(self._going_up[0])
            while finish and self._coming_down:
                self._land(self._coming_down[0])
        except BaseException as error:
            unfinished, is_split = [*self._unfinished], any(leg.band for leg in self._going_up)
            self.rest()
            if not (isinstance(error, Unsupported) and is_split):
                raise
            for each in unfinished:
                each.compiled.takes_bands = False  # It may still take the whole.
                self.carry(each, finish)

    def rest(self, most_bytes: int = 0) -> bool:
        """Give up what is unfinished, and forget the set-up inputs.

        It frees its buffers if they hold more than this, and returns whether it has any left.
        """
        wait([each for leg in (*self._going_up, *self._coming_down) for each in leg.copies])
        if self._going_up or self._coming_down:
            with suppress(Exception):  # The error that brought us here says more.
                self._transfers.before_kernels()
                self._backend.wait()
        for each in (self._going_up, self._coming_down, self._unfinished, self._resident):
            each.clear()
        for slot in self._idle:
            slot.let_go()
        if sum(slot.form.nbytes for slot in self._idle) > most_bytes:
            self._idle.clear()
        return bool(self._idle)

    def _start(self, load: Load) -> None:
        self._unfinished.append(load)
        bands = self._bands(load)
        if bands and load.results is None:
            load.results = [_new(load.form.outputs[0])]
        parts: Sequence[slice | None] = bands if bands else (None,)
        for band in parts:
            self._send(leg := self._leg(load, band, is_last=band is parts[-1]))
            is_alone = leg.slot.form.nbytes >= _ALONE_FROM_BYTES
            while len(self._going_up) > (0 if is_alone else LEGS_AHEAD):
                self._compute(self._going_up[0])
            while len(self._coming_down) > (0 if is_alone else LEGS_AHEAD):
                self._land(self._coming_down[0])

    def _bands(self, load: Load) -> list[slice]:
        """Empty unless it gains by going in several."""
        backend, form = self._backend, load.form
        count = math.ceil(form.nbytes / LEG_BYTES)
        if self._reach is None or not (load.may_split and load.compiled.takes_bands) or count < 2:
            return []
        if backend.has_lanes:
            count = min(count, MOST_DEVICE_LEGS)
        elif not backend.shares_host_memory or (
            all(map(_fits, load.arrays, form.inputs)) and not self._is_chain
        ):
            return []
        else:
            count = math.ceil(count / HOST_LEGS_IN_ONE)
        height = self._layout.size_of(load.arrays)[0]
        rows = _ROW_MULTIPLE * math.ceil(max(height / count, 4 * self._reach) / _ROW_MULTIPLE)
        bands = [slice(top, min(top + rows, height)) for top in range(0, height, rows)]
        return bands if len(bands) > 1 else []

    def _leg(self, load: Load, band: slice | None, is_last: bool) -> _Leg:
        form, kept = load.form, slice(None)
        if band:
            window = self._window(load, band)
            form = self._layout.with_height(form, window.stop - window.start)
            kept = within(band, window)
        slot = next((each for each in self._idle if each.form == form), None)
        if slot:
            self._idle.remove(slot)
        elif len(self._idle) >= _MOST_SLOTS or form.nbytes >= _ALONE_FROM_BYTES:
            self._idle.clear()
        return _Leg(load, band, kept, slot or _Slot(self._backend, form), is_last)

    def _window(self, load: Load, band: slice) -> slice:
        return window_for(band, self._reach or 0, self._layout.size_of(load.arrays)[0])

    def _send(self, leg: _Leg) -> None:
        self._going_up.append(leg)
        arrays = leg.load.arrays
        if leg.band:
            window, parts = self._window(leg.load, leg.band), self._layout.inputs
            arrays = [each.rows(array, window) for each, array in zip(parts, arrays, strict=True)]
        leg.slot.feed([self._input(leg, place, array) for place, array in enumerate(arrays)])

    def _input(self, leg: _Leg, place: int, array: Held) -> DeviceArray:
        backend, slot, spec = self._backend, leg.slot, leg.slot.form.inputs[place]
        if place in slot.form.updates:
            target = spec.empty() if backend.shares_host_memory else slot.own(place, spec.dtype)
        elif backend.shares_host_memory and _fits(array, spec):
            return array
        elif place in leg.load.setup and isinstance(array, np.ndarray):
            key = array.ctypes.data, array.shape, array.strides, array.dtype, spec.dtype
            if key in self._resident:
                return self._resident[key][1]
            target = _unused(backend, spec.shape, spec.dtype)
            self._resident[key] = array, target  # While it lives, no other array has its address.
        else:
            target = slot.own(place, spec.dtype)
        if backend.has_lanes and is_widened_on_device(array.dtype, spec.dtype):
            dtype = array.dtype.newbyteorder("=")
            leg.narrow.append((target, narrow := slot.own(place, dtype)))
            leg.copies += self._transfers.up(narrow, array, dtype)
        elif backend.widens_on_host and _is_plain_16_bit(array, spec):
            pairs = zip(target, array, strict=True) if len(spec.shape) > 2 else [(target, array)]
            leg.narrow += pairs
        else:
            leg.copies += self._transfers.up(target, array, spec.dtype)
        return target

    def _compute(self, leg: _Leg) -> None:
        backend, load, slot = self._backend, leg.load, leg.slot
        for each in leg.copies:
            each.result()
        if leg.copies:
            self._transfers.before_kernels()
        for target, narrow in leg.narrow:
            backend.widen(target, narrow)
        targets = load.results
        if leg.band and targets:
            targets = [self._layout.output.rows(targets[0], leg.band)]
        if backend.shares_host_memory and not (load.compiled.returns or slot.form.is_scalars):
            given: Sequence[Any] = targets or [None] * len(slot.form.outputs)
            pairs = zip(given, slot.form.outputs, strict=False)
            slot.aim([each if _fits(each, spec) else _new(spec) for each, spec in pairs])
        with np.errstate(all="ignore"):
            call = slot.bind(load.compiled, load.parameters)
            call.run()
        if load.compiled.returns and targets is None:
            call.take_shapes_as_returned()
        leg.copies = self._fetch(leg, call, targets)
        self._coming_down.append(self._going_up.popleft())

    def _fetch(self, leg: _Leg, call: Call, targets: Sequence[Array] | None) -> Copies:
        backend, output = self._backend, self._layout.output
        if backend.shares_host_memory or leg.slot.form.is_scalars:
            got = call.form.pack(call.read())
            if targets is None:
                leg.load.results = [*map(np.array, got)] if leg.slot.form.is_scalars else got
            for target, result in zip(targets or (), got, strict=False):
                if not np.may_share_memory(target, result):
                    target[...] = output.rows(result, leg.kept) if leg.band else result
            return []
        results = leg.results = call.results()
        if targets is None:
            targets = leg.load.results = [*map(_new, call.form.results)]
        self._transfers.after_kernels()
        if leg.band:
            shape, axis = call.form.outputs[0].shape, output.row_axis or 0
            plane, row = math.prod(shape[axis:]), math.prod(shape[axis + 1 :])
            return [
                copy
                for number, index in enumerate(np.ndindex(shape[:axis]))
                for copy in self._transfers.down(
                    targets[0][index], results[0], number * plane + leg.kept.start * row
                )
            ]
        copies: Copies = []
        for target, result in zip(targets, results, strict=True):
            if isinstance(result, np.generic):
                target[...] = result
            else:
                copies += self._transfers.down(target, result)
        if any(isinstance(each, np.generic) for each in results):  # No copy has waited for it.
            backend.wait()
        return copies

    def _land(self, leg: _Leg) -> None:
        for each in leg.copies:
            each.result()
        self._idle.append(self._coming_down.popleft().slot)
        if leg.is_last:
            self._unfinished.popleft().is_done = True


def _unused(backend: Backend, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceArray:
    """A pool may hand out what a running kernel has freed, and lanes do not wait for kernels."""
    backend.wait()
    return backend.empty(shape, dtype)


def _new(spec: Spec) -> Array:
    return recycled(spec.shape, spec.dtype)


def _is_plain_16_bit(array: Held, spec: Spec) -> bool:
    frames = array if len(spec.shape) > 2 else [array]
    is_plain = all(np.asarray(f).flags.c_contiguous and f.dtype == array.dtype for f in frames)
    return is_plain and array.dtype.isnative and is_widened_on_device(array.dtype, spec.dtype)


def _fits(array: Held | None, spec: Spec) -> bool:
    """Whether a kernel on the host can take it as it is."""
    if not isinstance(array, np.ndarray) or (array.shape, array.dtype) != (spec.shape, spec.dtype):
        return False
    return array.flags.c_contiguous and array.flags.aligned and array.flags.writeable
