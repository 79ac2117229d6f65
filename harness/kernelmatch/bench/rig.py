"""A problem's arrays on a device, each between two guard bands."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from kernelmatch.backends.base import Backend
from kernelmatch.model.definitions import Array, Kernel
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


class Rig:
    def __init__(self, backend: Backend, problem: Problem) -> None:
        self.backend = backend
        wanted = problem.expectation.wanted
        self.output = Guarded(backend, "the output", wanted.shape, wanted.dtype, 0)
        self.inputs = [
            Guarded(backend, f"input {name}", array.shape, array.dtype, seed)
            for seed, (name, array) in enumerate(zip(problem.names, problem.arrays, strict=True), 1)
        ]
        self.host_output: Array = np.empty(wanted.shape, wanted.dtype)
        self.host_inputs: list[Array] = [
            each.array if backend.shares_host_memory else np.empty(array.shape, array.dtype)
            for each, array in zip(self.inputs, problem.arrays, strict=True)
        ]
        """Ordinary arrays that hold the inputs as `read_inputs` last found them."""
        self.load(problem)

    def load(self, problem: Problem) -> None:
        """Put a problem of the same form into the same buffers."""
        self.problem = problem
        for target, source in zip(self.inputs, problem.arrays, strict=True):
            self.backend.upload(target.array, source)

    def bind(self, kernel: Kernel) -> Callable[[], object]:
        arrays = [each.array for each in (self.output, *self.inputs)]
        return partial(kernel, *arrays, **self.problem.parameters)

    def read_inputs(self) -> list[Array]:
        if not self.backend.shares_host_memory:
            for target, source in zip(self.host_inputs, self.inputs, strict=True):
                self.backend.download(target, source.array)
        return self.host_inputs

    def read_output(self) -> Array:
        self.backend.wait()
        if not self.backend.shares_host_memory:
            self.backend.download(self.host_output, self.output.array)
            return self.host_output
        # The end first: a copy from the start could trail behind a thread that is still writing.
        end = self.output.array.reshape(-1)[-16:].copy()
        self.backend.download(self.host_output, self.output.array)
        self.host_output.reshape(-1)[-16:] = end
        return self.host_output
