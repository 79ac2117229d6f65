"""A call's arrays on a device. This is the only place that calls a kernel."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from kernelmatch.backends.base import Backend, DeviceArray
from kernelmatch.base.arrays import Array
from kernelmatch.model.definitions import Kernel


class Buffers:
    def __init__(
        self, backend: Backend, inputs: list[DeviceArray], output: DeviceArray, host_output: Array
    ) -> None:
        self.backend, self.inputs, self.output = backend, inputs, output
        self.host_output = host_output
        """Where `download` puts the result."""
        self._aliases: dict[int, tuple[Kernel, list[DeviceArray]]] = {}

    @classmethod
    def plain(cls, backend: Backend, like: Sequence[Array], host_output: Array) -> Buffers:
        """For results, not checks. Where arrays are NumPy's, the caller's own serve."""
        if backend.shares_host_memory:
            return cls(backend, list(like), host_output, host_output)
        *inputs, output = (backend.empty(each.shape, each.dtype) for each in (*like, host_output))
        return cls(backend, inputs, output, host_output)

    def feed(self, arrays: Sequence[Array], resident: Container[int] = ()) -> None:
        """As `upload`, but nothing is copied that need not be."""
        for index, array in enumerate(arrays):
            if self.backend.shares_host_memory:
                self.inputs[index] = np.require(array, requirements=("A", "W"))
                self._aliases.clear()
            elif index not in resident:
                self.backend.upload(self.inputs[index], array)

    def upload(self, arrays: Sequence[Array]) -> None:
        for target, source in zip(self.inputs, arrays, strict=True):
            self.backend.upload(target, source)

    def bind(self, kernel: Kernel, parameters: Mapping[str, Any]) -> Callable[[], object]:
        # Its own array objects, so that it can reshape nobody else's. They stay the same from
        # call to call, so that a cache keyed by them shows in the checks as it would in the times.
        if id(kernel) not in self._aliases:
            self._aliases[id(kernel)] = (
                kernel,
                [*map(self.backend.alias, (self.output, *self.inputs))],
            )
        return partial(kernel, *self._aliases[id(kernel)][1], **parameters)

    def download(self, target: Array) -> None:
        if target is not self.output:
            self.backend.download(target, self.output)

    def read_output(self) -> Array:
        """The last call's. The next reading overwrites it."""
        self.backend.wait()
        self.download(self.host_output)
        return self.host_output

    def round_trip_afresh(
        self, kernel: Kernel, parameters: Mapping[str, Any], arrays: Sequence[Array]
    ) -> None:
        """Allocating everything, as the library's tutorial does."""
        backend, like = self.backend, self.host_output
        inputs = [backend.to_device(array) for array in arrays]
        if backend.shares_host_memory:
            inputs = [*map(backend.alias, inputs)]
        output = backend.empty(like.shape, like.dtype)
        kernel(output, *inputs, **parameters)
        backend.to_host(output)
