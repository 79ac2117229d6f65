"""Runs kernels on ordinary NumPy arrays, overlapping the uploads, the kernels and the downloads.

`apply` works through this pipeline, and the `roundtrip_staged` scope times it. A task is one call.
It goes through in chunks: whole, or as bands of rows. While the device works on one chunk, the host
sends the next and receives the last. Kernels are called from the caller's thread, on their usual
stream.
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
"""A task of up to this size is never split into bands."""
CHUNKS_PER_LARGE_CHUNK = 8
"""Beyond a device's first two chunks, and on the host, splitting only keeps the buffers small."""
MAX_DEVICE_CHUNKS = 4
"""More would add launches, and little overlap."""
MAX_CHUNKS_IN_FLIGHT = 2
"""This many chunks may still be downloading when the next one starts."""
_ROW_MULTIPLE = 64
"""This keeps the frames in a band of a stack aligned, whatever their width."""
_HUGE_CHUNK_BYTES = 1 << 30
"""A chunk this large overlaps with no other, since that would take more sets of buffers."""
_MAX_IDLE_BUFFER_SETS = 6


@dataclass(eq=False)
class PipelineTask:
    """One call of a kernel on host arrays, which must not change until the task `is_done`."""

    compiled: CompiledKernel
    signature: CallSignature
    arrays: Sequence[HostInput]
    parameters: Mapping[str, Any]
    setup_inputs: Collection[int] = ()
    """The indices of the inputs that later tasks will share. They stay on the device."""
    results: Sequence[Array] | None = None
    """The arrays to fill, with any scalars packed into one. If None, the pipeline makes them."""
    may_split: bool = True
    is_done: bool = False


class _ChunkBuffers(KernelBuffers):
    """The device arrays of one chunk, which a later chunk of the same signature reuses."""

    def __init__(self, backend: Backend, signature: CallSignature) -> None:
        super().__init__(backend, signature)
        self._input_arrays: dict[tuple[int, np.dtype[Any]], DeviceArray] = {}

    def input_array(self, index: int, dtype: np.dtype[Any]) -> DeviceArray:
        if (index, dtype) not in self._input_arrays:
            shape = self.signature.inputs[index].shape
            self._input_arrays[index, dtype] = _allocate_for_upload(self.backend, shape, dtype)
        return self._input_arrays[index, dtype]


@dataclass(eq=False)
class _Chunk:
    """A task, or one band of its rows, on its way through the pipeline."""

    task: PipelineTask
    band: slice | None
    """The rows of the result, or None for all of them."""
    window: slice
    """The rows of the inputs, which include the halo."""
    buffers: _ChunkBuffers
    is_last: bool
    device_results: Sequence[DeviceArray] = ()
    """These references keep the arrays from being freed while they are downloaded."""
    downloads_to_finish: int = 0


