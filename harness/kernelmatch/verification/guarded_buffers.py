"""Puts a problem's arrays on a device between guard bands, which reveal out-of-bounds writes."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property
from typing import Any

import numpy as np

from kernelmatch.backends.base import Backend, DeviceArray
from kernelmatch.core.arrays import Array, byte_view
from kernelmatch.core.call_signature import ArraySpec, CallSignature
from kernelmatch.core.errors import UnavailableError
from kernelmatch.core.units import format_bytes
from kernelmatch.verification.buffers import CompiledKernel, KernelBuffers, KernelCall
from kernelmatch.verification.problem import Problem
from kernelmatch.verification.transfers.pipeline import TransferPipeline
from kernelmatch.verification.verified_copies import VerifiedCopies

GUARD_BYTES = 256 << 10
DEVICE_COPIES = 2
"""A device holds the guarded arrays, and a snapshot or an allocating round trip's arrays."""
_SPARE_DEVICE_COPIES = 4
"""Comparing on the device needs memory for verified copies, a snapshot and kernels' own arrays."""
_CACHE_LINE_BYTES = 64
_CACHE_SENSITIVE_BYTES = range(256 << 10, 64 << 20)
"""Less than this stays in a CPU's cache whatever else is read, and more never does."""
_CACHE_WARMING_PASSES = 3
"""A cache keeps a line only after it has been used repeatedly."""
_TAIL_ELEMENTS = 16


def require_device_memory(backend: Backend, signature: CallSignature) -> None:
    """Raise UnavailableError if the device is too small to verify and time calls of this size."""
    sizes = [spec.nbytes for spec in (*signature.inputs, *signature.results)]
    for resource, needed, limit in (
        ("device memory", DEVICE_COPIES * sum(sizes), backend.free_memory()),
        ("device memory in one array", max(sizes), backend.memory.max_allocation_bytes()),
    ):
        if needed > limit:
            raise UnavailableError(
                f"this size needs {format_bytes(needed)} of {resource}, "
                f"and the limit is {format_bytes(limit)}",
                "choose a smaller size",
            )


@cache
def _guard_pattern(seed: int) -> Array:
    """Return the bytes of two guard bands.

    Each array has its own seed, because a kernel that overruns may copy one band into another.
    """
    return np.random.default_rng(seed).integers(0, 256, (2, GUARD_BYTES), np.uint8)


class GuardedArray:
    """A device array with a guard band of random bytes before it, and another after it."""

    def __init__(
        self, backend: Backend, name: str, shape: tuple[int, ...], dtype: np.dtype[Any], seed: int
    ) -> None:
        self.name = name
        self.dtype = dtype
        self.pattern = _guard_pattern(seed)
        self._backend = backend
        self._end_offset = GUARD_BYTES + math.prod(shape) * dtype.itemsize
        self._block = backend.views.allocate_block(self._end_offset + GUARD_BYTES)
        backend.views.write_bytes(self._block, 0, self.pattern[0])
        backend.views.write_bytes(self._block, self._end_offset, self.pattern[1])
        self.array = backend.views.view(self._block, GUARD_BYTES, shape, dtype)

    def read_guard_bands(self) -> Array:
        """Return what the two bands hold now, in the same shape as `pattern`."""
        bands = np.empty_like(self.pattern)
        self._backend.views.read_bytes(bands[0], self._block, 0)
        self._backend.views.read_bytes(bands[1], self._block, self._end_offset)
        return bands


