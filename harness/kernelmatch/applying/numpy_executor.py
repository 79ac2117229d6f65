"""Calling a plain function itself, which needs no compiling, verifying or transfer."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from kernelmatch.applying.error_attribution import reference_errors
from kernelmatch.core.arrays import Array, HostInput, to_native
from kernelmatch.core.call_signature import ArraySpec, CallSignature
from kernelmatch.core.definitions import Operation
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.functions.behaviour import checked_results, native_copy
from kernelmatch.verification.buffers import CompiledKernel
from kernelmatch.verification.transfers.pipeline import PipelineTask


class NumpyExecutor:
    """What the engine needs of a `Stage`, for a function that NumPy runs."""

    has_checked_data = False

    def __init__(self, operation: Operation, first_results: list[Array] | None = None) -> None:
        """`first_results` are those of the first load, if adopting the function has made them."""
        assert operation.plain_function
        self._operation, self._function = operation, operation.plain_function
        self._first_results = first_results

    def check_parameters(self, parameters: Mapping[str, Any]) -> None:
        """The function is its own reference."""

    def specs(self, arrays: Sequence[HostInput]) -> list[ArraySpec]:
        inputs = zip(self._operation.input_names, arrays, strict=True)
        return [ArraySpec(name, array.shape, array.dtype) for name, array in inputs]

    def load(self, arrays: Sequence[HostInput], parameters: Mapping[str, Any]) -> PipelineTask:
        form = CallSignature(tuple(self.specs(arrays)), ())
        return PipelineTask(CompiledKernel(self._function, returns=True), form, arrays, parameters)

    def start(self, load: PipelineTask) -> None:
        results, self._first_results = self._first_results or self._call(load), None
        is_numbers = len(results) > 1 and not any(result.shape for result in results)
        if is_numbers and not self._operation.updates:
            results = [self._packed(results)]
        load.results, load.is_done = [*map(to_native, results)], True

    def _call(self, load: PipelineTask) -> list[Array]:
        operation = self._operation

        def call(writable: Collection[str]) -> list[Array]:
            given = {
                name: _argument(np.asarray(array), name in writable)
                for name, array in zip(operation.input_names, load.arrays, strict=True)
            }
            with np.errstate(all="ignore"):
                answer = self._function(*given.values(), **load.parameters)
            updated = [given[name] for name in operation.updates]
            # Copies, since a result may be a view of an input, or a buffer that it fills again.
            return [*map(np.array, checked_results(operation.name, answer, updated))]

        with reference_errors(operation):
            try:
                return call(operation.updates)
            except Exception:  # It may write to an input that it left alone in the first file.
                return call(operation.input_names)

    def _packed(self, numbers: Sequence[Array]) -> Array:
        packed = np.stack(numbers)
        for before, after in zip(numbers, packed, strict=True):
            if before.dtype.kind in "iu" and before.item() != after.item():
                raise KernelmatchError(
                    f"{self._operation.name} returns the integer {before} among numbers that need "
                    f"{packed.dtype}, which would round it; return it in an array of one element"
                )
        return packed

    def finish(self) -> None:
        """Each load is done as soon as it is started."""

    def rest(self) -> None:
        """It keeps no buffers."""

    def check_a_row(self, load: PipelineTask) -> None:
        """The function is its own reference."""


def _argument(array: Array, is_writable: bool) -> Array:
    given = native_copy(array) if is_writable or not array.dtype.isnative else array.view()
    given.flags.writeable = is_writable
    return given
