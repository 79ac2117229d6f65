"""A problem's arrays on a device, each between two guard bands."""

import math
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

import numpy as np

from kernelmatch.backends.base import Backend
from kernelmatch.base.arrays import Array
from kernelmatch.bench.buffers import Buffers
from kernelmatch.model.definitions import Kernel
from kernelmatch.operations.problem import Problem

GUARD_BYTES = 256 << 10
_BYTE = np.dtype(np.uint8)


@cache
def _pattern(seed: int) -> Array:
    """Random, and different for each array: a kernel that overruns may copy one into another."""
    return np.random.default_rng(seed).integers(0, 256, (2, GUARD_BYTES), _BYTE)


class Guarded:
    def __init__(
        self, backend: Backend, name: str, shape: tuple[int, ...], dtype: np.dtype[Any], seed: int
    ) -> None:
        self.name, self.dtype = name, dtype
        self.pattern = _pattern(seed)
        self._backend = backend
        self._end = GUARD_BYTES + math.prod(shape) * dtype.itemsize
        self._block = backend.block(self._end + GUARD_BYTES)
        backend.write_bytes(self._block, 0, self.pattern[0])
        backend.write_bytes(self._block, self._end, self.pattern[1])
        self.array = backend.view(self._block, GUARD_BYTES, shape, dtype)

    def guards(self) -> Array:
        """What the bands before and after hold now."""
        found = np.empty_like(self.pattern)
        self._backend.read_bytes(found[0], self._block, 0)
        self._backend.read_bytes(found[1], self._block, self._end)
        return found


class Rig(Buffers):
    def __init__(self, backend: Backend, problem: Problem) -> None:
        wanted = problem.expectation.wanted
        names = ["the output", *(f"input {name}" for name in problem.names)]
        self.guarded = [
            Guarded(backend, name, array.shape, array.dtype, seed)
            for seed, (name, array) in enumerate(zip(names, (wanted, *problem.arrays), strict=True))
        ]
        output, *inputs = (each.array for each in self.guarded)
        super().__init__(backend, inputs, output, np.empty_like(wanted))
        self.host_inputs: list[Array] = (
            inputs if backend.shares_host_memory else [*map(np.empty_like, problem.arrays)]
        )
        """Ordinary arrays that hold the inputs as `read_inputs` last found them."""
        self.load(problem)

    def load(self, problem: Problem) -> None:
        """Put a problem of the same form into the same buffers."""
        self.problem = problem
        self.upload(problem.arrays)

    def call_of(self, kernel: Kernel) -> Callable[[], object]:
        return self.bind(kernel, self.problem.parameters)

    @cached_property
    def pinned(self) -> tuple[list[Array], Array]:
        """Page-locked twins of the host's inputs and output."""
        pinned = []
        for array in (*self.host_inputs, self.host_output):
            pinned.append(self.backend.pinned(array.shape, array.dtype))
            pinned[-1][...] = array
        return pinned[:-1], pinned[-1]

    def read_inputs(self) -> list[Array]:
        if not self.backend.shares_host_memory:
            for target, source in zip(self.host_inputs, self.inputs, strict=True):
                self.backend.download(target, source)
        return self.host_inputs

    def read_output(self) -> Array:
        if not self.backend.shares_host_memory:
            return super().read_output()
        # The end first: a copy from the start could trail behind a thread that is still writing.
        end = self.output.reshape(-1)[-16:].copy()
        super().read_output().reshape(-1)[-16:] = end
        return self.host_output
