"""A problem's arrays on a device, each between two guard bands."""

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
"""The guarded arrays, and either the verifier's snapshot or the fresh round trip's arrays."""
_COPIES_TO_SPARE = 4
"""For a precedent, the verifier's snapshot, and kernels' own arrays."""
_BYTE = np.dtype(np.uint8)
_CACHE_LINE = 64
_CONTESTED_BYTES = range(256 << 10, 64 << 20)
"""Less than this stays in a CPU's cache whatever else is read, and more never does."""
_WARMING_WALKS = 3
"""A cache keeps a line only after it has been used repeatedly."""


@cache
def _pattern(seed: int) -> Array:
    """Random, and different for each array: a kernel that overruns may copy one into another."""
    return np.random.default_rng(seed).integers(0, 256, (2, GUARD_BYTES), _BYTE)


def require_device_memory(backend: Backend, form: CallSignature) -> None:
    sizes = [each.nbytes for each in (*form.inputs, *form.results)]
    for what, need, limit in (
        ("device memory", DEVICE_COPIES * sum(sizes), backend.free_memory()),
        ("device memory in one array", max(sizes), backend.memory.max_allocation_bytes()),
    ):
        if need > limit:
            raise UnavailableError(
                f"this size needs {format_bytes(need)} of {what}, "
                f"and the limit is {format_bytes(limit)}",
                "choose a smaller size",
            )


class GuardedArray:
    def __init__(
        self, backend: Backend, name: str, shape: tuple[int, ...], dtype: np.dtype[Any], seed: int
    ) -> None:
        self.name, self.dtype = name, dtype
        self.pattern = _pattern(seed)
        self._backend = backend
        self._end = GUARD_BYTES + math.prod(shape) * dtype.itemsize
        self._block = backend.views.allocate_block(self._end + GUARD_BYTES)
        backend.views.write_bytes(self._block, 0, self.pattern[0])
        backend.views.write_bytes(self._block, self._end, self.pattern[1])
        self.array = backend.views.view(self._block, GUARD_BYTES, shape, dtype)

    def guards(self) -> Array:
        """What the bands before and after hold now."""
        found = np.empty_like(self.pattern)
        self._backend.views.read_bytes(found[0], self._block, 0)
        self._backend.views.read_bytes(found[1], self._block, self._end)
        return found


