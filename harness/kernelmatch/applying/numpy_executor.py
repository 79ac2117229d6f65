"""Call a plain function directly, which needs no compiling, verifying or transfer."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from kernelmatch.applying.error_attribution import reference_errors
from kernelmatch.core.arrays import Array, HostInput, to_native
from kernelmatch.core.call_signature import ArraySpec, CallSignature
from kernelmatch.core.definitions import Operation
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.randomness.reseeding import drawing_for_caller
from kernelmatch.functions.behaviour import native_copy, result_arrays
from kernelmatch.verification.buffers import CompiledKernel
from kernelmatch.verification.transfers.pipeline import PipelineTask


class NumpyExecutor:
    """The `Executor` for a plain function in NumPy, which as its own reference needs no checks."""

    checks_user_data = False

    def __init__(self, operation: Operation, first_results: list[Array] | None = None) -> None:
        """`first_results` saves repeating the first call, if wrapping the function has made it."""
        assert operation.plain_function
        self._operation, self._function = operation, operation.plain_function
        self._first_results = first_results

    def input_specs(self, arrays: Sequence[HostInput]) -> list[ArraySpec]:
        inputs = zip(self._operation.input_names, arrays, strict=True)
        return [ArraySpec(name, array.shape, array.dtype) for name, array in inputs]

    def make_task(self, arrays: Sequence[HostInput], parameters: Mapping[str, Any]) -> PipelineTask:
        kernel = CompiledKernel(self._function, returns=True)
        signature = CallSignature(tuple(self.input_specs(arrays)), ())
        return PipelineTask(kernel, signature, arrays, parameters)

    def submit(self, task: PipelineTask) -> None:
        results = self._first_results or self._results_of(task)
        self._first_results = None
        are_scalars = len(results) > 1 and not any(result.shape for result in results)
        if are_scalars and not self._operation.updates:
            results = [self._pack_scalars(results)]
        task.results, task.is_done = [to_native(result) for result in results], True

    def check_parameters(self, parameters: Mapping[str, Any]) -> None:
        pass

    def pop_cautions(self) -> list[str]:
        return []

    def check_middle_row(self, task: PipelineTask) -> None:
        pass

    def finish(self) -> None:
        pass

    def release(self) -> None:
        pass

    def _results_of(self, task: PipelineTask) -> list[Array]:
        with reference_errors(self._operation):
            try:
                return self._call(task, writable=self._operation.updates)
            except Exception:
                # The function may write to an input that it left alone in the first file.
                return self._call(task, writable=self._operation.input_names)

    def _call(self, task: PipelineTask, writable: Collection[str]) -> list[Array]:
        operation = self._operation
        inputs = {
            name: _protected(np.asarray(array), is_writable=name in writable)
            for name, array in zip(operation.input_names, task.arrays, strict=True)
        }
        with np.errstate(all="ignore"), drawing_for_caller(operation.generators, task.parameters):
            returned = self._function(*inputs.values(), **task.parameters)
        updated = [inputs[name] for name in operation.updates]
        # A result may be a view of an input, or a buffer that the function fills again.
        return [np.array(result) for result in result_arrays(operation.name, returned, updated)]

    def _pack_scalars(self, scalars: Sequence[Array]) -> Array:
        packed = np.stack(scalars)
        for before, after in zip(scalars, packed, strict=True):
            if before.dtype.kind in "iu" and before.item() != after.item():
                raise KernelmatchError(
                    f"{self._operation.name} returns the integer {before} among numbers that need "
                    f"{packed.dtype}, which would round it; return it in an array of one element"
                )
        return packed


def _protected(array: Array, is_writable: bool) -> Array:
    """Return a writable copy or a read-only view, so that the caller's array stays as it is."""
    protected = native_copy(array) if is_writable or not array.dtype.isnative else array.view()
    protected.flags.writeable = is_writable
    return protected
