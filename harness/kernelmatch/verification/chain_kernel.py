"""Runs the kernels of a chain's stages in turn, keeping intermediate results on the device."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from kernelmatch.backends.base import Backend, DeviceArray
from kernelmatch.core.arrays import Array
from kernelmatch.core.call_signature import ArraySpec, CallSignature
from kernelmatch.core.definitions import ChainStage
from kernelmatch.verification.buffers import CompiledKernel, KernelBuffers, KernelCall
from kernelmatch.verification.chain_stages import require_matching_axes, with_derived_parameters
from kernelmatch.verification.output_shapes import shapes_depend_on_values, signature_for
from kernelmatch.verification.transfers.staged import is_widened_on_device

_MAX_BUFFER_SETS = 2
"""A stage keeps buffers for two shapes, because the last band of rows may be shorter."""


class ChainKernel:
    """The kernel of a whole chain, which is called like any kernel that fills `out`."""

    def __init__(
        self, backend: Backend, stages: Sequence[tuple[ChainStage, Backend, CompiledKernel]]
    ) -> None:
        self._runners = [_StageRunner(backend, *stage) for stage in stages]

    def __call__(self, out: Any, *inputs: DeviceArray, **parameters: Any) -> None:
        results: Sequence[DeviceArray] = ()
        for runner in self._runners:
            target = out if runner is self._runners[-1] else None
            results = runner.run(results, inputs, parameters, target)

    def stage_calls(
        self, out: Any, *inputs: DeviceArray, **parameters: Any
    ) -> list[Callable[[], Any]]:
        """Run the chain once, and return for each stage a function that runs it again."""
        results: Sequence[DeviceArray] = ()
        calls: list[Callable[[], Any]] = []
        for runner in self._runners:
            target = out if runner is self._runners[-1] else None
            calls.append(partial(runner.run, results, inputs, parameters, target))
            results = calls[-1]()
        return calls

    def release(self) -> None:
        """Free the intermediate arrays."""
        for runner in self._runners:
            runner.buffer_sets.clear()


class _StageBuffers(KernelBuffers):
    """A stage's outputs and scratch arrays, for inputs of one shape."""

    def __init__(self, backend: Backend, signature: CallSignature) -> None:
        super().__init__(backend, signature)
        self._scratch: dict[object, DeviceArray] = {}

    def scratch(self, key: object, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceArray:
        if key not in self._scratch:
            self._scratch[key] = self.backend.empty(shape, dtype)
        return self._scratch[key]

    def frame(self, key: object, stack: DeviceArray, index: int) -> DeviceArray:
        """Return `stack[index]` as a view if the library can make one, and else as a copy."""
        if (view := self.backend.views.frame_view(stack, index)) is not None:
            return view
        shape, _, dtype = self.backend.arrays.layout_of(stack)
        copy = self.scratch(key, shape[1:], dtype)
        self.backend.copy(copy, stack, index * copy.nbytes)
        return copy


class _StageRunner:
    """Runs one stage, on the chain's backend or, for a `via` with no kernel there, on the host."""

    def __init__(
        self, chain_backend: Backend, stage: ChainStage, backend: Backend, compiled: CompiledKernel
    ) -> None:
        self._chain_backend = chain_backend
        self._stage = stage
        self._backend = backend
        self._compiled = compiled
        self._leaves_device = backend is not chain_backend and not chain_backend.shares_host_memory
        self.buffer_sets: dict[object, _StageBuffers] = {}

    def run(
        self,
        previous_results: Sequence[DeviceArray],
        chain_inputs: Sequence[DeviceArray],
        chain_parameters: Mapping[str, Any],
        out: Any,
    ) -> Sequence[DeviceArray]:
        """Return the stage's results. They are written into `out` unless that is None."""
        stage = self._stage
        parameters = stage.to_stage_parameters(chain_parameters)
        plane_count = len(stage.piped_dtypes) if stage.takes_planes else 0
        if stage.takes_planes:
            inputs = [previous_results[0] for _ in range(plane_count)]
        else:
            inputs = [*previous_results]
        inputs += stage.extra_inputs(chain_inputs)
        targets = None
        if self._leaves_device:
            inputs = [*map(self._chain_backend.to_host, inputs)]
        elif out is not None:
            targets = out if type(out) is tuple else (out,)
        buffers = self._buffers_for(inputs, parameters)
        for index in range(plane_count):
            inputs[index] = buffers.frame(("plane", index), inputs[index], index)
        call = self._call_per_frame if stage.runs_per_frame else self._call
        results = call(buffers, inputs, parameters, targets)
        return [*map(self._chain_backend.to_device, results)] if self._leaves_device else results

    def _call_per_frame(
        self,
        buffers: _StageBuffers,
        inputs: Sequence[DeviceArray],
        parameters: Mapping[str, Any],
        targets: Sequence[DeviceArray] | None,
    ) -> Sequence[DeviceArray]:
        stack, *others = inputs
        (spec,) = buffers.signature.results
        frame_count = stack.shape[0]
        results = targets or [buffers.scratch("stack", (frame_count, *spec.shape), spec.dtype)]
        for index in range(frame_count):
            view = self._backend.views.frame_view(results[0], index)
            frame_inputs = [buffers.frame("frame", stack, index), *others]
            frame_targets = None if view is None else [view]
            (result,) = self._call(buffers, frame_inputs, parameters, frame_targets)
            if view is None:
                self._backend.views.write_frame(results[0], index, result)
        return results

    def _call(
        self,
        buffers: _StageBuffers,
        inputs: Sequence[DeviceArray],
        parameters: Mapping[str, Any],
        targets: Sequence[DeviceArray] | None,
    ) -> Sequence[DeviceArray]:
        backend, compiled, signature = self._backend, self._compiled, buffers.signature
        inputs = [self._converted(buffers, index, array) for index, array in enumerate(inputs)]
        if self._stage.derives_each_call:
            on_host = [*map(backend.to_host, inputs)]
            parameters = with_derived_parameters(self._stage, on_host, parameters)
        if not (compiled.returns or signature.updated_indices or signature.returns_scalars):
            outputs = targets or buffers.outputs(signature)
            call = buffers.bind_to_arrays(compiled, parameters, outputs, inputs)
            call.run()
            return call.outputs
        buffers.set_inputs(inputs)
        call = buffers.bind(compiled, parameters)
        call.run()
        results = self._results_as_arrays(buffers, call)
        for target, result in zip(targets or (), results, strict=False):
            backend.copy(target, result)
        return targets or results

    def _results_as_arrays(self, buffers: _StageBuffers, call: KernelCall) -> Sequence[DeviceArray]:
        """Return contiguous device arrays. Numbers are uploaded, several of them as one array."""
        results: Sequence[Any] = call.results()
        if call.signature.returns_scalars:
            results = call.signature.pack_scalars(call.read())
        arrays = []
        for index, result in enumerate(results):
            array = result
            if call.signature.returns_scalars or isinstance(result, np.generic):
                array = buffers.scratch(("numbers", index), result.shape, result.dtype)
                self._backend.upload(array, np.asarray(result))
            if type(array) is np.ndarray and array.ndim:
                array = np.ascontiguousarray(array)
            arrays.append(array)
        return arrays

    def _converted(self, buffers: _StageBuffers, index: int, array: DeviceArray) -> DeviceArray:
        """Return an input in the stage's own dtype, and as a copy if the stage updates it."""
        backend, stage, spec = self._backend, self._stage, buffers.signature.inputs[index]
        is_piped = index < len(stage.piped_dtypes)
        needs_cast = is_piped and backend.arrays.layout_of(array).dtype != spec.dtype
        if not needs_cast and index not in buffers.signature.updated_indices:
            return array
        target = buffers.scratch(("input", index), spec.shape, spec.dtype)
        if not needs_cast:
            backend.copy(target, array)
        elif (
            backend.staging is not None
            and is_widened_on_device(array.dtype, spec.dtype)
            and stage.piped_nodata is None
        ):
            backend.staging.widen(target, array)
        else:
            backend.upload(target, stage.convert_piped(index, backend.to_host(array)))
        return target

    def _buffers_for(
        self, inputs: Sequence[DeviceArray], parameters: Mapping[str, Any]
    ) -> _StageBuffers:
        stage = self._stage
        key = *(tuple(array.shape) for array in inputs), repr(parameters)
        if key in self.buffer_sets and not shapes_depend_on_values(stage.operation):
            return self.buffer_sets[key]
        if len(self.buffer_sets) >= _MAX_BUFFER_SETS:
            self.buffer_sets.clear()
        specs = [self._input_spec(index, array) for index, array in enumerate(inputs)]
        require_matching_axes(stage, [spec.shape for spec in specs])

        def download_inputs() -> list[Array]:
            return [self._download_input(index, array) for index, array in enumerate(inputs)]

        if stage.derives_each_call:
            parameters = with_derived_parameters(stage, download_inputs(), parameters)
        signature = signature_for(stage.operation, specs, download_inputs, parameters)
        self.buffer_sets[key] = _StageBuffers(self._backend, signature)
        return self.buffer_sets[key]

    def _input_spec(self, index: int, array: DeviceArray) -> ArraySpec:
        stage = self._stage
        shape, _, dtype = self._backend.arrays.layout_of(array)
        is_piped = index < len(stage.piped_dtypes)
        if (is_piped and stage.takes_planes) or (stage.runs_per_frame and index == 0):
            shape = shape[1:]
        if is_piped:
            dtype = stage.piped_dtypes[index]
        return ArraySpec(stage.operation.input_names[index], shape, dtype)

    def _download_input(self, index: int, array: DeviceArray) -> Array:
        """Return on the host what the stage's first call gets as this input."""
        stage, backend = self._stage, self._backend
        spec = self._input_spec(index, array)
        if len(spec.shape) < len(array.shape):
            stack = array
            array = backend.empty(spec.shape, backend.arrays.layout_of(stack).dtype)
            backend.copy(array, stack, index * array.nbytes)
        backend.synchronize()
        values = backend.to_host(array)
        return stage.convert_piped(index, values) if index < len(stage.piped_dtypes) else values