class GuardedBuffers(KernelBuffers):
    def __init__(
        self, backend: Backend, problem: Problem, conveyor: TransferPipeline | None = None
    ) -> None:
        self.pipeline = conveyor
        """For staged round trips, which have buffers of their own."""
        self.guarded_arrays: list[GuardedArray] = []
        self._guarded_bytes = 0
        """Summed beforehand, since any Python that `reset` runs slows the shortest calls."""
        super().__init__(backend, problem.signature)
        self.set_inputs([self._allocate(spec, is_input=True) for spec in self.signature.inputs])
        self.host_inputs: list[Array] = (
            self.inputs
            if backend.shares_host_memory
            else [s.empty() for s in self.signature.inputs]
        )
        """Ordinary arrays with the inputs: as `read_inputs` found them, or before their update."""
        self._originals: dict[int, DeviceArray] = {}
        self._pinned: dict[tuple[ArraySpec, ...], list[Array]] = {}
        self.set_problem(problem)

    def _allocate(self, spec: ArraySpec, is_input: bool) -> DeviceArray:
        if not self.backend.has_mutable_arrays:  # Nothing can write near them either.
            return super()._allocate(spec, is_input)
        single = "the output" if len(self.signature.outputs) == 1 or spec.name == "out" else ""
        name = f"input {spec.name}" if is_input else single or f"output {spec.name}"
        self.guarded_arrays.append(
            GuardedArray(self.backend, name, spec.shape, spec.dtype, len(self.guarded_arrays))
        )
        self._guarded_bytes += spec.nbytes
        return self.guarded_arrays[-1].array

    def set_problem(self, problem: Problem) -> None:
        """Put a problem of the same form into the same buffers."""
        self.problem = problem
        self.verified_copies: VerifiedCopies | None = None
        self.upload(problem.arrays)
        for place in () if self.backend.shares_host_memory else self.signature.updated_indices:
            array = self.host_inputs[place]
            array[...] = problem.arrays[place]
            if place not in self._originals:
                self._originals[place] = self.backend.empty(array.shape, array.dtype)
            self.backend.upload(self._originals[place], array)

    def bind_problem(self, compiled: CompiledKernel) -> KernelCall:
        return self.bind(compiled, self.problem.parameters)

    def reset(self) -> None:
        """What goes before each call, outside the clock. On a device it is queued."""
        self.returned = None
        for place in self.signature.updated_indices:
            if self.backend.shares_host_memory:
                # On this thread, so that the array is in this core's cache as after a call.
                np.copyto(self.inputs[place], self.problem.arrays[place])
            else:
                self.backend.copy(self.inputs[place], self._originals[place])
        if self.signature.updated_indices and self.backend.shares_host_memory:
            self._warm()
        for array in () if self.backend.has_mutable_arrays else self.inputs:
            self.backend.arrays.rewrap(array)

    def _warm(self) -> None:
        """Restoring reads one more array, which pushes the call's own out of the cache.

        Where they only just fit, that made `y += x` read a third slower than it does in a loop.
        """
        if self._guarded_bytes in _CONTESTED_BYTES:
            for each in self.guarded_arrays * _WARMING_WALKS:
                np.bitwise_or.reduce(byte_view(each.array)[::_CACHE_LINE])

    def pinned_copies(self, form: CallSignature) -> tuple[list[Array], list[Array]]:
        """Page-locked twins of the host's inputs, and of the results' landings."""
        for key, arrays in (((), self.host_inputs), (form.results, self.download_targets(form))):
            if key not in self._pinned:
                self._pinned[key] = [self.backend.empty_pinned(a.shape, a.dtype) for a in arrays]
                for twin, array in zip(self._pinned[key], arrays, strict=True):
                    twin[...] = array
        return self._pinned[()], self._pinned[form.results]

    @cached_property
    def user_inputs(self) -> list[Array]:
        """Ordinary arrays with the inputs, in the dtypes that the user has them in."""
        problem, pairs = self.problem, enumerate(self.host_inputs)
        return [
            problem.arrays[n].astype(problem.narrow_dtypes.get(n, array.dtype))
            if n in problem.narrow_dtypes or n in self.signature.updated_indices
            else array
            for n, array in pairs
        ]

    def enable_device_comparison(self) -> None:
        """Of the same results. If there is room, what passes is then kept to compare them with."""
        if self.verified_copies is None and self.backend.compare_on_device:
            nbytes = sum(each.nbytes for each in (*self.signature.inputs, *self.signature.results))
            if _COPIES_TO_SPARE * nbytes < self.backend.free_memory():
                self.verified_copies = VerifiedCopies(self.backend)

    @contextmanager
    def comparing_on_device(self, call: KernelCall) -> Iterator[None]:
        """Keep a call's results, which have just passed, as the precedent for a while."""
        had_precedent = self.verified_copies is not None
        if self._is_filled_by(call):
            self.enable_device_comparison()
        self.keep_verified_copies(call)
        try:
            yield
        finally:
            if not had_precedent:  # Its memory may be needed for the timing.
                self.verified_copies = None

    def keep_verified_copies(self, call: KernelCall) -> None:
        """Its results have just passed, with the inputs intact."""
        if self.verified_copies:
            self.verified_copies.keep("inputs", self._fixed_inputs)
            if self._is_filled_by(call):
                self.verified_copies.keep("results", call.results())

    def matches_verified_results(self, call: KernelCall) -> bool:
        precedent = self.verified_copies if self._is_filled_by(call) else None
        return precedent is not None and precedent.matches("results", call.results())

    def _is_filled_by(self, call: KernelCall) -> bool:
        """An array that a kernel returns may lie in memory in any order."""
        return call.signature == self.signature and len(call.outputs) == len(self.signature.outputs)

    @property
    def _fixed_inputs(self) -> list[DeviceArray]:
        return [
            each
            for place, each in enumerate(self.inputs)
            if place not in self.signature.updated_indices
        ]

    def read_inputs(self) -> Iterator[tuple[int, Array]]:
        """Those that must not change and may have, with their places."""
        if self.verified_copies and self.verified_copies.matches("inputs", self._fixed_inputs):
            return
        for place, array in enumerate(self.host_inputs):
            if place not in self.signature.updated_indices:
                if not self.backend.shares_host_memory:
                    self.backend.download(array, self.inputs[place])
                yield place, array

    def read(self, call: KernelCall, results: Sequence[Any] | None = None) -> list[Array]:
        """A copy of the call's results, or of snapshots of them, in the problem's own form."""
        self.backend.synchronize()
        results, landings = results or call.results(), self.download_targets(call.signature)
        if self.backend.shares_host_memory:
            # The ends first: a copy from the start could trail behind a thread that still writes.
            ends = [np.array(np.asarray(each).flat[-16:]) for each in results]
            call.download(landings, results)
            for landing, end in zip(landings, ends, strict=True):
                landing.flat[-16:] = end
        else:
            call.download(landings, results)
        if call.signature == self.signature:
            return landings
        return [landings[0][place, ...] for place in range(landings[0].size)]
