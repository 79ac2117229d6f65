"""Run a verified kernel on the user's data, with the checks that only that data makes possible."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from kernelmatch.applying.checked_kernel import checking_result
from kernelmatch.applying.error_attribution import implementation_errors, reference_errors
from kernelmatch.applying.implementation_choice import ChosenImplementation
from kernelmatch.applying.verified_kernel import verified_kernel
from kernelmatch.backends.base import Backend, DeviceArray
from kernelmatch.core.arrays import Array, HostInput, normalise_bools, to_native
from kernelmatch.core.call_signature import ArraySpec, CallSignature
from kernelmatch.core.definitions import Implementation, Inputs, Operation
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.ids import ImplementationId
from kernelmatch.core.randomness.reseeding import drawing_for_caller
from kernelmatch.verification.buffers import KernelBuffers, KernelCall
from kernelmatch.verification.evaluate import generate
from kernelmatch.verification.guarded_buffers import GuardedBuffers
from kernelmatch.verification.halo import require_true_halo
from kernelmatch.verification.output_shapes import as_reference_inputs, signature_for
from kernelmatch.verification.problem import solve, solve_probe
from kernelmatch.verification.shape_inference import shape_rule_of
from kernelmatch.verification.transfers.pipeline import PipelineTask, TransferPipeline
from kernelmatch.verification.uninitialised import reads_uninitialised
from kernelmatch.verification.verifier import Verifier, WrongResultError

_MAX_KEPT_BYTES = 256 << 20
"""Buffers up to this size are kept from one call of `km.apply` to the next."""


class KernelExecutor:
    """The `Executor` for a compiled kernel, with the pipeline that moves data to it and back."""

    def __init__(
        self,
        operation: Operation,
        implementation: Implementation,
        backend: Backend,
        untrusted: frozenset[ImplementationId],
    ) -> None:
        self._operation, self._implementation, self._backend = operation, implementation, backend
        self._shape_rule = shape_rule_of(operation)
        self._verified = verified_kernel(operation, implementation, backend, untrusted)
        self._compiled, self._probes = self._verified.compiled, self._verified.probes
        self._pipeline = TransferPipeline(backend, operation)
        self._row_checked_signatures: set[CallSignature] = set()
        parts = [stage.operation for stage in operation.stages] or [operation]
        self._generators = {
            f"{name} of {part.name}": generator
            for part in parts
            for name, generator in (part.generators or {}).items()
        }

    @property
    def checks_user_data(self) -> bool:
        return not all(kernel.is_trusted for kernel in self._verified.checked_kernels)

    def check_parameters(self, parameters: Mapping[str, Any]) -> None:
        """Verify one more probe, since a kernel that ignores a parameter is right at its default.

        The halo is tested with these parameters too, since a radius may outgrow it.
        """
        operation, passed = self._operation, self._verified.passed_parameters
        # A plain function's probes already have the user's parameters.
        if operation.plain_function or repr(parameters) in passed:
            return
        with reference_errors(operation):
            require_true_halo(operation, self._shape_rule, parameters)
            inputs = generate(operation, operation.inputs, self._probes.ordinary_size)
            # Parameters that are lengths of the size keep the probe's small values.
            settings = {k: v for k, v in parameters.items() if k not in operation.axes}
            label = "a probe with your parameters"
            problem = solve_probe(operation, label, inputs, settings) if parameters else None
        if problem and not (problem.is_empty or reads_uninitialised(operation, problem)):
            with implementation_errors(self._implementation):
                buffers = GuardedBuffers(self._backend, problem)
                Verifier(self._backend, self._compiled).check(buffers)
        passed.add(repr(parameters))

    def input_specs(self, arrays: Sequence[HostInput]) -> list[ArraySpec]:
        pairs = zip(self._probes.ordinary.signature.inputs, arrays, strict=True)
        return [spec._replace(shape=tuple(array.shape)) for spec, array in pairs]

    def call_signature(
        self, arrays: Sequence[HostInput], parameters: Mapping[str, Any]
    ) -> CallSignature:
        """Return the shapes and dtypes of a call on these arrays, which may run the reference."""
        probe = self._probes.ordinary.signature
        # A kernel that returns its results need not be told their shapes, unless they go in bands.
        needs_output_shapes = not self._compiled.returns or self._operation.halo_rows is not None
        if not (probe.outputs and needs_output_shapes):
            return probe.with_shapes([a.shape for a in arrays], [s.shape for s in probe.outputs])
        with reference_errors(self._operation):
            specs = self.input_specs(arrays)
            return signature_for(self._operation, specs, lambda: arrays, parameters)

    def make_task(self, arrays: Sequence[HostInput], parameters: Mapping[str, Any]) -> PipelineTask:
        unconverted = self.input_specs(arrays)[: len(self._operation.unconverted_inputs)]
        for spec, array in zip(unconverted, arrays, strict=False):
            if array.dtype.newbyteorder("=") != spec.dtype:
                raise KernelmatchError(
                    f"{self._implementation.full_name} was made for a {spec.dtype} {spec.name}, "
                    f"and got {array.dtype.name}; give files of one dtype"
                )
        arrays = [normalise_bools(np.asarray(a)) if a.dtype == bool else a for a in arrays]
        signature = self.call_signature(arrays, parameters)
        return PipelineTask(self._compiled, signature, arrays, parameters)

    def submit(self, task: PipelineTask) -> None:
        with (
            implementation_errors(self._implementation),
            checking_result(self._verified.checked_kernels, task.arrays),
            drawing_for_caller(self._generators, task.parameters),
        ):
            self._pipeline.submit(task)

    def finish(self) -> None:
        with implementation_errors(self._implementation):
            self._pipeline.finish()

    def release(self) -> None:
        if not self._pipeline.reset(_MAX_KEPT_BYTES):
            self._compiled.release()

    def call_port_on_host(self, task: PipelineTask) -> Sequence[Array]:
        """Repeat a call of a CPU's port, which has no transfers to overlap and no checks left.

        Return its results, with no numbers packed.
        """
        signature, buffers = task.signature, KernelBuffers(self._backend, task.signature)
        inputs = [np.asarray(array) for array in task.arrays]
        for index in signature.updated_indices:
            inputs[index] = inputs[index].copy()
        outputs = [spec.empty() for spec in signature.outputs]
        with np.errstate(all="ignore"):
            buffers.bind_to_arrays(self._compiled, task.parameters, outputs, inputs).run()
        return [*outputs, *(inputs[index] for index in signature.updated_indices)]

    def call_on_device(
        self,
        signature: CallSignature,
        inputs: Sequence[DeviceArray],
        parameters: Mapping[str, Any],
        outputs: Sequence[DeviceArray] | None,
    ) -> KernelCall:
        """Run the kernel on device arrays and wait. Inputs that it updates are changed in place."""
        with (
            implementation_errors(self._implementation),
            checking_result(self._verified.checked_kernels),
            drawing_for_caller(self._generators, parameters),
        ):
            buffers = KernelBuffers(self._backend, signature)
            buffers.set_inputs(inputs)
            if outputs is not None:
                buffers.set_outputs(outputs)
            call = buffers.bind(self._compiled, parameters)
            call.run()
            if self._compiled.returns:
                call.use_returned_shapes()
            self._backend.synchronize()
        self._compiled.release()
        return call

    def pop_cautions(self) -> list[str]:
        cautions = []
        for kernel in self._verified.checked_kernels:
            cautions += kernel.cautions
            kernel.cautions.clear()
        return cautions

    def check_middle_row(self, task: PipelineTask) -> None:
        """Compare one real row with the reference, since no probe is as deep as a real stack."""
        operation, rule = self._operation, self._shape_rule
        can_check_row = operation.by_rows and rule.can_split_rows and not operation.plain_function
        if not can_check_row or task.signature in self._row_checked_signatures:
            return
        assert task.results
        middle = rule.size_of(task.arrays)[0] // 2
        row = slice(middle, middle + 1)
        inputs = zip(rule.inputs, task.arrays, strict=True)
        input_rows = [input_rule.take_rows(array, row) for input_rule, array in inputs]
        with reference_errors(operation):
            arrays = tuple(as_reference_inputs(input_rows, task.signature.inputs))
            # The task's parameters already include those derived from the whole input.
            underived = replace(operation, derive=None)
            problem = solve(underived, "a row of your input", Inputs(arrays, task.parameters))
        result_row = to_native(rule.output.take_rows(task.results[0], row))
        if result_row.shape != problem.expectation.wanted.shape:
            raise KernelmatchError(
                f"{operation.name} has by_rows=True, but with these parameters a row of input "
                "does not give a row of output; remove it"
            )
        with implementation_errors(self._implementation):
            if mismatch := problem.mismatch([result_row]):
                raise WrongResultError("wrong values", problem, mismatch)
        self._row_checked_signatures.add(task.signature)


_cached_executor = lru_cache(maxsize=4)(KernelExecutor)


def kernel_executor_for(choice: ChosenImplementation) -> KernelExecutor:
    """Return an executor for the choice, compiling and verifying it if that is still to do.

    Only the main thread reuses executors, because some libraries tie memory to the thread that
    allocated it.
    """
    choice.backend.activate()
    is_main_thread = threading.current_thread() is threading.main_thread()
    make = _cached_executor if is_main_thread else KernelExecutor
    return make(choice.operation, choice.implementation, choice.backend, choice.untrusted)