class TransferPipeline:
    """Runs tasks of one operation on one backend, in the order in which they are submitted."""

    def __init__(self, backend: Backend, operation: Operation) -> None:
        self._backend = backend
        self._transfers = staged_transfers(backend)
        self._rule = shape_rule_of(operation)
        self._is_chain = bool(operation.stages)
        can_split = self._rule.can_split_rows and not operation.updates
        self._halo = operation.halo_rows if can_split else None
        self._in_flight: deque[_Chunk] = deque()
        self._idle_buffers: list[_ChunkBuffers] = []
        self._resident_inputs: dict[object, tuple[Array, DeviceArray]] = {}

    def submit(self, task: PipelineTask) -> None:
        """Start a task. It is done after `finish`, or after a few more have been submitted."""
        bands = self._bands(task)
        if bands and task.results is None:
            task.results = [self._new_host_array(task.signature.outputs[0])]
        parts: Sequence[slice | None] = bands if bands else [None]
        try:
            for band in parts:
                chunk = self._new_chunk(task, band, is_last=band is parts[-1])
                self._upload(chunk)
                self._run_and_download(chunk)
                self._in_flight.append(chunk)
                is_huge = chunk.buffers.signature.nbytes >= _HUGE_CHUNK_BYTES
                can_overlap = not (is_huge or self._backend.shares_host_memory)
                self.finish(max_in_flight=MAX_CHUNKS_IN_FLIGHT if can_overlap else 0)
        except Unsupported:
            if not bands:
                raise
            task.compiled.takes_bands = False  # The kernel may still support the whole.
            self.submit(task)

    def finish(self, max_in_flight: int = 0) -> None:
        """Wait for the oldest chunks, until at most this many are unfinished."""
        while len(self._in_flight) > max_in_flight:
            chunk = self._in_flight.popleft()
            self._transfers.finish_downloads(chunk.downloads_to_finish)
            self._idle_buffers.append(chunk.buffers)
            chunk.task.is_done = chunk.is_last

    def reset(self, max_kept_bytes: int = 0) -> bool:
        """Abandon unfinished tasks and set-up inputs, and return whether any buffers are kept.

        The buffers are freed if they hold more than `max_kept_bytes`.
        """
        self._transfers.abandon_downloads()
        if self._in_flight:
            with suppress(Exception):  # The error that left them unfinished says more.
                self._backend.synchronize()
        self._in_flight.clear()
        self._resident_inputs.clear()
        for buffers in self._idle_buffers:
            buffers.drop_user_arrays()
        if sum(buffers.signature.nbytes for buffers in self._idle_buffers) > max_kept_bytes:
            self._idle_buffers.clear()
        return bool(self._idle_buffers)

    def _bands(self, task: PipelineTask) -> list[slice]:
        """Return the bands of rows to split the task into, or none if it is better left whole."""
        backend, signature = self._backend, task.signature
        count = math.ceil(signature.nbytes / CHUNK_BYTES)
        if self._halo is None or not (task.may_split and task.compiled.takes_bands) or count < 2:
            return []
        needs_copies = self._is_chain or not all(map(_is_usable, task.arrays, signature.inputs))
        if backend.staging is not None:
            count = min(max(2, count // CHUNKS_PER_LARGE_CHUNK), MAX_DEVICE_CHUNKS)
        elif backend.shares_host_memory and needs_copies:
            count = math.ceil(count / CHUNKS_PER_LARGE_CHUNK)
        else:
            return []
        height = self._rule.size_of(task.arrays)[0]
        rows = _ROW_MULTIPLE * math.ceil(max(height / count, 4 * self._halo) / _ROW_MULTIPLE)
        bands = [slice(top, min(top + rows, height)) for top in range(0, height, rows)]
        return bands if len(bands) > 1 else []

    def _new_chunk(self, task: PipelineTask, band: slice | None, is_last: bool) -> _Chunk:
        signature, window = task.signature, slice(None)
        if band:
            window = window_for(band, self._halo or 0, self._rule.size_of(task.arrays)[0])
            signature = self._rule.with_height(signature, window.stop - window.start)
        return _Chunk(task, band, window, self._take_buffers(signature), is_last)

    def _take_buffers(self, signature: CallSignature) -> _ChunkBuffers:
        for buffers in self._idle_buffers:
            if buffers.signature == signature:
                self._idle_buffers.remove(buffers)
                return buffers
        if (
            len(self._idle_buffers) >= _MAX_IDLE_BUFFER_SETS
            or signature.nbytes >= _HUGE_CHUNK_BYTES
        ):
            self._idle_buffers.clear()
        return _ChunkBuffers(self._backend, signature)

    def _upload(self, chunk: _Chunk) -> None:
        arrays = chunk.task.arrays
        if chunk.band:
            pairs = zip(self._rule.inputs, arrays, strict=True)
            arrays = [input_rule.take_rows(array, chunk.window) for input_rule, array in pairs]
        inputs = [self._upload_input(chunk, index, array) for index, array in enumerate(arrays)]
        chunk.buffers.set_inputs(inputs)

    def _upload_input(self, chunk: _Chunk, index: int, array: HostInput) -> DeviceArray:
        """Return the array that the kernel gets for this input, copying only if need be."""
        backend, buffers = self._backend, chunk.buffers
        spec = buffers.signature.inputs[index]
        is_updated = index in buffers.signature.updated_indices
        if is_updated and backend.shares_host_memory:
            target = self._new_host_array(spec)  # It becomes a result, so it cannot be reused.
        elif backend.shares_host_memory and _is_usable(array, spec):
            return array
        elif not is_updated and index in chunk.task.setup_inputs and isinstance(array, np.ndarray):
            key = array.ctypes.data, array.shape, array.strides, array.dtype, spec.dtype
            if key in self._resident_inputs:
                return self._resident_inputs[key][1]
            target = _allocate_for_upload(backend, spec.shape, spec.dtype)
            self._resident_inputs[key] = array, target  # While it lives, none can take its address.
        else:
            target = buffers.input_array(index, spec.dtype)
        if backend.staging is not None and is_widened_on_device(array.dtype, spec.dtype):
            narrow_dtype = array.dtype.newbyteorder("=")
            narrow = buffers.input_array(index, narrow_dtype)
            self._transfers.upload(narrow, array, narrow_dtype)
            backend.staging.widen(target, narrow)
        elif backend.widen_on_host and _is_contiguous_16_bit(array, spec):
            frames = zip(target, array, strict=True) if len(spec.shape) > 2 else [(target, array)]
            for wide_frame, narrow_frame in frames:
                backend.widen_on_host(wide_frame, narrow_frame)
        else:
            self._transfers.upload(target, array, spec.dtype)
        return target

    def _run_and_download(self, chunk: _Chunk) -> None:
        task, buffers, signature = chunk.task, chunk.buffers, chunk.buffers.signature
        on_host = self._backend.shares_host_memory
        targets = task.results
        if chunk.band and targets:
            targets = [self._rule.output.take_rows(targets[0], chunk.band)]
        if on_host and not (task.compiled.returns or signature.returns_scalars):
            buffers.set_outputs(self._host_outputs(signature, targets))
        with np.errstate(all="ignore"):
            call = buffers.bind(task.compiled, task.parameters)
            call.run()
        if task.compiled.returns and targets is None:
            call.use_returned_shapes()
        if on_host or signature.returns_scalars:
            self._store_host_results(chunk, call.signature.pack_scalars(call.read()), targets)
        else:
            self._start_downloads(chunk, call, targets)
        chunk.downloads_to_finish = self._transfers.downloads_started

    def _host_outputs(
        self, signature: CallSignature, targets: Sequence[Array] | None
    ) -> list[Array]:
        """Return a host kernel's outputs: the targets themselves if it can fill them directly."""
        if not targets:
            return [self._new_host_array(spec) for spec in signature.outputs]
        return [
            target if _is_usable(target, spec) else self._new_host_array(spec)
            for target, spec in zip(targets, signature.outputs, strict=False)
        ]

    def _store_host_results(
        self, chunk: _Chunk, results: Sequence[Array], targets: Sequence[Array] | None
    ) -> None:
        if targets is None:
            are_reused = chunk.buffers.signature.returns_scalars
            chunk.task.results = [*map(np.array, results)] if are_reused else results
            return
        for target, result in zip(targets, results, strict=False):
            if chunk.band:
                rows = band_in_window(chunk.band, chunk.window)
                result = self._rule.output.take_rows(result, rows)
            if not np.may_share_memory(target, result):
                target[...] = result

    def _start_downloads(
        self, chunk: _Chunk, call: KernelCall, targets: Sequence[Array] | None
    ) -> None:
        results = chunk.device_results = call.results()
        if targets is None:
            targets = chunk.task.results = [*map(self._new_host_array, call.signature.results)]
        if chunk.band:
            # Each plane of the result holds the band's rows in one piece, after those of the halo.
            shape, row_axis = call.signature.outputs[0].shape, self._rule.output.row_axis or 0
            plane_elements = math.prod(shape[row_axis:])
            row_elements = math.prod(shape[row_axis + 1 :])
            halo_elements = band_in_window(chunk.band, chunk.window).start * row_elements
            for number, plane in enumerate(np.ndindex(shape[:row_axis])):
                start = number * plane_elements + halo_elements
                self._transfers.download(targets[0][plane], results[0], start)
            return
        for target, result in zip(targets, results, strict=True):
            if isinstance(result, np.generic):
                self._backend.synchronize()  # No download will show when its buffers are free.
                target[...] = result
            elif target.size:  # An empty selection may have no buffer.
                self._transfers.download(target, result)

    def _new_host_array(self, spec: ArraySpec) -> Array:
        array = spec.empty()
        self._transfers.prefault(array)
        return array


def _allocate_for_upload(
    backend: Backend, shape: tuple[int, ...], dtype: np.dtype[Any]
) -> DeviceArray:
    """A pool may hand out memory that a running kernel uses, and staged uploads do not wait."""
    backend.synchronize()
    return backend.empty(shape, dtype)


def _is_contiguous_16_bit(array: HostInput, spec: ArraySpec) -> bool:
    if not (array.dtype.isnative and is_widened_on_device(array.dtype, spec.dtype)):
        return False
    frames = array if len(spec.shape) > 2 else [array]
    return all(
        np.asarray(frame).flags.c_contiguous and frame.dtype == array.dtype for frame in frames
    )


def _is_usable(array: HostInput, spec: ArraySpec) -> bool:
    """Return whether a kernel on the host can take the array as it is."""
    if not isinstance(array, np.ndarray) or (array.shape, array.dtype) != (spec.shape, spec.dtype):
        return False
    return array.flags.c_contiguous and array.flags.aligned and array.flags.writeable