class GuardedBuffers(KernelBuffers):
    """The buffers on which kernels are verified and timed, loaded with one problem's inputs."""

    def __init__(
        self, backend: Backend, problem: Problem, pipeline: TransferPipeline | None = None
    ) -> None:
        super().__init__(backend, problem.signature)
        self.pipeline = pipeline
        """Makes the staged round trips, on buffers of its own."""
        self.guarded_arrays: list[GuardedArray] = []
        # A running total, because any Python that `reset` runs slows the shortest calls.
        self._guarded_bytes = 0
        specs = self.signature.inputs
        self.set_inputs([self._allocate(spec, is_input=True) for spec in specs])
        self._before_update: dict[int, DeviceArray] = {}
        self._pinned: dict[tuple[ArraySpec, ...], list[Array]] = {}
        self.set_problem(problem)

    def _allocate(self, spec: ArraySpec, is_input: bool) -> DeviceArray:
        if not self.backend.has_mutable_arrays:  # Then no kernel can write out of bounds.
            return super()._allocate(spec, is_input)
        if is_input:
            name = f"input {spec.name}"
        elif len(self.signature.outputs) == 1 or spec.name == "out":
            name = "the output"
        else:
            name = f"output {spec.name}"
        guarded = GuardedArray(self.backend, name, spec.shape, spec.dtype, len(self.guarded_arrays))
        self.guarded_arrays.append(guarded)
        self._guarded_bytes += spec.nbytes
        return guarded.array

    def set_problem(self, problem: Problem) -> None:
        """Upload the inputs of a problem that has the same signature."""
        self.problem = problem
        self.verified_copies: VerifiedCopies | None = None
        self.upload(problem.arrays)
        vars(self).pop("host_inputs", None)
        if self.backend.shares_host_memory:
            return
        for index in self.signature.updated_indices:
            array = problem.arrays[index]
            if index not in self._before_update:
                self._before_update[index] = self.backend.empty(array.shape, array.dtype)
            self.backend.upload(self._before_update[index], array)

    def bind_problem(self, compiled: CompiledKernel) -> KernelCall:
        return self.bind(compiled, self.problem.parameters)

    def reset(self) -> None:
        """Undo the last call, outside the clock. On a device the copies are only queued."""
        self.returned = None
        for index in self.signature.updated_indices:
            if self.backend.shares_host_memory:
                # Copying on this thread leaves the array in this core's cache, as a call does.
                np.copyto(self.inputs[index], self.problem.arrays[index])
            else:
                self.backend.copy(self.inputs[index], self._before_update[index])
        if self.signature.updated_indices and self.backend.shares_host_memory:
            self._warm_cache()
        if not self.backend.has_mutable_arrays:
            for array in self.inputs:
                self.backend.arrays.rewrap(array)

    def _warm_cache(self) -> None:
        """Read the call's arrays again, since restoring an input has pushed them out of the cache.

        Where they only just fit, `y += x` would otherwise seem a third slower than in a loop.
        """
        if self._guarded_bytes in _CACHE_SENSITIVE_BYTES:
            for guarded in self.guarded_arrays * _CACHE_WARMING_PASSES:
                np.bitwise_or.reduce(byte_view(guarded.array)[::_CACHE_LINE_BYTES])

    def pinned_copies(self, signature: CallSignature) -> tuple[list[Array], list[Array]]:
        """Return page-locked copies of the host inputs, and of the download targets."""
        targets = self.download_targets(signature)
        return self._pinned_copy((), self.host_inputs), self._pinned_copy(
            signature.results, targets
        )

    def _pinned_copy(self, key: tuple[ArraySpec, ...], arrays: Sequence[Array]) -> list[Array]:
        if key not in self._pinned:
            copies = [self.backend.empty_pinned(array.shape, array.dtype) for array in arrays]
            for copy, array in zip(copies, arrays, strict=True):
                copy[...] = array
            self._pinned[key] = copies
        return self._pinned[key]

    @cached_property
    def host_inputs(self) -> list[Array]:
        """The inputs in ordinary host memory, as they are before any update."""
        if self.backend.shares_host_memory:
            return self.inputs
        return [array.copy() for array in self.problem.arrays]

    @cached_property
    def user_inputs(self) -> list[Array]:
        """The inputs on the host, in the dtypes in which the user holds them."""
        problem, arrays = self.problem, []
        for index, array in enumerate(self.host_inputs):
            if index in problem.narrow_dtypes or index in self.signature.updated_indices:
                array = problem.arrays[index].astype(problem.narrow_dtypes.get(index, array.dtype))
            arrays.append(array)
        return arrays

    def read_inputs(self) -> Iterator[tuple[int, Array]]:
        """Yield the index and values of each read-only input, unless none can have changed."""
        if self.verified_copies and self.verified_copies.matches("inputs", self._read_only_inputs):
            return
        for index, (array, spec) in enumerate(zip(self.inputs, self.signature.inputs, strict=True)):
            if index in self.signature.updated_indices:
                continue
            if self.backend.shares_host_memory:
                yield index, array
            else:
                self.backend.download(on_host := spec.empty(), array)
                yield index, on_host

    def read(self, call: KernelCall, results: Sequence[Any] | None = None) -> list[Array]:
        """Return host copies of `results` or else the call's, with any packed scalars apart."""
        self.backend.synchronize()
        results = results or call.results()
        targets = self.download_targets(call.signature)
        if self.backend.shares_host_memory:
            # The tails are read first, or the copy could trail behind a thread that still writes.
            tails = [np.array(np.asarray(result).flat[-_TAIL_ELEMENTS:]) for result in results]
            call.download(targets, results)
            for target, tail in zip(targets, tails, strict=True):
                target.flat[-_TAIL_ELEMENTS:] = tail
        else:
            call.download(targets, results)
        if call.signature == self.signature:
            return targets
        packed_scalars = targets[0]
        return [packed_scalars[index, ...] for index in range(packed_scalars.size)]

    def enable_device_comparison(self) -> None:
        """Keep what passes on the device from now on, to compare with, if there is the memory."""
        if self.verified_copies is None and self.backend.compare_on_device:
            nbytes = sum(spec.nbytes for spec in (*self.signature.inputs, *self.signature.results))
            if _SPARE_DEVICE_COPIES * nbytes < self.backend.free_memory():
                self.verified_copies = VerifiedCopies(self.backend)

    @contextmanager
    def comparing_on_device(self, call: KernelCall) -> Iterator[None]:
        """Compare on the device within this block, with this call, which has just passed."""
        was_enabled = self.verified_copies is not None
        if self._holds_results_of(call):
            self.enable_device_comparison()
        self.keep_verified_copies(call)
        try:
            yield
        finally:
            if not was_enabled:  # The timing may need that memory.
                self.verified_copies = None

    def keep_verified_copies(self, call: KernelCall) -> None:
        """Record that the call's results have just passed, and that it left the inputs intact."""
        if self.verified_copies:
            self.verified_copies.keep("inputs", self._read_only_inputs)
            if self._holds_results_of(call):
                self.verified_copies.keep("results", call.results())

    def matches_verified_results(self, call: KernelCall) -> bool:
        if self.verified_copies is None or not self._holds_results_of(call):
            return False
        return self.verified_copies.matches("results", call.results())

    def _holds_results_of(self, call: KernelCall) -> bool:
        """Only such results can be compared as bytes. A returned array may be in any order."""
        return call.signature == self.signature and len(call.outputs) == len(self.signature.outputs)

    @property
    def _read_only_inputs(self) -> list[DeviceArray]:
        updated = self.signature.updated_indices
        return [array for index, array in enumerate(self.inputs) if index not in updated]
